"""Loads and stores between lanes and tables. A table is a C-contiguous array with two dimensions.

Every access here obeys NUMBA_BOUNDSCHECK, at both of its ends. Negative indices do not wrap.
"""

import math
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numpy.typing import DTypeLike, NDArray

from identbox.scenes.teapot.direct.formulas import Value, builder, cast, context, formula
from identbox.scenes.teapot.direct.lanes import (
    FLOATS,
    INTEGERS,
    LANES,
    WIDTH,
    Lanes,
    Mask,
    VectorType,
    bit_count,
    fence,
    floats,
    has_sign,
    integers,
    pick,
    ramp,
    repeat,
    shuffle,
)

FloatTable: TypeAlias = NDArray[np.float32]
IntTable: TypeAlias = NDArray[np.int32]

# A cell of a shadow grid has a one-byte counter for each point of a light, and fills a cache line.
COUNTERS = 64

_HALF = ir.VectorType(ir.FloatType(), WIDTH // 2)
_COUNTS = VectorType("byte", COUNTERS)
_BYTES = ir.VectorType(ir.IntType(8), COUNTERS)
_CACHE_LINE = 64


def zeros(rows: int, columns: int, dtype: DTypeLike = np.float32) -> NDArray[Any]:
    """Return a table of zeros that starts on a cache line, so that aligned lanes never straddle two."""
    size = rows * columns * np.dtype(dtype).itemsize
    raw = np.zeros(size + _CACHE_LINE, np.uint8)
    start = -raw.ctypes.data % _CACHE_LINE
    return raw[start : start + size].view(dtype).reshape(rows, columns)


def in_blocks(records: NDArray[Any]) -> FloatTable:
    """Return records [n, fields] as rows of eight records, field after field. Zeros pad the last row."""
    count, fields = records.shape
    blocks = math.ceil(count / WIDTH)
    padded = np.zeros((blocks * WIDTH, fields), np.float32)
    padded[:count] = records
    table = zeros(blocks, fields * WIDTH)
    table[:] = padded.reshape(blocks, WIDTH, fields).transpose(0, 2, 1).reshape(table.shape)
    return table


def set_bits() -> IntTable:
    """Return a table whose row i lists the bits that are set in i.

    With `append_bits`, it queues the lanes of a mask without a branch.
    """
    table = zeros(2**WIDTH, WIDTH, np.int32)
    table[:] = np.argsort(~np.arange(2**WIDTH)[:, None] >> np.arange(WIDTH) & 1, axis=1, kind="stable")
    return table


def _address(table: Any, row: Any, column: Any, item: Any) -> Any:
    """Return a pointer to an item of the given LLVM type in a table."""
    emit, (start, *shape) = builder(), _fields(table)
    if table.kind.layout != "C" or context().get_data_type(table.kind.dtype) != getattr(
        item, "element", item
    ):
        raise TypeError(f"A {table.kind} is no table of {item}.")
    row, column = cast(row, types.int64), cast(column, types.int64)
    if context().enable_boundscheck:
        last = emit.add(column, column.type(getattr(item, "count", 1) - 1))
        for index, axis in ((row, 0), (column, 1), (last, 1)):
            cgutils.do_boundscheck(context(), emit, index, shape[axis], axis)
    return emit.bitcast(emit.gep(start, [emit.add(emit.mul(row, shape[1]), column)]), item.as_pointer())


def _read(table: Any, row: Any, column: Any, item: Any) -> Any:
    return builder().load(_address(table, row, column, item), align=1)


def _write(table: Any, row: Any, column: Any, code: Any) -> None:
    builder().store(code, _address(table, row, column, code.type), align=1)


@formula
def load(table: FloatTable, row: int, column: int) -> Lanes:
    """Return `table[row, column : column + 8]`."""
    return Value(LANES, _read(table, row, column, FLOATS))


@formula
def store(table: FloatTable, row: int, column: int, value: Lanes) -> None:
    """Set `table[row, column : column + 8] = value`."""
    _write(table, row, column, floats(value))


@formula
def with_bit(table: IntTable, row: int, column: int, bit: int) -> Mask:
    """Return the mask of the numbers in `table[row, column : column + 8]` that have a bit set."""
    shift = repeat(cast(31 - bit, types.int32), WIDTH)
    return has_sign(
        Value(LANES, builder().bitcast(builder().shl(_read(table, row, column, INTEGERS), shift), FLOATS))
    )


@formula
def add_bits(table: IntTable, row: int, column: int, added: Lanes) -> Lanes:
    """Or whole numbers into `table[row, column : column + 8]`, and return the result as lanes."""
    both = builder().or_(_read(table, row, column, INTEGERS), integers(added))
    _write(table, row, column, both)
    return Value(LANES, builder().sitofp(both, FLOATS))


@formula
def clear(table: IntTable, row: int, column: int) -> None:
    """Set `table[row, column : column + 8] = 0`."""
    _write(table, row, column, ir.Constant(INTEGERS, None))


@formula
def at(table: Any, row: int, column: int) -> Any:
    """Return `table[row, column]`, without the cost of wrapping negative indices. Integers become int64."""
    value = Value(table.kind.dtype, _read(table, row, column, context().get_data_type(table.kind.dtype)))
    return Value(types.int64, cast(value, types.int64)) if value.kind in types.integer_domain else value


@formula
def put(table: Any, row: int, column: int, value: Any) -> None:
    """Set `table[row, column] = value`."""
    _write(table, row, column, cast(value, table.kind.dtype))


@formula
def add_to_set(sets: FloatTable, row: int, member: int, is_in: int = 1) -> None:
    """Set a member's bit in a row of bits, unless `is_in` is 0."""
    put(as_bytes(sets), row, member >> 3, at(as_bytes(sets), row, member >> 3) | is_in << (member & 7))


@formula
def put_row(table: Any, row: int, column: int, numbers: tuple[Any, ...]) -> None:
    """Set `table[row, column : column + len(numbers)] = numbers`."""
    for offset, number in enumerate(numbers):
        put(table, row, column + offset, number)


def _fields(table: Any) -> tuple[Any, Any, Any]:
    """Return the instructions that give a table's first address, its number of rows and its width."""
    emit, field = builder(), context().data_model_manager[table.kind].get_field_position
    shape = (emit.extract_value(table.code, [field("shape"), axis]) for axis in range(2))
    return emit.extract_value(table.code, field("data")), *shape


def _view(kind: Any, start: Any, rows: Any, width: Any) -> Any:
    """Return a table of the given Numba type on existing memory."""
    view, size = context().make_array(kind)(context(), builder()), width.type(kind.dtype.bitwidth // 8)
    start, strides = builder().bitcast(start, view.data.type), [builder().mul(width, size), size]
    context().populate_array(
        view, data=start, shape=[rows, width], strides=strides, itemsize=size, meminfo=None
    )
    return Value(kind, view._getvalue())


@formula
def take_rows(table: Any, start: int, stop: int) -> Any:
    """Return `table[start:stop]`, for rows that exist."""
    (first, rows, width), emit = _fields(table), builder()
    start, stop = cast(start, types.int64), cast(stop, types.int64)
    if context().enable_boundscheck:
        cgutils.do_boundscheck(context(), emit, stop, emit.add(rows, rows.type(1)), 0)
    return _view(table.kind, emit.gep(first, [emit.mul(start, width)]), emit.sub(stop, start), width)


def flat(table: Any) -> FloatTable:
    """Return a table as one long row. Only formulas can call this.

    It saves a multiplication where the length of a row is a constant.
    """
    first, rows, width = _fields(table)
    return _view(table.kind, first, rows.type(1), builder().mul(rows, width))


def as_bytes(table: Any) -> NDArray[np.uint8]:
    """Return the bytes of a table's rows. Only formulas can call this."""
    first, rows, width = _fields(table)
    return _view(table.kind.copy(dtype=types.uint8), first, rows, builder().mul(width, width.type(4)))


@formula
def prefetch(table: Any, row: int, column: int) -> None:
    """Start to bring a number into the cache."""
    byte, word = ir.IntType(8).as_pointer(), ir.IntType(32)
    kind = ir.FunctionType(ir.VoidType(), [byte, word, word, word])
    address = builder().bitcast(_address(table, row, column, context().get_data_type(table.kind.dtype)), byte)
    builder().call(
        builder().module.declare_intrinsic("llvm.prefetch", [byte], kind),
        [address, word(0), word(3), word(1)],
    )


@formula
def load_block(table: FloatTable, row: int, column: int) -> Lanes:
    """Return `table[row : row + 2, column : column + 4]`."""
    upper, lower = (_read(table, row + i, column, _HALF) for i in range(2))
    return Value(LANES, shuffle(upper, lower, range(WIDTH)))


@formula
def store_block(table: FloatTable, row: int, column: int, value: Lanes) -> None:
    """Set `table[row : row + 2, column : column + 4] = value`."""
    for i in range(2):
        _write(table, row + i, column, shuffle(value.code, value.code, range(4 * i, 4 * i + 4)))


@formula
def add_four(table: FloatTable, row: int, column: int, value: Lanes, half: int = 0) -> None:
    """Add the first or second half of the lanes to `table[row, column : column + 4]`."""
    four = shuffle(value.code, value.code, range(4 * half, 4 * half + 4))
    _write(table, row, column, builder().fadd(_read(table, row, column, _HALF), four))


@formula
def load_fours(table: FloatTable, row: int, column: int) -> tuple[Lanes, ...]:
    """Load eight records of four numbers, and return lanes for each of the four fields."""
    a, b, c, d = (_read(table, row, column + i * WIDTH, FLOATS) for i in range(4))
    halves = shuffle(a, b, range(2 * WIDTH)), shuffle(c, d, range(2 * WIDTH))
    return tuple(Value(LANES, shuffle(*halves, range(i, 4 * WIDTH, 4))) for i in range(4))


@formula
def store_bytes(table: NDArray[np.uint8], row: int, column: int, three: tuple[Lanes, Lanes, Lanes]) -> None:
    """Store eight records of three bytes. The lanes must lie from 0 to 255, and are rounded down."""
    emit, packed = builder(), integers(three[0])
    for place in (1, 2):
        packed = emit.or_(
            packed, emit.shl(integers(three[place]), ir.Constant(INTEGERS, [8 * place] * WIDTH))
        )
    packed = emit.bitcast(packed, ir.VectorType(ir.IntType(8), 4 * WIDTH))
    _write(table, row, column, shuffle(packed, packed, (i for i in range(4 * WIDTH) if i % 4 < 3)))


@formula
def append_row(
    queue: IntTable, queue_row: int, end: int, lists: IntTable, row: int, base: int, count: int = WIDTH
) -> None:
    """Set `queue[queue_row, end : end + count] = lists[row, :count] + base`."""
    listed = _read(lists, row, 0, ir.VectorType(ir.IntType(32), count))
    _write(queue, queue_row, end, builder().add(listed, repeat(cast(base, types.int32), count)))


@formula
def append_bits(queue: IntTable, end: int, lists: IntTable, chosen: int, first: int) -> int:
    """Append `first` + i to a queue of one row for each bit i of a byte, and return the queue's new end.

    `lists` is `set_bits()`. Eight numbers are written in any case.
    """
    append_row(queue, 0, end, lists, chosen, first)
    return end + bit_count(chosen)


@formula
def gather(table: FloatTable, rows: Lanes, column: int) -> tuple[Lanes, ...]:
    """Return eight columns from `column` on, each as lanes. Lane i is read from row `rows[i]`."""
    indices = integers(rows)
    named = (builder().extract_element(indices, ir.IntType(32)(lane)) for lane in range(WIDTH))
    return load_columns(table, [Value(types.int32, row) for row in named], column)


def load_columns(table: FloatTable, rows: list[Any], column: int, count: int = WIDTH) -> tuple[Lanes, ...]:
    """Do what `gather` does, with a list of eight numbers as the rows. Only formulas can call this."""
    columns = []
    for first in range(0, count, 4):
        halves = [_read(table, row, column + first, _HALF) for row in rows]
        a, b, c, d = (Value(LANES, shuffle(halves[i], halves[i + 4], range(WIDTH))) for i in range(4))
        # Each half of the lanes is now four rows by four columns, to be transposed.
        for order in ([0, 8, 1, 9, 4, 12, 5, 13], [2, 10, 3, 11, 6, 14, 7, 15]):
            upper, lower = pick(a, b, order), pick(c, d, order)
            columns += [pick(upper, lower, [i + j for i in (0, 1, 8, 9, 4, 5, 12, 13)]) for j in (0, 2)]
    return tuple(columns)


@formula
def append_changes(
    changes: IntTable, end: int, lists: IntTable, mask: int, cells: Lanes, counter: int, amounts: Lanes
) -> None:
    """Append the column (`cells[i] * COUNTERS + counter + i`, `amounts[i]`) for each lane i of the mask.

    `lists` is `set_bits()`. Eight columns are written in any case.
    """
    emit = builder()
    # Without the fence, LLVM would read these one by one.
    order = emit.bitcast(
        fence(Value(LANES, emit.bitcast(_read(lists, mask, 0, INTEGERS), FLOATS))).code, INTEGERS
    )
    places = emit.mul(integers(cells), ir.Constant(INTEGERS, [COUNTERS] * WIDTH))
    places = emit.add(emit.add(places, integers(ramp())), repeat(cast(counter, types.int32), WIDTH))
    for row, numbers in enumerate((places, integers(amounts))):
        chosen = ir.Constant(INTEGERS, ir.Undefined)
        for lane in map(ir.IntType(32), range(WIDTH)):  # LLVM makes one permutation of this
            chosen = emit.insert_element(
                chosen, emit.extract_element(numbers, emit.extract_element(order, lane)), lane
            )
        _write(changes, row, end, chosen)


@formula
def counters(start: int) -> Any:
    """Return the counters of one cell, all set to `start`."""
    return Value(_COUNTS, repeat(cast(start, types.int8), COUNTERS))


@formula
def drain(grid: NDArray[np.int8], cell: int, running: Any) -> Any:
    """Return `running` plus a cell's counters, and reset them to zero. The grid has a single row."""
    address = _address(grid, 0, cell * COUNTERS, _BYTES)
    held = builder().load(address, align=1)
    builder().store(ir.Constant(_BYTES, None), address, align=1)
    return Value(_COUNTS, builder().add(running.code, held))


@formula
def count_zeros(counts: Any) -> int:
    """Return how many of a cell's counters are zero."""
    is_zero = builder().icmp_signed("==", counts.code, ir.Constant(_BYTES, None))
    return Value(types.int64, builder().ctpop(builder().bitcast(is_zero, ir.IntType(COUNTERS))))
