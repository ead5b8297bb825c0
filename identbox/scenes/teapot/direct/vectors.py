"""Three-dimensional vectors, as tuples of three lanes or three numbers, and some functions of lanes."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any, TypeAlias

from identbox.scenes.teapot.direct.formulas import formula
from identbox.scenes.teapot.direct.lanes import (
    WIDTH,
    Lanes,
    floor,
    lanes,
    maximum,
    minimum,
    multiply_add,
    power_of_two,
    sqrt,
)
from identbox.scenes.teapot.direct.memory import FloatTable, at, load, store

Vector: TypeAlias = tuple[Any, Any, Any]

_LOG2_E = math.log2(math.e)
_LN_2 = math.log(2)


@formula
def load_vector(table: FloatTable, row: int, column: int) -> Vector:
    """Return three consecutive sets of lanes as a vector."""
    return load(table, row, column), load(table, row, column + WIDTH), load(table, row, column + 2 * WIDTH)


@formula
def store_vector(table: FloatTable, row: int, column: int, a: Vector) -> None:
    """Store a vector as three consecutive sets of lanes."""
    store(table, row, column, a[0])
    store(table, row, column + WIDTH, a[1])
    store(table, row, column + 2 * WIDTH, a[2])


def numbers_at(table: Any, row: int, column: int, count: int = 3) -> tuple[Any, ...]:
    """Return consecutive numbers of a table. Only formulas can call this."""
    return tuple(at(table, row, column + offset) for offset in range(count))


@formula
def triple_at(table: Any, row: int, column: int) -> Vector:
    """Return three consecutive numbers of a table."""
    return numbers_at(table, row, column)


@formula
def vector_at(table: FloatTable, row: int, column: int) -> Vector:
    """Return three consecutive numbers as a vector, each repeated in all lanes."""
    return lanes(at(table, row, column)), lanes(at(table, row, column + 1)), lanes(at(table, row, column + 2))


@formula
def add(a: Vector, b: Vector) -> Vector:
    """Return a + b."""
    return a[0] + b[0], a[1] + b[1], a[2] + b[2]


@formula
def subtract(a: Vector, b: Vector) -> Vector:
    """Return a - b."""
    return a[0] - b[0], a[1] - b[1], a[2] - b[2]


@formula
def scale(a: Vector, factor: Lanes) -> Vector:
    """Return a vector times a factor."""
    return a[0] * factor, a[1] * factor, a[2] * factor


@formula
def add_scaled(start: Vector, direction: Vector, distance: Lanes) -> Vector:
    """Return start + direction * distance."""
    x, y, z = (multiply_add(direction[i], distance, start[i]) for i in range(3))
    return x, y, z


@formula
def dot(a: Vector, b: Vector) -> Lanes:
    """Return the dot product."""
    return multiply_add(a[2], b[2], multiply_add(a[0], b[0], a[1] * b[1]))


@formula
def cross(a: Vector, b: Vector) -> Vector:
    """Return the cross product."""
    x, y, z = (multiply_add(a[i], b[j], -(a[j] * b[i])) for i, j in ((1, 2), (2, 0), (0, 1)))
    return x, y, z


@formula
def unit(a: Vector) -> Vector:
    """Return a vector scaled to length 1. The zero vector stays zero."""
    return scale(a, 1.0 / sqrt(dot(a, a) + 1e-30))


@formula
def zero() -> Vector:
    """Return the zero vector."""
    return lanes(0.0), lanes(0.0), lanes(0.0)


@formula
def affine(table: FloatTable, row: int, column: int, point: Vector) -> Lanes:
    """Return a x + b y + c z + d, where a, b, c and d are four consecutive numbers of the table."""
    a, b, c = vector_at(table, row, column)
    partial = multiply_add(a, point[0], at(table, row, column + 3))
    return multiply_add(c, point[2], multiply_add(b, point[1], partial))


@formula
def transform(matrix: FloatTable, point: Vector) -> Vector:
    """Apply the first three rows of a matrix of four columns."""
    return affine(matrix, 0, 0, point), affine(matrix, 1, 0, point), affine(matrix, 2, 0, point)


@formula
def translation(matrix: FloatTable) -> Vector:
    """Return the point to which `transform` maps (0, 0, 0)."""
    return lanes(at(matrix, 0, 3)), lanes(at(matrix, 1, 3)), lanes(at(matrix, 2, 3))


@formula
def clamp(x: Lanes, low: Lanes, high: Lanes) -> Lanes:
    """Limit a value to a range. NaN becomes `low`, so the result is safe as an index."""
    return minimum(maximum(x, low), high)


def polynomial(x: Lanes, coefficients: Sequence[float]) -> Lanes:
    """Return a polynomial's value. Its constant term comes first. Only formulas can call this."""
    return reduce(lambda total, term: multiply_add(total, x, term), reversed(coefficients))


@formula
def exp_negative(x: Lanes) -> Lanes:
    """Return exp(-x) for x >= 0, to 6 parts in 100,000, as a power of two times a Taylor series."""
    exponent = maximum(x * -_LOG2_E, -60.0)  # no lower, because subnormal products are slow
    rounded = floor(exponent + 0.5)
    rest = (exponent - rounded) * _LN_2
    return power_of_two(rounded) * polynomial(rest, (1.0, 1.0, 1 / 2, 1 / 6, 1 / 24))
