"""One pass over the rows, for their means and covariances."""

import functools
import math
from dataclasses import field
from functools import partial

from .._backends import STATIC, Array, DType, Record, backend_of, epsilon, kernel, tiniest
from .._matrix.precision import two_sum
from .._matrix.rows import Arrays, Block, Rows
from .totals import Totals, totals_of, weight_sums


class View(Record):
    """The coordinates in which a pass sees the rows. Good ones make its sums accurate.

    A row x becomes `(x - x_shift) / x_scale @ rotation`, and its target becomes
    `(y - y_shift - (x - x_shift) @ pilot) / y_scale`. None skips a step.
    """

    x_shift: Array
    y_shift: Array
    pilot: Array | None = None
    x_scale: Array | None = None
    y_scale: Array | None = None
    rotation: Array | None = None


class Moments(Record):
    """The weighted covariances of some rows, in the coordinates of a view."""

    covariance: Array
    cross: Array
    """(..., p, k): of X with y."""
    x_variance: Array
    """0 for a column that shows none beyond rounding, and NaN where values are not usable."""
    y_variance: Array
    x_square: Array
    """The mean square about the shift. Rounding errors are relative to this."""
    y_square: Array
    totals: Totals
    """In the caller's units."""
    view: View
    out_of_range: Array
    """(..., 1, 1): whether squares may have overflowed or underflowed."""
    dtype: DType = field(metadata=STATIC)
    """Of the products."""
    length: int = field(metadata=STATIC)
    """How many rows one product summed."""


@functools.lru_cache(typed=True)
def summation_noise(dtype: DType, rows: int) -> float:
    """The relative error to expect of a matrix product over so many rows."""
    return epsilon(dtype) * max(16.0, math.sqrt(rows) / 2)


@kernel
def take_moments(rows: Rows, view: View, *, dtype: DType) -> Moments:
    """Read the rows once, with products in `dtype`."""
    blocking = rows.blocking(dtype, leaves=rows.backend.gram_leaves)
    origins = view.x_shift, view.y_shift
    sums = rows.total(partial(block_sums, view=view), origins, blocking, dtype)
    return from_sums(rows, sums, view, dtype, blocking.leaf_rows)


def block_sums(block: Block, view: View | None = None) -> Arrays:
    """The `products` of a block as a view sees it, and then its `weight_sums`."""
    backend, (X, y, weights) = backend_of(block.y), block
    if view is not None and view.pilot is not None:
        y = y - block.times(backend.cast(view.pilot, y.dtype))
    if view is not None and view.x_scale is not None:
        shrink = 1 / backend.safe_divisor(view.x_scale)
        X = X * shrink if view.rotation is None else X @ (shrink.mT * view.rotation)
        y = y / view.y_scale
    products = Block(X, y, weights).products()
    return products if weights is None else products + weight_sums(weights)


def from_sums(rows: Rows, sums: Arrays, view: View, dtype: DType, length: int) -> Moments:
    """Centre the results of `block_sums`, which were taken in `dtype`, `length` rows at a time."""
    backend, noise = rows.backend, summation_noise(dtype, length)
    xp, weight = backend.xp, backend.safe_divisor(sums[5]) if sums[5:] else rows.sizes[0]
    covariance, xy, y_square = sums[0] / weight, sums[1] / weight, sums[2] / weight
    x, y, x_square = sums[3] / weight, sums[4] / weight, backend.diagonal(sums[0]) / weight
    covariance -= backend.inner(x, x)

    squares = xp.concat([x_square, y_square], axis=-1)
    poison = 0 * xp.sum(squares, axis=-1, keepdims=True)  # 0, or NaN
    finite = poison == 0
    # Deviations from a shift of ordinary size are either 0 or too large to underflow.
    small = tiniest(dtype) / epsilon(dtype) ** 2
    shifts = xp.abs(xp.concat([view.x_shift, view.y_shift], axis=-1))
    faint = xp.any((squares < small) & (shifts < small**0.4), axis=-1, keepdims=True)

    variance = x_square - x * x
    if view.rotation is not None:  # null directions hold only rounding; a floor keeps them apart
        variance = variance + (epsilon(backend.wide) ** 2 + x.shape[-1] * noise * x * x)
    variance = xp.where(variance > noise * x_square, variance, 0.0) + poison
    cross, y_variance = xp.where(finite, xy - x.mT * y, 0.0), y_square - y * y

    if view.rotation is not None:
        x = x @ view.rotation.mT
    if view.x_scale is not None:
        x, y = x * view.x_scale, y * view.y_scale
    if view.pilot is not None:
        y = y + x @ view.pilot
    means = two_sum(view.x_shift, x), two_sum(view.y_shift, y + poison)
    totals = totals_of(rows, *means, sums[5:])
    numbers = covariance, cross, variance, y_variance, x_square, y_square
    return Moments(*numbers, totals, view, faint | ~finite, dtype, length)


def inflation(moments: Moments, y_variance: Array) -> Array:
    """(..., 1, 1): by how much a shift far from the mean has inflated the squares, at least 1.

    The errors of the sums grow with it. `y_variance` includes what a pilot fit explained.
    """
    xp, noise = moments.backend.xp, summation_noise(moments.dtype, moments.length)
    squares, variances = moments.y_square, y_variance
    if moments.view.rotation is None:
        squares = xp.concat([moments.x_square, squares], axis=-1)
        variances = xp.concat([moments.x_variance, variances], axis=-1)
    ratio = squares / (variances + noise * squares + tiniest(squares.dtype))
    most = xp.max(ratio, axis=-1, keepdims=True)
    return xp.where(most > 1, most, 1.0)
