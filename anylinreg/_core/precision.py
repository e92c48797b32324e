"""Floating-point tools: error-free sums and products, and norms that cannot overflow.

A `Pair` (high, low) stands for the unrounded sum of its two parts.
"""

import math
from collections.abc import Callable, Sequence

from .._backends import Array, Backend

Pair = tuple[Array, Array]


def two_sum(a: Array, b: Array) -> Pair:
    """a + b, and the error of rounding it."""
    total = a + b
    b_part = total - a
    return total, (a - (total - b_part)) + (b - b_part)


def add_pairs(a: Pair, b: Pair) -> Pair:
    high, low = two_sum(a[0], b[0])
    return high, low + (a[1] + b[1])


def two_product(backend: Backend, a: Array, b: Array) -> Pair:
    """a * b, to one and a half times the working precision."""
    # Scaling by a power of two is exact, so a fused multiply-add changes nothing here.
    lift = 2.0 ** math.ceil(1 - math.log2(backend.eps(a.dtype)) / 2)
    a_high, b_high = snap(a, a * lift), snap(b, b * lift)
    return a_high * b_high, a_high * (b - b_high) + (a - a_high) * b


def difference(backend: Backend, integers: Array, origin: Array) -> Array:
    """integers - origin in the widest float, without first rounding the integers."""
    low = integers & 2047  # without these bits, any int64 is exact in float64, and int32 in float32
    return (backend.cast(integers - low, backend.wide) - origin) + backend.cast(low, backend.wide)


def snap(values: Array, big: Array) -> Array:
    """Round to the spacing of the floats near `big`, which must not be a compile-time constant."""
    return (values + big) - big


def accurate_sum(backend: Backend, values: Array, axis: int) -> Pair:
    """A sum whose leading part is exact. The axis is kept."""
    xp = backend.xp
    high = snap(values, 4 * xp.sum(xp.abs(values), axis=axis, keepdims=True))
    return xp.sum(high, axis=axis, keepdims=True), xp.sum(values - high, axis=axis, keepdims=True)


def slices(values: Array, bigs: Sequence[Array]) -> tuple[list[Array], list[Array]]:
    """Cut values into slices on ever finer grids, one for each of `bigs`, and a remainder.

    Returns the slices, and the tails: tail i is the sum of the slices from i on.
    """
    pieces, tails = [], [values]
    for big in bigs:
        pieces.append(snap(tails[-1], big))
        tails.append(tails[-1] - pieces[-1])
    return [*pieces, tails[-1]], tails


def sliced_product(
    multiply: Callable[[Array, Array], Array],
    left: Sequence[Array],
    right: Sequence[Array],
    right_tails: Sequence[Array],
) -> list[Array]:
    """The terms of a product of sliced operands, largest first. All but the last are exact."""
    terms = []
    for order in range(len(left)):
        factors = right_tails if order == len(left) - 1 else right
        products = [multiply(left[i], factors[order - i]) for i in range(order + 1)]
        terms.append(sum(products[1:], products[0]))
    return terms


def root(backend: Backend, squares: Array) -> Array:
    """The square root of what rounding may have pushed below zero."""
    return backend.xp.sqrt(backend.xp.where(squares < 0, 0.0, squares))
