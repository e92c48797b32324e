"""Floating-point tools: error-free sums and products, and norms that cannot overflow.

A `Pair` (high, low) stands for the unrounded sum of its two parts.
"""

import math
from collections.abc import Callable, Sequence

from .._backends import Array, Backend, DType, backend_of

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
    if target.eps(target.wide) > source.eps(high.dtype):
        rounded = source.cast(source.cast(high, source.xp.float32), high.dtype)
        high, low = rounded, (high - rounded) + low
    high, low = (target.cast(target.receive(part, source), target.wide) for part in (high, low))
    return high, low


def two_product(backend: Backend, a: Array, b: Array) -> Pair:
    """a * b, to one and a half times the working precision."""
    # Scaling by a power of two is exact, so a fused multiply-add changes nothing here.
    lift = 2.0 ** math.ceil(1 - math.log2(backend.eps(a.dtype)) / 2)
    a_high, b_high = snap(a, a * lift), snap(b, b * lift)
    return a_high * b_high, a_high * (b - b_high) + (a - a_high) * b


def multiply_pairs(a: Pair, b: Pair) -> Pair:
    """a * b, to twice the working precision."""
    lift = 2.0 ** math.ceil(1 - math.log2(backend_of(a[0]).eps(a[0].dtype)) / 2)
    a_high, b_high = snap(a[0], a[0] * lift), snap(b[0], b[0] * lift)
    a_low, b_low = (a[0] - a_high) + a[1], (b[0] - b_high) + b[1]
    # The first three products are exact, but for what the low parts of the pairs add.
    high, low = two_sum(a_high * b_high, a_high * (b[0] - b_high) + (a[0] - a_high) * b_high)
    return high, low + (a_high * b[1] + a[1] * b_high + a_low * b_low)


def rounds_integers(backend: Backend, dtype: DType) -> bool:
    """Whether this is a type of integers that the widest float cannot all hold."""
    kind, bits = backend.kind(dtype)
    return kind == "int" and 2**bits > 2 / backend.eps(backend.wide)


def difference(backend: Backend, integers: Array, origin: Array) -> Array:
    """integers - origin in the widest float, without first rounding the integers."""
    low = integers & 2047  # without these bits, any int64 is exact in float64, and int32 in float32
    return (backend.cast(integers - low, backend.wide) - origin) + backend.cast(low, backend.wide)


def measured(
    backend: Backend,
    values: Array,
    origin: Array | None,
    dtype: DType,
    large: bool,
    base: tuple[float, ...] | None = None,
) -> Array:
    """values - origin in `dtype`, for an origin that floats among the values can hold exactly.

    The values may be `large` integers, which a cast would round; or a frame may already have
    taken a `base` from each of its columns.
    """
    if base is not None:
        origin, large = (0.0 if origin is None else origin) - backend.from_host([base]), False
    if origin is None:
        return backend.cast(values, dtype)
    if large:
        return backend.cast(difference(backend, values, origin), dtype)
    exact = dtype if backend.kind(values.dtype)[0] == "float" else backend.wide
    return backend.cast(backend.subtract_row(values, backend.cast(origin, exact)), dtype)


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


def precise_inner(a: Pair, b: Pair) -> Pair:
    """aᵀ b for short matrices, to nearly twice the precision of their columns' largest entries."""
    backend = backend_of(a[0])
    xp, eps = backend.xp, backend.eps(a[0].dtype)
    bits = int(-math.log2(4 * eps * a[0].shape[-2]) / 2)

    def cut(high: Array, low: Array) -> tuple[list[Array], list[Array]]:
        unit = backend.power_of_two(xp.max(xp.abs(high), axis=-2, keepdims=True))
        bigs = [unit * (6 / eps * 2.0 ** (-bits * i)) for i in range(1, 3 if bits > 16 else 4)]
        pieces, tails = slices(high, bigs)
        tails = [tail + low for tail in tails]
        return [*pieces[:-1], tails[-1]], tails

    first, *terms = sliced_product(backend.inner, cut(*a)[0], *cut(*b))
    total = first, 0 * first
    for term in terms:
        total = add_pairs(total, (term, 0.0))
    return total


def root(backend: Backend, squares: Array) -> Array:
    """The square root of what rounding may have pushed below zero."""
    return backend.xp.sqrt(backend.xp.where(squares < 0, 0.0, squares))
