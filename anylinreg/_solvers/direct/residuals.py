"""The gradient of the squared loss, in more than the working precision.

At the solution, Xᵀr cancels to nothing, so its rounding is what limits accuracy. Each operand
is therefore cut into `parts` slices on power-of-two grids, coarse enough that an ordinary
matrix product of the leading slices is exact.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from ..._backends import Array, backend_of, epsilon, tiniest, tree_map, updated
from ..._compress.moments import summation_noise
from ..._compress.precise_sums import PreciseSums
from ..._compress.totals import Totals
from ..._matrix.elementary import joined
from ..._matrix.matrix import Dense
from ..._matrix.operator import elementwise, pull, times
from ..._matrix.precision import (
    Pair,
    accurate_sum,
    add_pairs,
    precise_inner,
    sliced_pair,
    sliced_product,
    slices,
    snap,
    two_product,
    two_sum,
)
from ..._matrix.rows import Arrays, Block, Blocking, Rows

Source = Rows | PreciseSums
"""What a precise gradient can be taken on."""


class Sizes(NamedTuple):
    """What sets the grids. Coefficients, residuals and gradients are all in the `unit` of y."""

    spread: Array
    unit: Array
    residual: Array


class Gradient(NamedTuple):
    """At some coefficients, with the intercept that suits them best."""

    slope: Array
    """The weighted mean of x r."""
    square: Array | None
    """The weighted mean of r², if the rows were read."""
    intercept: Array


class _Slicing(NamedTuple):
    """What each block of a pass needs. A grid is given by a number that snaps values to it."""

    x_shift: Array | None
    """None if X is shifted as it loads."""
    x_grids: list[Array]
    coef: tuple[list[Array], list[Array]]
    level: Array
    unit: Array
    residual_grids: list[Array]


def parts_needed(source: Source, needs: np.ndarray | None) -> int:
    """How many slices to cut each operand into. With no `needs`, enough for any."""
    if isinstance(source, PreciseSums):
        return 1
    backend, (blocking, bits) = source.backend, _blocks_and_bits(source)
    if needs is None:
        return 1 if source.dtype != backend.widest_float else 3 if bits > 6 else 4
    most = float(needs[needs < math.inf].max(initial=0))
    if most * summation_noise(backend.widest_float, blocking.leaf_rows) <= epsilon(
        backend.widest_float
    ):
        return 1
    # Sorted or repeated rows make rounding pile up, for which float32 leaves little room.
    margin = 8 if backend.widest_float == backend.xp.float32 else 1
    return min(4, 1 + math.ceil(math.log2(max(margin * most, 2)) / bits))


def _blocks_and_bits(rows: Rows) -> tuple[Blocking, int]:
    """Blocks small enough for their slices to stay in cache, and the bits of a slice."""
    backend, (n, p, _) = rows.backend, rows.sizes
    blocking = rows.blocking(shrink=2, leaves=1)
    # Leave room for one leaf to hold the whole sum. float32 can spare that for a few leaves only.
    room = min(n, 8 * blocking.leaf_rows) if backend.widest_float == backend.xp.float32 else n
    return blocking, max(3, int(-math.log2(epsilon(backend.widest_float) * max(room, p)) / 2))


def with_zero_targets(source: Source) -> Source:
    """The same X and weights, for results in the widest float."""
    backend = source.backend
    if isinstance(source, PreciseSums):
        size = source.sums[0].shape[-2]
        return tree_map(lambda v: joined([v[..., :size], 0 * v[..., :1]], -1), source)
    # These zeros keep the NaN by which y marks a row as missing.
    zeros = backend.xp.sum(
        0 * backend.cast(source.y.values, backend.widest_float), axis=-1, keepdims=True
    )
    return updated(source, y=Dense(zeros), single=False)


def precise_gradient(
    source: Source, totals: Totals, coef: Array, sizes: Sizes, centred: bool, parts: int
) -> Gradient:
    if isinstance(source, PreciseSums):
        return _from_sums(source, coef, sizes, centred)
    return _from_rows(source, totals, coef, sizes, centred, parts)


def _from_rows(
    rows: Rows, totals: Totals, coef: Array, sizes: Sizes, centred: bool, parts: int
) -> Gradient:
    backend, (spread, unit, residual_size) = rows.backend, sizes
    xp, rows = backend.xp, rows.for_products()
    blocking, bits = _blocks_and_bits(rows) if parts > 1 else (rows.blocking(leaves=1), 0)
    # Snapping to `first * u` leaves a multiple of u / 2**(bits - 1), for a power of two u.
    first = 3 * 2.0**-bits / epsilon(backend.widest_float)
    grids = [first * 2.0 ** (-bits * i) for i in range(parts - 1)]

    means = totals.x_mean, totals.y_mean
    (x_mean, x_low), (y_mean, y_low) = means if centred else tree_map(xp.zeros_like, means)
    # X is measured from a shift near its mean. That must not round: either it is done as
    # the rows load (integers, or too few parts to care), or the shift lies on the first grid.
    on_load = rows.X.large or parts == 1
    x_unit = backend.power_of_two(spread if on_load else spread + xp.abs(x_mean) * (8 / first))
    shift = x_mean if on_load else snap(x_mean, x_unit * first)
    if rows.X.is_sparse:
        shift = rows.X.shiftable(shift)
        x_unit = xp.maximum(x_unit, backend.power_of_two(spread + xp.abs(x_mean - shift)))
    offset = (x_mean - shift) + x_low
    y_origin = y_mean / unit if rows.y.large else xp.zeros_like(y_mean)
    level = (y_mean / unit - y_origin) + (y_low / unit - offset @ coef)

    if rows.weight_unit is not None:
        mean_weight = rows.in_block_units(totals.weight) / backend.safe_divisor(totals.count[0])
        residual_size = residual_size * mean_weight
    coef_unit = backend.power_of_two(x_unit @ xp.abs(coef)) / x_unit.mT
    x_grids, coef_grids, residual_grids = (
        [size * grid for grid in grids]
        for size in (x_unit, coef_unit, backend.power_of_two(residual_size))
    )
    cut = _Slicing(
        None if on_load else shift, x_grids, slices(coef, coef_grids), level, unit, residual_grids
    )

    origins = shift if on_load else None, y_mean if rows.y.large else None
    weight, square, *terms = rows.total(partial(_sums, cut), origins, blocking, exact=parts > 1)
    weight = backend.safe_divisor(weight)
    mean, slope = (sum(some[1:], some[0]) / weight for some in (terms[:parts], terms[parts:]))
    if not centred:
        return Gradient(slope, square / weight, xp.zeros_like(mean))
    high, low = _precise_prediction(shift, coef)
    intercept = ((y_origin - high) + level) + (mean - low)
    return Gradient(slope - offset.mT * mean, square / weight - mean * mean, intercept)


def _sums(cut: _Slicing, block: Block) -> Arrays:
    """The weight, and the weighted sums of r²; of r, by slices; and of x r, by slices."""
    backend, (X, y, weights) = backend_of(block.y), block
    cutter: Callable[..., list[Array]]
    cutter, rows = (
        (_slices, cut.x_grids)
        if cut.x_shift is None
        else (_shifted_slices, [cut.x_shift, *cut.x_grids])
    )
    x_slices = elementwise(X, cutter, *rows)
    terms = [cut.level, *sliced_product(times, x_slices, *cut.coef)]
    residual, pieces, tails = _residual(y / cut.unit, terms, weights, cut.residual_grids)
    ones = backend.full((*y.shape[:-1], 1), 1.0, y.dtype)
    return (
        backend.inner(ones, ones if weights is None else weights),
        backend.column_dots(residual, tails[0]),
        *(backend.inner(ones, piece) for piece in pieces),
        *sliced_product(pull, x_slices, pieces, tails),
    )


def _slices(X: Array, *grids: Array) -> list[Array]:
    return slices(X, grids)[0]


def _shifted_slices(X: Array, shift: Array, first: Array, *grids: Array) -> list[Array]:
    leading = (X + (first - shift)) - first
    return [leading, *_slices(X - (leading + shift), *grids)]


def _residual(
    y: Array, terms: list[Array], weights: Array | None, grids: list[Array]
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
        high, error = two_product(high, weights)
        low = low * weights + error
    return residual, *sliced_pair((high, low), grids)


def _from_sums(source: PreciseSums, coef: Array, sizes: Sizes, centred: bool) -> Gradient:
    backend, size, (spread, unit, _) = source.backend, coef.shape[-2] + 1, sizes
    xp, scale = backend.xp, backend.power_of_two(spread).mT
    gram = tree_map(lambda part: part[..., 1:, :size] / scale, source.sums)
    cross = tree_map(lambda part: part[..., size:] / unit, source.sums)
    high, low = add_pairs(cross, precise_inner(gram, (-coef * scale, 0 * coef)))
    totals = (source.sums[0] + source.sums[1])[..., :1]
    weight = backend.safe_divisor(totals[..., :1, :])
    mean, slope = (high + low)[..., :1, :] / weight, (high + low)[..., 1:, :] / weight
    # The low parts of such small sums have underflowed.
    faint = (spread.mT > 0) & (spread.mT * xp.minimum(unit, spread.mT) < tiniest(coef.dtype) ** 0.5)
    slope = xp.where(faint, xp.nan, slope)
    if not centred:
        return Gradient(slope, None, xp.zeros_like(mean))
    high, low = _precise_prediction(source.centre[..., 1:size], coef)
    intercept = (source.centre[..., size:] / unit - high) + (mean - low)
    return Gradient(slope - totals[..., 1:, :] / weight * mean, None, intercept)


def _precise_prediction(x: Array, coef: Array) -> Pair:
    """x @ coef, for one row."""
    high, low = two_product(x.mT, coef)
    high, rest = accurate_sum(high, -2)
    return high, rest + backend_of(x).xp.sum(low, axis=-2, keepdims=True)
