"""The SIMD type `Lanes`: eight float32 values as one Numba value, with arithmetic and comparisons.

Kernels that use it are vector code by construction, and do not depend on LLVM's loop vectoriser. LLVM maps it
to the processor's registers: one with AVX, two with SSE or NEON. A plain number may be used wherever lanes
are expected, and is repeated in each lane.
"""

import operator
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model

from identbox.scenes.teapot.direct.formulas import (
    Value,
    builder,
    cast,
    context,
    declare,
    formula,
    lowering,
    pack,
)

WIDTH = 8
ALL_LANES = 2**WIDTH - 1

# For annotations. The values exist in compiled code only.
Lanes: TypeAlias = Any
Mask: TypeAlias = Any  # one truth value for each lane

FLOATS = ir.VectorType(ir.FloatType(), WIDTH)
INTEGERS = ir.VectorType(ir.IntType(32), WIDTH)


class VectorType(types.Type):  # type: ignore[misc]
    """Numba's type for an LLVM vector of floats, bits or bytes."""

    def __init__(self, element: str, count: int) -> None:
        self.element, self.count = element, count
        super().__init__(f"{element}x{count}")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: VectorType) -> None:
        element = {"float": ir.FloatType(), "bit": ir.IntType(1), "byte": ir.IntType(8)}[vector.element]
        super().__init__(manager, vector, ir.VectorType(element, vector.count))


LANES, MASK = VectorType("float", WIDTH), VectorType("bit", WIDTH)


def shuffle(first: Any, second: Any, order: Iterable[int]) -> Any:
    """Return the instruction that picks elements from two concatenated LLVM vectors."""
    places = list(order)
    return builder().shuffle_vector(
        first, second, ir.Constant(ir.VectorType(ir.IntType(32), len(places)), places)
    )


def repeat(code: Any, count: int) -> Any:
    """Return the instruction that repeats a scalar `count` times in a vector."""
    empty = ir.Constant(ir.VectorType(code.type, count), ir.Undefined)
    first = builder().insert_element(empty, code, ir.IntType(32)(0))
    return builder().shuffle_vector(first, empty, ir.Constant(ir.VectorType(ir.IntType(32), count), None))


def floats(x: Lanes) -> Any:
    """Return the LLVM vector of floats for lanes or for a number."""
    if not isinstance(x, Value):
        return constant([x] * WIDTH).code
    return x.code if isinstance(x.kind, VectorType) else repeat(cast(x, types.float32), WIDTH)


def integers(x: Lanes) -> Any:
    """Return the LLVM vector of lanes truncated to int32."""
    return builder().fptosi(floats(x), INTEGERS)


def constant(numbers: Iterable[float]) -> Lanes:
    """Return constant lanes. Only formulas can call this."""
    return Value(LANES, ir.Constant(FLOATS, [float(number) for number in numbers]))


def _call(name: str, *operands: Lanes) -> Lanes:
    kind = ir.FunctionType(FLOATS, [FLOATS] * len(operands))
    function = cgutils.get_or_insert_function(builder().module, kind, f"llvm.{name}.v8f32")
    return Value(LANES, builder().call(function, list(map(floats, operands))))


def _operator(function: Any, operand: VectorType, result: VectorType, emit: Callable[..., Any]) -> None:
    """Give one of Python's operators a meaning for lanes or masks."""

    def result_type(*kinds: Any) -> Any:
        fits = all(kind == operand or isinstance(kind, types.Number) for kind in kinds)
        return result if fits and operand in kinds else None

    declare(function, result_type)
    generate = lowering(lambda *values: Value(result, emit(*map(floats, values))))
    for kinds in ([VectorType], [VectorType] * 2, [VectorType, types.Number], [types.Number, VectorType]):
        lower_builtin(function, *kinds)(generate)


def _arithmetic(instruction: str) -> Callable[..., Any]:
    # No fast-math flags. With them, LLVM would round in another way for each processor.
    return lambda a, b: getattr(builder(), instruction)(a, b)


def _comparison(relation: str) -> Callable[..., Any]:
    return lambda a, b: builder().fcmp_ordered(relation, a, b)


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _operator(getattr(operator, _name), LANES, LANES, _arithmetic(_instruction))
    _operator(getattr(operator, "i" + _name), LANES, LANES, _arithmetic(_instruction))
for _name, _relation in {"lt": "<", "le": "<=", "gt": ">", "ge": ">="}.items():
    _operator(getattr(operator, _name), LANES, MASK, _comparison(_relation))
_operator(operator.and_, MASK, MASK, lambda a, b: builder().and_(a, b))
_operator(operator.or_, MASK, MASK, lambda a, b: builder().or_(a, b))
_operator(operator.invert, MASK, MASK, lambda a: builder().not_(a))
_operator(operator.neg, LANES, LANES, lambda a: builder().fneg(a))
_operator(abs, LANES, LANES, lambda a: _call("fabs", Value(LANES, a)).code)


@formula
def lanes(number: Any) -> Lanes:
    """Return a number repeated in all lanes."""
    return Value(LANES, floats(number))


@formula
def ramp() -> Lanes:
    """Return the lanes 0, 1, ..., 7."""
    return constant(range(WIDTH))


@formula
def select(condition: Any, where_true: Any, where_false: Any) -> Any:
    """Choose between two values lane by lane, or as wholes if the condition is a scalar."""
    a, b = pack(where_true), pack(where_false)
    if LANES in (a.kind, b.kind) or condition.kind == MASK:
        return Value(LANES, builder().select(condition.code, floats(where_true), floats(where_false)))
    kind = context().typing_context.unify_types(a.kind, b.kind)
    return Value(kind, builder().select(condition.code, cast(a, kind), cast(b, kind)))


@formula
def minimum(a: Any, b: Any) -> Any:
    """Return the smaller value, or `b` if either is NaN.

    So `minimum(maximum(x, low), high)` is always within the bounds.
    """
    return select(a < b, a, b)


@formula
def maximum(a: Any, b: Any) -> Any:
    """Return the larger value, or `b` if either is NaN."""
    return select(a > b, a, b)


@formula
def multiply_add(a: Any, b: Any, c: Any) -> Any:
    """Return a * b + c. Lanes are rounded only once, which is faster on most processors."""
    if LANES not in (pack(each).kind for each in (a, b, c)):
        return a * b + c
    target, _, features = context().codegen().magic_tuple()
    if "+fma" in features.split(",") or not target.startswith("x86"):
        return _call("fma", a, b, c)
    # Without the instruction, double precision gives the same result, since it holds the product exactly.
    emit, doubles = builder(), ir.VectorType(ir.DoubleType(), WIDTH)
    a, b, c = (emit.fpext(floats(each), doubles) for each in (a, b, c))
    return Value(LANES, emit.fptrunc(emit.fadd(emit.fmul(a, b), c), FLOATS))


@formula
def sqrt(x: Lanes) -> Lanes:
    """Return the square root of each lane."""
    return _call("sqrt", x)


@formula
def floor(x: Lanes) -> Lanes:
    """Round each lane down."""
    return _call("floor", x)


@formula
def ceil(x: Lanes) -> Lanes:
    """Round each lane up."""
    return _call("ceil", x)


@formula
def fence(x: Lanes) -> Lanes:
    """Return the same lanes, but keep LLVM from merging the code before this point with the code after it."""
    return _call("arithmetic.fence", x)


@formula
def to_int(number: Any) -> int:
    """Convert a number to an integer. Unlike `int`, this also works in formulas."""
    return Value(types.int64, cast(number, types.int64))


@formula
def power_of_two(exponent: Lanes) -> Lanes:
    """Return 2 ** exponent, for whole exponents from -126 to 127, by setting the IEEE 754 exponent field."""
    biased = builder().add(integers(exponent), ir.Constant(INTEGERS, [127] * WIDTH))
    return Value(LANES, builder().bitcast(builder().shl(biased, ir.Constant(INTEGERS, [23] * WIDTH)), FLOATS))


def pick(a: Lanes, b: Lanes, order: Iterable[int]) -> Lanes:
    """Return the given lanes of `a` (0 to 7) and of `b` (8 to 15). Only formulas can call this."""
    return Value(LANES, shuffle(a.code, b.code, order))


def _reduce(combine: Callable[..., Lanes], x: Lanes) -> float:
    for distance in (4, 2, 1):
        x = combine(x, pick(x, x, (i ^ distance for i in range(WIDTH))))
    return get_lane(x, 0)


@formula
def lane_sum(x: Lanes) -> float:
    """Return the sum of all lanes."""
    return _reduce(operator.add, x)


@formula
def lane_min(x: Lanes) -> float:
    """Return the smallest lane."""
    return _reduce(minimum, x)


@formula
def lane_max(x: Lanes) -> float:
    """Return the largest lane."""
    return _reduce(maximum, x)


def reduce_each(combine: Callable[..., Lanes], eight: list[Lanes]) -> Lanes:
    """Return lanes in which lane i combines all lanes of `eight[i]`. Only formulas can call this.

    The eight reductions share their shuffles.
    """
    within = [0, 2, 8, 10, 4, 6, 12, 14]
    for kept, distance in ((within, 1), (within, 1), ([0, 1, 2, 3, 8, 9, 10, 11], 4)):
        moved = [i + distance for i in kept]
        pairs = zip(eight[::2], eight[1::2], strict=True)
        eight = [combine(pick(a, b, kept), pick(a, b, moved)) for a, b in pairs]
    return eight[0]


@formula
def get_lane(x: Lanes, lane: int) -> float:
    """Return the value of one lane."""
    return Value(types.float32, builder().extract_element(x.code, pack(lane & WIDTH - 1).code))


@formula
def every_bit() -> Lanes:
    """Return lanes in which all bits are set."""
    return Value(LANES, builder().bitcast(ir.Constant(INTEGERS, [-1] * WIDTH), FLOATS))


@formula
def union(a: Lanes, b: Lanes) -> Lanes:
    """Return the bitwise or, for lanes that hold flags rather than numbers."""
    both = (builder().bitcast(each.code, INTEGERS) for each in (a, b))
    return Value(LANES, builder().bitcast(builder().or_(*both), FLOATS))


@formula
def intersection(a: Lanes, b: Lanes) -> Lanes:
    """Return the bitwise and."""
    both = (builder().bitcast(each.code, INTEGERS) for each in (a, b))
    return Value(LANES, builder().bitcast(builder().and_(*both), FLOATS))


@formula
def has_sign(x: Lanes) -> Mask:
    """Return the mask of lanes whose sign bit is set. After `union`, this tests several numbers at once."""
    return Value(
        MASK, builder().icmp_signed("<", builder().bitcast(x.code, INTEGERS), ir.Constant(INTEGERS, None))
    )


@formula
def bits(mask: Mask) -> int:
    """Return the integer whose bit i is lane i of the mask."""
    return Value(types.int64, builder().zext(builder().bitcast(mask.code, ir.IntType(WIDTH)), ir.IntType(64)))


@formula
def filled_bytes(x: Lanes) -> int:
    """Return the integer whose bit i says whether byte i of the lanes is not zero."""
    as_bytes = builder().bitcast(x.code, ir.VectorType(ir.IntType(8), 4 * WIDTH))
    filled = builder().icmp_unsigned("!=", as_bytes, ir.Constant(as_bytes.type, None))
    return Value(
        types.int64, builder().zext(builder().bitcast(filled, ir.IntType(4 * WIDTH)), ir.IntType(64))
    )


@formula
def to_mask(number: int) -> Mask:
    """Return the mask whose lane i is bit i of the number. Higher bits are ignored."""
    own_bit = ir.Constant(INTEGERS, [1 << i for i in range(WIDTH)])
    found = builder().and_(repeat(cast(number, types.int32), WIDTH), own_bit)
    return Value(MASK, builder().icmp_unsigned("==", found, own_bit))


@formula
def lowest_bit(number: int) -> int:
    """Return the position of the lowest bit that is set."""
    return Value(types.int64, builder().cttz(cast(number, types.int64), ir.IntType(1)(0)))


@formula
def bit_count(number: int) -> int:
    """Return the number of bits that are set."""
    return Value(types.int64, builder().ctpop(cast(number, types.int64)))
