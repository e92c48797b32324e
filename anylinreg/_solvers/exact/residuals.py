"""The gradient of the squared loss on the rows, in more than the working precision.

At the solution, Xᵀr cancels to nothing, so its rounding is what limits accuracy. Each operand
is therefore cut into `parts` slices on power-of-two grids, coarse enough that an ordinary
matrix product of the leading slices is exact.
"""

import math
from typing import NamedTuple

from ..._backends import Array, Backend, tree_map, updated
from ..._compress.compressed import Compressed
from ..._compress.precise_sums import PreciseSums
from ..._matrix.precision import (
    accurate_sum,
    add_pairs,
    precise_inner,
    sliced_product,
    slices,
    snap,
    two_product,
    two_sum,
)
from ..._matrix.rows import Block, Blocking, Rows

Source = Rows | PreciseSums
"""What a precise gradient can be taken on."""


class Gradient(NamedTuple):
    """At some coefficients, with the intercept that suits them best."""

    slope: Array
    """The weighted mean of x r."""
    square: Array | None
    """The weighted mean of r², if the rows were read."""
    intercept: Array


def slicing(rows: Rows) -> tuple[Blocking, int]:
    """Blocks small enough for their slices to stay in cache, and the bits of a slice."""
    backend, (n, p, _) = rows.backend, rows.sizes
    blocking = rows.blocking(backend.wide, shrink=2, leaves=1)
    # Leave room for one leaf to hold the whole sum. float32 can spare that for a few leaves only.
    room = min(n, 8 * blocking.leaf_rows) if backend.wide == backend.xp.float32 else n
    return blocking, max(3, int(-math.log2(backend.eps(backend.wide) * max(room, p)) / 2))


def most_parts(rows: Source) -> int:
    """Enough slices for twice the working precision."""
    return 3 if isinstance(rows, PreciseSums) or slicing(rows)[1] > 6 else 4


def with_zero_targets(rows: Source) -> Source:
    if isinstance(rows, PreciseSums):
        size, xp = rows.sums[0].shape[-2], rows.backend.xp
        return tree_map(lambda v: xp.concat([v[..., :size], 0 * v[..., :1]], axis=-1), rows)
    # These zeros keep the NaN by which y marks a row as missing.
    zeros = rows.backend.xp.sum(0 * rows.backend.cast(rows.y, rows.backend.wide), axis=-1)
    return updated(rows, y=zeros[..., None], large_integers=(rows.large_integers[0], False))


def precise_gradient(
    rows: Source,
    compressed: Compressed,
    coef: Array,
    sizes: tuple[Array, Array, Array],
    centred: bool,
    parts: int,
) -> Gradient:
    """`sizes` holds the spread of X, the unit of y, and the size of the residuals.

    `coef`, that last size and the results are all in that unit of y.
    """
    backend, (spread, unit, residual_size) = rows.backend, sizes
    if isinstance(rows, PreciseSums):
        return _from_sums(rows, coef, spread, unit, centred)
    xp, wide = backend.xp, backend.wide
    blocking, bits = slicing(rows) if parts > 1 else (rows.blocking(wide, leaves=1), 0)
    # Snapping to `first * u` leaves a multiple of u / 2**(bits - 1), for a power of two u.
    first = 3 * 2.0**-bits / backend.eps(wide)

    def grids(size: Array) -> list[Array]:
        return [size * (first * 2.0 ** (-bits * i)) for i in range(parts - 1)]

    (x_mean, x_low), (y_mean, y_low) = compressed.x_mean, compressed.y_mean
    if not centred:
        x_mean, x_low, y_mean, y_low = (xp.zeros_like(v) for v in (x_mean, x_low, y_mean, y_low))
    # X is measured from a shift near its mean. That must not round: either it is done as
    # the rows load (integers, or too few parts to care), or the shift lies on the first grid.
    x_large, y_large = rows.large_integers
    on_load = x_large or parts == 1
    x_unit = backend.power_of_two(spread if on_load else spread + xp.abs(x_mean) * (8 / first))
    x_grids = grids(x_unit)
    shift = x_mean if on_load else snap(x_mean, x_grids[0])
    offset = (x_mean - shift) + x_low
    y_origin = y_mean / unit if y_large else xp.zeros_like(y_mean)
    level = (y_mean / unit - y_origin) + (y_low / unit - offset @ coef)

    coef_slices = slices(coef, grids(backend.power_of_two(x_unit @ xp.abs(coef)) / x_unit.mT))
    if rows.weight_unit is not None:
        mean_weight = rows.in_block_units(compressed.weight) / backend.safe_divisor(
            compressed.count[0]
        )
        residual_size = residual_size * mean_weight
    residual_grids = grids(backend.power_of_two(residual_size))

    def sums(block: Block) -> tuple[Array, ...]:
        X, y, weights = block
        if on_load:
            x_slices = slices(X, x_grids)[0]
        else:
            leading = (X + (x_grids[0] - shift)) - x_grids[0]
            x_slices = [leading, *slices(X - (leading + shift), x_grids[1:])[0]]
        terms = [level, *sliced_product(backend.times, x_slices, *coef_slices)]
        residual, pieces, tails = _residual(backend, y / unit, terms, weights, residual_grids)
        ones = backend.full((*y.shape[:-1], 1), 1.0, wide)
        return (
            backend.inner(ones, ones if weights is None else weights),
            backend.column_dots(residual, tails[0]),
            *(backend.inner(ones, piece) for piece in pieces),
            *sliced_product(lambda x, r: backend.inner(r, x).mT, x_slices, pieces, tails),
        )

    origins = shift if on_load else None, y_mean if y_large else None
    weight, square, *terms = rows.total(sums, wide, blocking, origins, exact=parts > 1)
    weight = backend.safe_divisor(weight)
    mean, slope = (sum(some[1:], some[0]) / weight for some in (terms[:parts], terms[parts:]))
    if not centred:
        return Gradient(slope, square / weight, xp.zeros_like(mean))
    high, low = _precise_prediction(backend, shift, coef)
    intercept = ((y_origin - high) + level) + (mean - low)
    return Gradient(slope - offset.mT * mean, square / weight - mean * mean, intercept)


def _from_sums(
    source: PreciseSums, coef: Array, spread: Array, unit: Array, centred: bool
) -> Gradient:
    backend, size = source.backend, coef.shape[-2] + 1
    xp, scale = backend.xp, backend.power_of_two(spread).mT
    gram = tuple(part[..., 1:, :size] / scale for part in source.sums)
    fitted = precise_inner(gram, (-coef * scale, 0 * coef))
    high, low = add_pairs(tuple(part[..., size:] / unit for part in source.sums), fitted)
    weight, first = (
        backend.safe_divisor(source.sums[0][..., :1, :1]),
        (source.sums[0] + source.sums[1])[..., 1:, :1],
    )
    means = (high + low) / weight
    # The low parts of such small sums have underflowed.
    faint = (spread > 0) & (spread * xp.minimum(unit.mT, spread) < backend.tiny(coef.dtype) ** 0.5)
    mean, slope = (
        means[..., :1, :],
        xp.where(xp.any(faint, axis=-1)[..., None, :], xp.nan, means[..., 1:, :]),
    )
    if not centred:
        return Gradient(slope, None, xp.zeros_like(mean))
    high, low = _precise_prediction(backend, source.centre[..., 1:size], coef)
    intercept = (source.centre[..., size:] / unit - high) + (mean - low)
    return Gradient(slope - first / weight * mean, None, intercept)


def _precise_prediction(backend: Backend, x: Array, coef: Array) -> tuple[Array, Array]:
    """x @ coef for one row, as a high and a low part."""
    high, low = two_product(backend, x.mT, coef)
    high, rest = accurate_sum(backend, high, -2)
    return high, rest + backend.xp.sum(low, axis=-2, keepdims=True)


def _residual(
    backend: Backend, y: Array, terms: list[Array], weights: Array | None, grids: list[Array]
) -> tuple[Array, list[Array], list[Array]]:
    """y less the terms; and the slices and tails of its product with the weights."""
    if not grids:
        residual = y - terms[0] - terms[1]
        weighted = [residual if weights is None else residual * weights]
        return residual, weighted, weighted
    high, low = two_sum(y, -terms[0])
    for term in terms[1:]:
        high, error = two_sum(high, -term)
        low = low + error
    residual = high + low
    if weights is not None:
        high, error = two_product(backend, high, weights)
        low = low * weights + error
    pieces, tails = slices(high, grids)
    tails = [tail + low for tail in tails]
    return residual, [*pieces[:-1], tails[-1]], tails
