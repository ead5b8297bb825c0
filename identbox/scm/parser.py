"""Translates text into expressions, through Python's parser and an allow-list. Nothing is ever executed."""

import ast
import math
import re
import warnings
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import numpy as np

from identbox.common import limits
from identbox.common.errors import ConfigError, Place, config_error, did_you_mean, suggest
from identbox.common.formatting import shorten
from identbox.scm.arrays import (
    Algebra,
    Value,
    as_constant,
    as_terms,
    broken_rule,
    describe_shape,
    from_numbers,
    unstack,
    value_shape,
)
from identbox.scm.constant_draws import OnceDrawer, as_text
from identbox.scm.distributions import DRAWS
from identbox.scm.expression import (
    PREVIOUS,
    STEP,
    EnvironmentIndex,
    Expression,
    Number,
    Variable,
    expand_range,
)
from identbox.scm.joint_draws import JOINT_DRAWS, joint_draw
from identbox.scm.operations import FUNCTIONS, Operation

_SPECIAL_FORMS = {**JOINT_DRAWS, "sum": ("vector",), "norm": ("vector",), "once": ("expression",)}
# The special forms have no function here, because the translator computes them itself.
_CALLABLE = {
    **FUNCTIONS,
    **DRAWS,
    **{name: Operation(NotImplemented, form) for name, form in _SPECIAL_FORMS.items()},
}
_SYMBOLS: dict[type, str] = {
    **{ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Mod: "%", ast.Pow: "**"},
    **{ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!="},
    **{ast.USub: "negative", ast.Not: "not"},
}
_SYNTAX_FIXES: dict[type, str] = {
    ast.BitXor: "Write ** for a power: '^' is no operator here.",
    ast.FloorDiv: "Write floor(a / b).",
    ast.BitAnd: "Write 'and'.",
    ast.BitOr: "Write 'or'.",
    ast.Tuple: "Write decimals with a point (0.5), and a random pick as choice([a, b]).",
    ast.List: "A list needs at least one item.",
    ast.Attribute: "The only dotted names are prev.x, in a sequence's transition.",
    ast.Subscript: "Only a list, a range or an array can be indexed, as in [a, b][i].",
    ast.Constant: "Values are numbers: write 1 for true and 0 for false, and no quotes inside.",
}
_TYPOGRAPHY = str.maketrans({"\N{MINUS SIGN}": "-", "\N{EN DASH}": "-", "\N{MULTIPLICATION SIGN}": "*"})
_LEADING_ZEROS = re.compile(r"(?<![\w.])0+(?=\d)")
_RANGE = re.compile(r"\b([^\W\d]\w{0,99})(?<=\d) ?\.\. ?(?:prev\.)?(?=[^\W\d])")
# A letter that replaces the dots of a range, so that Python reads z0..z9 as one name.
_DOTS = "\N{CANADIAN SYLLABICS FINAL MIDDLE DOT}" * 2
_MAX_CLASSES = 1_000_000
_TOO_DEEP = f"the expression nests more than {limits.EXPRESSION_DEPTH} levels deep."
_FIX_LONG_EXPRESSION = "Move parts of it into variables under 'hidden'."


@dataclass
class ParseContext:
    """The names, seed and operation count that all expressions of one config share."""

    variables: Collection[str] = ()
    parameters: dict[str, Value] = field(default_factory=dict)
    declared_parameters: Collection[str] = ()  # also those that have no value yet
    has_environments: bool = False
    has_steps: bool = False
    seed: int = 0  # for the draws that are made once
    terms: int = 0

    def spend(self, terms: int, place: Place) -> None:
        """Count more operations, and raise `ConfigError` once the config's limit is passed."""
        self.terms += terms
        if self.terms > limits.VECTOR_TERMS:
            cause = f"the config's vectors come to more than {limits.VECTOR_TERMS:,} operations a row."
            raise config_error(place, cause, "Use shorter vectors, or matrices with more zeros.")


def parse(text: str, place: Place) -> Expression:
    """Parse a scalar expression that belongs to no config."""
    return Translator(text, place, ParseContext()).entries()[0]


def _parse_python(text: str, place: Place) -> tuple[str, ast.expr]:
    """Return the cleaned text of an expression, and Python's syntax tree for it."""
    if len(text) > limits.EXPRESSION_CHARACTERS:
        limit = limits.EXPRESSION_CHARACTERS
        raise config_error(
            place,
            f"the expression has {len(text):,} characters; the limit is {limit:,}.",
            _FIX_LONG_EXPRESSION,
        )
    source = _LEADING_ZEROS.sub("", " ".join(text.translate(_TYPOGRAPHY).split()))
    source = _RANGE.sub(rf"\1{_DOTS}", source) if ".." in source else source
    if "#" in source:  # Python would drop the rest, which may be further lines of the expression
        raise config_error(
            place, f"'#' inside the expression '{shorten(text)}'.", "Move the comment out of it."
        )
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tree = ast.parse(source, mode="eval")
    except (SyntaxError, ValueError) as error:
        raise config_error(
            place,
            f"cannot read the expression '{shorten(text)}': {getattr(error, 'msg', error)}.",
            "Write it as in Python, such as truncnormal(0.5 * pos_y, 0.1).",
        ) from None
    except (RecursionError, MemoryError):
        raise config_error(place, _TOO_DEEP, _FIX_LONG_EXPRESSION) from None
    level: list[ast.AST] = [tree.body]
    for _ in range(limits.EXPRESSION_DEPTH + 1):
        level = level and [child for node in level for child in ast.iter_child_nodes(node)]
    if level:
        raise config_error(place, _TOO_DEEP, _FIX_LONG_EXPRESSION)
    return source, tree.body


class Translator:
    """The translation of one expression's text into terms, which the constructor leaves in `value`.

    `site` is the path of its section in the config, and `key` is the name or range that receives it. Together
    they key the noise of the draws that are made once. If `constant` is true, all draws are of that kind.
    """

    def __init__(
        self,
        text: str,
        place: Place,
        context: ParseContext,
        site: Sequence[str | int] = (),
        key: str = "",
        constant: bool = False,
    ) -> None:
        self.text, self._place, self._context, self._site, self._key = text, place, context, site, key
        self._source, tree = _parse_python(text, place)
        names = expand_range(key, place)
        self._algebra = Algebra(place, names if names != [key] else (), context.spend)
        # True if the text holds a vector, so that its meaning may depend on the range that it stands under.
        self.has_vectors = False
        self._drawn_once: dict[ast.expr, Value] = {}
        self._parameters: dict[ast.expr, Value] = {}
        self._drawer: OnceDrawer | None = None
        # Draws inside and outside once() are numbered apart, so that replacing the former by numbers leaves
        # the noise of the rows unchanged.
        calls = sorted(_find_calls(tree, {*DRAWS, *JOINT_DRAWS}), key=lambda node: node.col_offset)
        fixed = {draw for call in _find_calls(tree, {"once"}) for draw in ast.walk(call)}
        self._ordinals = {
            node: n
            for once in (False, True)
            for n, node in enumerate(c for c in calls if (c in fixed) == once or constant)
        }
        self.value = self._constant(tree, key) if constant else self._term(tree)

    @property
    def draws_once(self) -> bool:
        """Whether the text calls `once()`."""
        return bool(self._drawn_once)

    def entries(self, prefix: str = "") -> list[Expression]:
        """Return an expression for each name of the key.

        Their text is `prefix` followed by `inlined_text()`.
        """
        shape, count = value_shape(self.value), len(self._algebra.names)
        if shape not in ((), (count,)):
            wanted = f"{self._key} has {count} variables" if count else "one number is needed"
            cause = f"the lengths do not fit: the expression gives {describe_shape(shape)}, but {wanted}."
            raise config_error(
                self._place,
                cause,
                "A vector goes under a range of its length; sum(v) and v[0] give one number.",
            )
        text = prefix + self.inlined_text()
        return [Expression(text, term, self._place) for term in as_terms(self.value, (count or 1,))]

    def inlined_text(self, with_parameters: bool = False) -> str:
        """Return the text with numbers in place of each `once()` and, if asked, of each parameter."""
        values = {**self._drawn_once, **(self._parameters if with_parameters else {})}
        if not values:
            return self.text
        source = self._source.encode()
        for node in sorted(values, key=lambda node: -node.col_offset):
            source = (
                source[: node.col_offset] + as_text(values[node]).encode() + source[node.end_col_offset :]
            )
        return source.decode().replace(_DOTS, "..")

    def _term(self, node: ast.expr) -> Value:
        algebra = self._algebra
        match node:
            case ast.Constant(value=int() | float() as value) if not isinstance(value, bool):
                if abs(value) > np.finfo(float).max.item():
                    raise config_error(
                        self._place, "a number is too large to be finite.", "Stay below 1e308."
                    )
                return Number(float(value))
            case ast.Name(id=name):
                return self._resolve_name_or_range(name, "", node)
            case ast.Attribute(value=ast.Name(id="prev"), attr=name):
                return self._resolve_name_or_range(name, PREVIOUS, node)
            case ast.UnaryOp(op=ast.UAdd(), operand=operand):
                return self._term(operand)
            case ast.UnaryOp(op=op, operand=operand):
                return algebra.apply(self._symbol(op, node), self._term(operand))
            case ast.BinOp(left=left, op=ast.MatMult(), right=right):
                return algebra.matmul(self._term(left), self._term(right))
            case ast.BinOp(left=left, op=op, right=right):
                return algebra.apply(self._symbol(op, node), self._term(left), self._term(right))
            case ast.Compare(left=left, ops=ops, comparators=rest):
                sides = [self._term(side) for side in (left, *rest)]
                return self._all_true(
                    [algebra.apply(self._symbol(op, node), *sides[n : n + 2]) for n, op in enumerate(ops)]
                )
            case ast.BoolOp(op=ast.And(), values=values):
                return self._all_true([self._truth(value) for value in values])
            case ast.BoolOp(values=values):
                return algebra.apply(
                    "not", self._all_true([algebra.apply("not", self._term(v)) for v in values])
                )
            case ast.IfExp(test=test, body=then, orelse=otherwise):
                return algebra.select(self._truth(test), (self._term(otherwise), self._term(then)))
            case ast.List(elts=[_, *_] as items):
                self.has_vectors = True
                return algebra.stack([self._term(item) for item in items])
            case ast.Subscript(value=array, slice=ast.Tuple(elts=[*first, last])):
                inner = ast.Subscript(array, ast.Tuple(first)) if first else array
                return self._term(ast.Subscript(inner, last))
            case ast.Subscript(value=array, slice=index) if not isinstance(index, ast.Slice):
                if options := self._items(array):
                    return algebra.select(self._term(index), options)
            case ast.Call():
                return self._call(node)
        raise self._syntax_error(node, node)

    def _items(self, node: ast.expr) -> list[Value]:
        """Return the items of a list or an array, or [] for a single number."""
        if isinstance(node, ast.List):
            return [self._term(item) for item in node.elts]
        value = self._term(node)
        return unstack(value) if isinstance(value, np.ndarray) else []

    def _resolve_name_or_range(self, text: str, prefix: str, node: ast.expr) -> Value:
        context = self._context
        names = [text] if text in context.variables else expand_range(text.replace(_DOTS, ".."), self._place)
        values = [self._resolve_name(prefix + name) for name in names]
        value = values[0] if names == [text] or ".." in names[0] else self._algebra.stack(values)
        self.has_vectors |= bool(value_shape(value))
        if not self._drawer and all(prefix + name in context.parameters for name in names):
            self._parameters[node] = value
        return value

    def _resolve_name(self, name: str) -> Value:
        context = self._context
        if name == "pi" or name in context.parameters:
            return context.parameters.get(name, Number(math.pi))
        is_step = name == "step" and context.has_steps and name not in context.variables
        if self._drawer and (
            is_step or name == "environment" or name.removeprefix(PREVIOUS) in context.variables
        ):
            raise config_error(self._place, f"'{name}' differs by row, so what is drawn once cannot read it.")
        if self._drawer:
            raise config_error(
                self._place, f"unknown parameter '{name}'. {suggest(name, context.declared_parameters)}"
            )
        if name == "environment" and context.has_environments and name not in context.variables:
            return EnvironmentIndex()
        return Variable(STEP if is_step else name)

    def _truth(self, node: ast.expr) -> Value:
        return self._algebra.apply("!=", self._term(node), Number(0))

    def _all_true(self, conditions: list[Value]) -> Value:
        """Return the `and` of conditions that are 0 or 1.

        It forms a balanced tree, so that long chains stay shallow.
        """
        if len(conditions) == 1:
            return conditions[0]
        middle = len(conditions) // 2
        return self._algebra.select(
            self._all_true(conditions[:middle]), (Number(0), self._all_true(conditions[middle:]))
        )

    def _constant(self, node: ast.expr, owner: str) -> Value:
        self._drawer = OnceDrawer(self._context.seed, self._site, owner, self._algebra)
        value, self._drawer = self._drawer.to_constant(self._term(node)), None
        return value

    def _once(self, call: ast.Call, inner: ast.expr) -> Value:
        if self._drawer:
            return self._term(inner)
        value, names = self._constant(inner, self._key), self._algebra.names
        self.has_vectors |= bool(value_shape(value))
        if names and value_shape(value) in ((), (len(names),)) and not _find_calls(inner, JOINT_DRAWS):
            draws = (self._constant(inner, name) for name in names)
            value = self._algebra.stack(
                [from_numbers(d[n]) if isinstance(d, np.ndarray) else d for n, d in enumerate(draws)]
            )
        self._drawn_once[call] = value
        return value

    def _symbol(self, operator: ast.AST, node: ast.expr) -> str:
        if type(operator) not in _SYMBOLS:
            raise self._syntax_error(operator, node)
        return _SYMBOLS[type(operator)]

    def _syntax_error(self, part: ast.AST, node: ast.expr) -> ConfigError:
        fix = _SYNTAX_FIXES.get(type(part), "Use numbers, variables, arithmetic, conditions and functions.")
        return config_error(self._place, f"'{_quote(node)}' is not part of the language.", fix)

    def _call(self, node: ast.Call) -> Value:
        name = ast.unparse(node.func)
        if name not in _CALLABLE:
            raise config_error(
                self._place,
                f"unknown function '{shorten(name)}'.{did_you_mean(name.rpartition('.')[2], _CALLABLE)}",
                f"Only these functions exist: {', '.join(_CALLABLE)}.",
            )
        operation, algebra, shape = _CALLABLE[name], self._algebra, self._shape(node)
        nodes = self._bind_arguments(name, operation, node)
        if name == "once":
            return self._once(node, nodes[0])
        arguments = self._items(nodes[0]) if operation.takes_list else [self._term(n) for n in nodes]
        form = f"The form is {operation.signature(name)}."
        if operation.takes_list and not arguments:
            raise config_error(self._place, f"{name}() takes a list of at least one item.", form)
        if name in ("sum", "norm"):
            return algebra.reduce(name, arguments[0])
        if name in FUNCTIONS:
            return algebra.apply(name, *arguments)
        ordinal = self._ordinals[node]
        if name in JOINT_DRAWS:
            self.has_vectors = True
            if self._drawer:
                return self._drawer.joint(name, arguments, ordinal, shape)
            if name == "wishart":
                raise config_error(
                    self._place,
                    "wishart() is not drawn for each row.",
                    "Put it under 'parameters', or in once().",
                )
            return joint_draw(algebra, name, arguments, ordinal, len(algebra.names))
        if name == "balanced":
            self._check_balanced(arguments[0])
        options: list[Value] = []
        if name == "choice":
            options, arguments = arguments, [Number(len(arguments))]
        algebra.common_shape(f"{name}()", arguments)
        if requirement := broken_rule(operation, arguments):
            raise config_error(self._place, f"in {_quote(node)}, {requirement}.", form)
        if self._drawer:
            value = self._drawer.draw(name, arguments, ordinal, shape)
        else:
            value = algebra.apply(name, *arguments, ordinal=ordinal)
        return algebra.select(value, options) if options else value

    def _check_balanced(self, classes: Value) -> None:
        if self._drawer:
            cause = "balanced() lets rows take turns, so it cannot be drawn once."
            raise config_error(self._place, cause, "Use categorical([weights]) here.")
        count = None if value_shape(classes) else as_constant(classes)
        if count is None or not 1 <= count <= _MAX_CLASSES or count % 1:
            cause = f"balanced() takes the number of classes: a whole constant from 1 to {_MAX_CLASSES:,}."
            raise config_error(self._place, cause, "Write it like balanced(7).")

    def _shape(self, node: ast.Call) -> tuple[int, ...] | None:
        given = [keyword.value for keyword in node.keywords if keyword.arg == "shape"]
        if not given or node not in self._ordinals:
            return None
        if not self._drawer:
            fix = "Put it under 'parameters', or in once(). For each row, a range as the key gives a vector."
            raise config_error(self._place, "'shape' is only for what is drawn once.", fix)
        lengths = ast.List(given[0].elts) if isinstance(given[0], ast.Tuple) else given[0]
        return self._drawer.shape(self._term(lengths))

    def _bind_arguments(self, name: str, operation: Operation, node: ast.Call) -> list[ast.expr]:
        """Return a call's arguments in the order of the operation's parameters, with defaults filled in."""

        def call_error(cause: str) -> ConfigError:
            return config_error(self._place, f"{name}() {cause}", f"The form is {operation.signature(name)}.")

        if operation.variadic and len(node.args) >= 2 and not node.keywords:
            return node.args
        if len(node.args) > len(operation.parameters):
            raise call_error(f"takes at most {len(operation.parameters)} arguments, not {len(node.args)}.")
        given = dict(zip(operation.parameters, node.args, strict=False))
        for keyword in node.keywords:
            if keyword.arg == "shape" and node in self._ordinals:
                continue
            if keyword.arg not in operation.parameters:
                raise call_error(
                    f"has no argument '{keyword.arg}'. {suggest(keyword.arg, operation.parameters)}"
                )
            if keyword.arg in given:
                raise call_error(f"is given '{keyword.arg}' twice.")
            given[keyword.arg] = keyword.value
        given = {**{key: ast.Constant(value) for key, value in operation.defaults.items()}, **given}
        if missing := [parameter for parameter in operation.parameters if parameter not in given]:
            raise call_error(f"lacks {' and '.join(missing)}.")
        return [given[parameter] for parameter in operation.parameters]


def _find_calls(tree: ast.expr, names: Collection[str]) -> list[ast.Call]:
    return [
        node
        for node in ast.walk(tree)
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id in names
    ]


def _quote(node: ast.expr) -> str:
    return shorten(ast.unparse(node).replace(_DOTS, ".."))
