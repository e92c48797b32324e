"""One pass over the rows, for their means and covariances."""

import functools
import math
from dataclasses import field
from functools import partial

from .._backends import STATIC, Array, DType, Record, backend_of, epsilon, kernel, tiniest
from .._matrix.precision import two_sum
from .._matrix.rows import Arrays, Block, Rows
from .sparse_sums import is_worth_it, sparse_sums
from .totals import Totals, totals_of, weight_sums


class View(Record):
    """The coordinates in which a pass sees the rows. Good ones make its sums accurate.

    A row x becomes `(x - x_shift) / x_scale`, and its target becomes
    `(y - y_shift - (x - x_shift) @ pilot) / y_scale`. None skips a step.
    """

    x_shift: Array
    y_shift: Array
    pilot: Array | None = None
    x_scale: Array | None = None
    y_scale: Array | None = None


class Moments(Record):
    """The weighted covariances of some rows, in the coordinates of a view."""

    covariance: Array
    """Its diagonal is not to be read, for factoring overwrites that."""
    cross: Array
    """(..., p, k): of X with y."""
    x_variance: Array
    """0 for a column that shows none beyond rounding, and NaN where values are not usable."""
    y_variance: Array
    """Likewise."""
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
    """How many rows one product summed, at most."""
    inherited: Array | None = None
    """The relative error of the covariance before those products, if they were not of the rows."""

    @property
    def outdoes_data(self) -> bool:
        """Whether these are float64 products of float32 data. Their rounding is then far below the
        data's own, in every direction that the rank rule calls real."""
        return self.totals.single and self.dtype != self.totals.dtype

    def error(self, amplification: Array, inflated: Array) -> Array:
        """The relative error of the covariance, in any direction."""
        error = summation_noise(self.dtype, self.length) * amplification * inflated
        return error if self.inherited is None else error + self.inherited


@functools.lru_cache(typed=True)
def summation_noise(dtype: DType, rows: int) -> float:
    """The relative error to expect of a matrix product over so many rows."""
    return epsilon(dtype) * max(16.0, math.sqrt(rows) / 2)


@kernel
def take_moments(rows: Rows, view: View, *, dtype: DType, shifted: bool = True) -> Moments:
    """Read the rows once, with products in `dtype`. Unless `shifted`, the shift of X is 0."""
    origins = view.x_shift if shifted else None, view.y_shift
    if is_worth_it(rows.X):
        scales = view.x_scale, view.y_scale
        found = sparse_sums(rows, origins, view.pilot, scales)
        if found is not None:
            return from_sums(rows, found[0], view, rows.backend.widest_float, found[1])
    blocking = rows.blocking(dtype, leaves=rows.backend.gram_leaves)
    sums = rows.total(partial(block_sums, view=view), origins, blocking, dtype)
    length = blocking.leaf_rows
    if rows.backend.compiles:  # so that what follows is not compiled for each number of rows
        length = rows.backend.padded(max(length, 1024))
    return from_sums(rows, sums, view, dtype, length)


def block_sums(block: Block, view: View | None = None) -> Arrays:
    """The `products` of a block as a view sees it, and then its `weight_sums`."""
    backend, (X, y, weights) = backend_of(block.y), block
    if view is not None and view.pilot is not None:
        y = y - block.times(backend.cast(view.pilot, y.dtype))
    if view is not None and view.x_scale is not None:
        X, y = X * (1 / backend.safe_divisor(view.x_scale)), y / view.y_scale
    products = Block(X, y, weights).products()
    return products if weights is None else products + weight_sums(weights)


def from_sums(rows: Rows, sums: Arrays, view: View, dtype: DType, length: int) -> Moments:
    """Centre the results of `block_sums`, which were taken in `dtype`, `length` rows at a time."""
    backend, noise = rows.backend, summation_noise(dtype, length)
    xp, wide, (xx, xy, yy, x, y, *weights), p = (
        backend.xp,
        backend.widest_float,
        sums,
        sums[0].shape[-1],
    )
    weight = (
        backend.safe_divisor(weights[0]) if weights else backend.full((1, 1), rows.sizes[0], wide)
    )
    # Where X and y are treated alike, they stand side by side.
    shifts = xp.concat([view.x_shift, view.y_shift], axis=-1)
    means = xp.concat([x, y], axis=-1) / weight
    squares = xp.concat([backend.diagonal(xx), yy], axis=-1) / weight
    x, y = means[..., :p], means[..., p:]
    covariance, cross = backend.less_outer(xx / weight, x, x), backend.less_outer(xy / weight, x, y)

    poison = 0.0 * xp.sum(squares, axis=-1, keepdims=True)  # 0, or NaN
    variances = squares - means * means
    variances = variances * backend.cast(variances > noise * squares, wide) + poison
    # Deviations from a shift of ordinary size are either 0 or too large to underflow.
    small = tiniest(dtype) / epsilon(dtype) ** 2
    sizes = xp.maximum(squares, xp.abs(shifts) * small**0.6)
    small = 0.0 if rows.single and dtype != rows.dtype else small  # float32 has no such values
    out_of_range = ~(xp.min(sizes, axis=-1, keepdims=True) + poison >= small)

    if view.x_scale is not None:
        x, y = x * view.x_scale, y * view.y_scale
    if view.pilot is not None:
        y = y + x @ view.pilot
    high, low = two_sum(shifts, xp.concat([x, y + poison], axis=-1))
    totals = totals_of(rows, (high[..., :p], low[..., :p]), (high[..., p:], low[..., p:]), weights)
    spreads = variances[..., :p], variances[..., p:], squares[..., :p], squares[..., p:]
    return Moments(covariance, cross, *spreads, totals, view, out_of_range, dtype, length)


def inflation(moments: Moments, y_variance: Array) -> Array:
    """(..., 1, 1): by how much a shift far from the mean has inflated the squares, at least 1.

    The errors of the sums grow with it. `y_variance` includes what a pilot fit explained.
    """
    xp, noise = moments.backend.xp, summation_noise(moments.dtype, moments.length)
    squares = xp.concat([moments.x_square, moments.y_square], axis=-1)
    variances = xp.concat([moments.x_variance, y_variance], axis=-1)
    ratio = squares / xp.maximum(variances + noise * squares, tiniest(squares.dtype))
    return xp.maximum(xp.max(ratio, axis=-1, keepdims=True), 1.0)
