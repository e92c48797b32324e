"""Choose how a pass will look at the rows: from a sample of them, or from the pass before."""

import math
from typing import NamedTuple

from .._backends import Array, DType, backend_of, epsilon, kernel, tiniest
from .._matrix.elementary import finite_part, svd
from .._matrix.factoring import Cholesky, cholesky
from .._matrix.precision import snap
from .._matrix.rows import Arrays, Block, Rows
from .._tolerances import PILOT_RIDGE, PILOT_ROWS, SAMPLE_ROWS, TALL_ROWS
from .attempt import Attempt, Goal
from .moments import View, summation_noise

_TYPICAL_ROWS = 4096
"""In one product of a pass."""


class Forecast(NamedTuple):
    """What a sample suggests, for each problem."""

    close_fit: Array
    """The leftover would be lost to cancellation unless the pilot fit is subtracted."""
    collinear: Array
    """Products should be in the widest float, and not in the given dtype."""


@kernel
def first_view(rows: Rows, *, dtype: DType, goal: Goal) -> tuple[View, Forecast | None]:
    """A view from evenly spaced rows, with shifts that are exact in `dtype`."""
    backend, (n, p, _) = rows.backend, rows.sizes
    xp, narrow = backend.xp, dtype != backend.wide
    useful = narrow or goal.leftover < math.inf
    with_pilot = useful and n >= max(2 * TALL_ROWS, PILOT_ROWS[narrow] * p)
    X, y, weights = rows.sample(SAMPLE_ROWS + 2 * p * with_pilot)
    m = y.shape[-2]
    if weights is None:
        shares = backend.full((*y.shape[:-1], 1), 1 / m, y.dtype)
    else:
        shares = weights / backend.safe_divisor(xp.sum(weights, axis=-2, keepdims=True))
    x_shift, X = _shift(X, shares, dtype, careful=n >= TALL_ROWS)
    y_shift, y = _shift(y, shares, dtype, careful=n >= TALL_ROWS)
    if not with_pilot:
        return View(x_shift, y_shift), None

    X, y = X * xp.sqrt(shares), y * xp.sqrt(shares)
    pilot, gram = _pilot(X, y, dtype)
    noise, amplification = summation_noise(dtype, _TYPICAL_ROWS), gram.amplification()
    # Chance correlations make a sample look worse than the whole, by a known amount.
    collinear = noise * (amplification * (1 - p / m) - p * p / m) > min(goal.factor, goal.narrow)
    wide_noise = summation_noise(backend.wide, _TYPICAL_ROWS)
    noise = xp.where(collinear, wide_noise, xp.full_like(amplification, noise))
    misfit = backend.column_norms(y - X @ pilot)
    close_fit = misfit < xp.sqrt(64 * noise / goal.leftover) * backend.column_norms(y)
    return View(x_shift, y_shift, pilot), Forecast(close_fit, collinear)


def _shift(values: Array, shares: Array, dtype: DType, careful: bool) -> tuple[Array, Array]:
    """A point near the mean; and, if `careful`, the values from the mean."""
    backend = backend_of(values)
    xp, shift = backend.xp, backend.inner(shares, values)
    if careful:
        shift = shift + backend.inner(shares, values - shift)  # exact for a constant column
        values = values - shift
        # A round shift keeps sums of dummies and counts exact, and 0 costs nothing.
        spread = backend.inner(shares, xp.abs(values))
        big = backend.power_of_two(1.5 * spread) * (1.5 / epsilon(backend.wide))
        shift = xp.where(spread > 0, snap(shift, big), shift)
    else:  # a constant column must come out as exactly 0
        first = values[..., :1, :]
        near = xp.abs(shift - first) <= SAMPLE_ROWS * epsilon(backend.wide) * xp.abs(first)
        shift = xp.where(near, first, shift)
    return backend.cast(backend.cast(shift, dtype), backend.wide), values


@kernel
def extreme_view(rows: Rows, usable: Array) -> tuple[View, Array]:
    """A view that scales each column by its largest value, and where one is needed."""
    backend = rows.backend
    xp = backend.xp
    x_most, y_most = rows.fold(_largest, xp.maximum)
    most = xp.concat([x_most, y_most], axis=-1)
    faint = xp.any((most > 0) & (most < tiniest(rows.dtype) ** 0.2), axis=-1, keepdims=True)
    extreme = (faint | ~usable) & xp.all(xp.isfinite(most), axis=-1, keepdims=True)
    scales = backend.power_of_two(x_most), backend.power_of_two(y_most)
    return View(xp.zeros_like(x_most), xp.zeros_like(y_most), None, *scales), extreme


def _largest(block: Block) -> Arrays:
    xp = backend_of(block.y).xp
    return tuple(xp.max(xp.abs(values), axis=-2, keepdims=True) for values in block[:2])


@kernel
def next_view(last: Attempt, *, rotate: bool) -> View:
    """Measure from the means and subtract the fit so far; perhaps turn onto principal axes."""
    backend, found = last.backend, last.compressed
    x_scale, rotation = backend.safe_divisor(last.x_scale), None
    if rotate:  # a scale of 0 keeps a constant column out of the mix
        rotation, x_scale = svd(found.factor / x_scale)[2].mT, last.x_scale
    pilot, _ = _pilot(found.factor, found.targets, backend.wide)
    y_scale = backend.safe_divisor(last.y_scale)
    return View(found.x_mean[0], found.y_mean[0], pilot, x_scale, y_scale, rotation)


def _pilot(X: Array, y: Array, dtype: DType) -> tuple[Array, Cholesky]:
    """Rough coefficients, exact in `dtype` and tamed by a little ridge; and their factor."""
    backend = backend_of(X)
    scale = backend.safe_divisor(backend.column_norms(X))
    X = X / scale
    ridge = epsilon(dtype) * max(PILOT_RIDGE, 8 * X.shape[-1])
    gram = cholesky(backend.inner(X, X), backend.xp.full_like(scale, 1 + ridge))
    pilot = backend.cast(gram.solve(backend.inner(X, y)) / scale.mT, dtype)
    return backend.cast(finite_part(pilot), X.dtype), gram
