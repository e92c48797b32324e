"""Floating-point tools: error-free sums and products.

A `Pair` (high, low) stands for the unrounded sum of its two parts.
"""

import math
from collections.abc import Callable, Sequence

from .._backends import Array, Backend, backend_of, epsilon

Pair = tuple[Array, Array]


def two_sum(a: Array, b: Array) -> Pair:
    """a + b, and the error of rounding it."""
    total = a + b
    b_part = total - a
    return total, (a - (total - b_part)) + (b - b_part)


def add_pairs(a: Pair, b: Pair) -> Pair:
    high, low = two_sum(a[0], b[0])
    return high, low + (a[1] + b[1])


def moved_pair(pair: Pair, target: Backend) -> Pair:
    """On another backend, in its widest float. What the high part loses there joins the low."""
    source, (high, low) = backend_of(pair[0]), pair
    if epsilon(target.widest_float) > epsilon(high.dtype):
        rounded = source.cast(source.cast(high, source.xp.float32), high.dtype)
        high, low = rounded, (high - rounded) + low
    high, low = (
        target.cast(target.receive(part, source), target.widest_float) for part in (high, low)
    )
    return high, low


def two_product(a: Array, b: Array) -> Pair:
    """a * b, to one and a half times the working precision."""
    a_high, b_high = _leading_halves(a, b)
    return a_high * b_high, a_high * (b - b_high) + (a - a_high) * b


def multiply_pairs(a: Pair, b: Pair) -> Pair:
    """a * b, to twice the working precision."""
    a_high, b_high = _leading_halves(a[0], b[0])
    a_low, b_low = (a[0] - a_high) + a[1], (b[0] - b_high) + b[1]
    # The first three products are exact, but for what the low parts of the pairs add.
    high, low = two_sum(a_high * b_high, a_high * (b[0] - b_high) + (a[0] - a_high) * b_high)
    return high, low + (a_high * b[1] + a[1] * b_high + a_low * b_low)


def _leading_halves(a: Array, b: Array) -> tuple[Array, Array]:
    """Each rounded to half of its bits, so that their product is exact."""
    # Scaling by a power of two is exact, so a fused multiply-add changes nothing here.
    lift = 2.0 ** math.ceil(1 - math.log2(epsilon(a.dtype)) / 2)
    return snap(a, a * lift), snap(b, b * lift)


def difference(integers: Array, origin: Array) -> Array:
    """integers - origin in the widest float, without first rounding the integers."""
    backend = backend_of(integers)
    low = integers & 2047  # without these bits, any int64 is exact in float64, and int32 in float32
    return (backend.cast(integers - low, backend.widest_float) - origin) + backend.cast(
        low, backend.widest_float
    )


def snap(values: Array, big: Array) -> Array:
    """Round to the spacing of the floats near `big`, which must not be a compile-time constant."""
    return (values + big) - big


def accurate_sum(values: Array, axis: int) -> Pair:
    """A sum whose leading part is exact. The axis is kept."""
    xp = backend_of(values).xp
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


def sliced_pair(pair: Pair, bigs: Sequence[Array]) -> tuple[list[Array], list[Array]]:
    """`slices`, with the low part in the remainder."""
    pieces, tails = slices(pair[0], bigs)
    tails = [tail + pair[1] for tail in tails]
    return [*pieces[:-1], tails[-1]], tails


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


def precise_inner(a: Pair, b: Pair) -> Pair:
    """aᵀ b for short matrices, to nearly twice the precision of their columns' largest entries."""
    bits = int(-math.log2(4 * epsilon(a[0].dtype) * a[0].shape[-2]) / 2)
    left, right = (sliced_pair(pair, _grids(pair[0], bits)) for pair in (a, b))
    first, *terms = sliced_product(backend_of(a[0]).inner, left[0], *right)
    total = first, 0 * first
    for term in terms:
        total = add_pairs(total, (term, 0.0))
    return total


def _grids(values: Array, bits: int) -> list[Array]:
    """For slices of so many bits, below the largest entry of each column."""
    backend = backend_of(values)
    unit = backend.power_of_two(backend.xp.max(backend.xp.abs(values), axis=-2, keepdims=True))
    count = 2 if bits > 16 else 3
    return [unit * (6 / epsilon(values.dtype) * 2.0 ** (-bits * i)) for i in range(1, count + 1)]
