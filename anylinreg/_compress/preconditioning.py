"""Choose how a pass will look at the rows: from a sample of them, or from the pass before."""

import math

from .._backends import Array, DType, backend_of, epsilon, kernel, read, tiniest
from .._matrix.elementary import finite_part
from .._matrix.factoring import Cholesky, cholesky
from .._matrix.operator import largest
from .._matrix.precision import snap
from .._matrix.rows import Arrays, Rows
from .._tolerances import COMPRESS_ERROR, NARROW_COLUMNS, NARROW_WORK, PILOT_RIDGE, SAMPLE_ROWS
from .attempt import Attempt, Goal
from .moments import Moments, View, summation_noise, take_moments

FEW_SAMPLE_ROWS = 16
"""Enough for one within a spread, in a large batch of short problems."""
UNSHIFTED_VALUES = 1 << 18
"""From so many values on, it pays to ask whether X can do without the copy that shifts it."""
TALL_ROWS = 1 << 13
"""From this many rows on, a close look at the sample costs nothing."""

_TYPICAL_ROWS = 4096
"""In one product of a pass."""
_NARROW_ROWS, _TRIAL_ROWS = 16, 32
"""Rows for each column. With fewer than the first, factoring takes as long as float64 products do.
From the second on, the factor of a sample tells cheaply whether float32 products will do."""


def first_pass(rows: Rows, goal: Goal, *, narrow: bool = True) -> Moments:
    """The moments of tall rows, measured from a shift near their means. Products may be `narrow`:
    in the dtype of the data."""
    backend, (n, p, _) = rows.backend, rows.sizes
    work = rows.values * p
    if backend.on_host:
        work = n * p * p * (p >= NARROW_COLUMNS and n >= _NARROW_ROWS * p)
    dtype = (
        backend.product_dtype(rows.dtype)
        if narrow and work >= NARROW_WORK
        else backend.widest_float
    )
    trial = dtype != backend.widest_float and not rows.X.is_sparse
    trial = trial and (backend.on_host or goal.leftover < math.inf)  # a second pass is cheap there
    trial = trial and n >= max(2 * TALL_ROWS, _TRIAL_ROWS * p)
    if backend.on_host and not trial and min(goal.factor, goal.narrow) <= COMPRESS_ERROR.float32:
        dtype = backend.widest_float  # untried, real columns seldom reach this with narrow products
    forecast = trial or rows.values >= UNSHIFTED_VALUES
    view, flags = _look(rows, dtype=dtype, goal=goal if trial else None, forecast=forecast)
    known = None if flags is None else read(flags)
    centred, collinear = (False, False) if known is None else known
    return take_moments(
        rows, view, dtype=backend.widest_float if collinear else dtype, shifted=not centred
    )


@kernel
def _look(rows: Rows, *, dtype: DType, goal: Goal | None, forecast: bool) -> tuple[View, Array]:
    """At evenly spaced rows, for shifts that are exact in `dtype`.

    The `forecast` is two flags: X is so near zero that it needs no shift; and it is too collinear
    for products in `dtype` to reach the `goal`.
    """
    backend, (n, p, _) = rows.backend, rows.sizes
    xp, careful = backend.xp, n >= TALL_ROWS
    few = forecast and not careful and rows.weights is None and bool(rows.batch)
    count = FEW_SAMPLE_ROWS if few else SAMPLE_ROWS + 2 * p * (goal is not None)
    X, y, weights = rows.sample(count, None if careful or rows.weights is not None else dtype)
    Z = xp.concat([X, y], axis=-1)
    if weights is None:
        shares = backend.full((Z.shape[-2], 1), 1 / Z.shape[-2], Z.dtype)
    else:
        shares = weights / backend.safe_divisor(xp.sum(weights, axis=-2, keepdims=True))
    shift, mean, Z = _rounded_shift(Z, shares) if careful else _plain_shift(Z, shares)
    shift = backend.cast(backend.cast(shift, dtype), backend.widest_float)
    x_shift, y_shift = rows.X.shiftable(shift[..., :p]), shift[..., p:]
    if not forecast:
        return View(x_shift, y_shift), None

    if careful:
        centred = xp.all(x_shift == 0)
    else:  # by chance, a few rows are now and then far off. Such problems can take a second pass.
        centred = _mostly_centred(X, mean[..., :p], shares)
        x_shift = xp.where(centred, 0.0, x_shift)
    if goal is None:
        return View(x_shift, y_shift), xp.stack([centred, xp.zeros_like(centred)])
    Z = Z * xp.sqrt(shares)
    gram = cholesky(_tamed_gram(Z[..., :p], dtype))
    flags = xp.stack([centred, _is_collinear(gram, Z.shape[-2], dtype, goal)])
    if goal.leftover == math.inf:
        return View(x_shift, y_shift), flags
    # Narrow sums of y itself would lose the residual variance of a close fit.
    pilot = finite_part(gram.solve(backend.inner(Z[..., :p], Z[..., p:])))
    pilot = backend.cast(backend.cast(pilot, dtype), backend.widest_float)
    level = mean[..., p:] + (x_shift - mean[..., :p]) @ pilot
    return View(
        x_shift, backend.cast(backend.cast(level, dtype), backend.widest_float), pilot
    ), flags


def _plain_shift(values: Array, shares: Array) -> Arrays:
    """The shift, the mean and the values. A constant column must come out as exactly 0."""
    backend, first = backend_of(values), values[..., :1, :]
    xp, mean = backend.xp, backend.inner(shares, values)
    near = xp.abs(mean - first) <= values.shape[-2] * epsilon(values.dtype) * xp.abs(first)
    return xp.where(near, first, mean), mean, values


def _rounded_shift(values: Array, shares: Array) -> Arrays:
    """The shift, the mean and the values from the mean.

    A round shift keeps sums of dummies and counts exact, and 0 costs nothing.
    """
    backend = backend_of(values)
    xp, mean = backend.xp, backend.inner(shares, values)
    mean = mean + backend.inner(shares, values - mean)  # exact for a constant column
    values = values - mean
    spread = backend.inner(shares, xp.abs(values))
    big = backend.power_of_two(1.5 * spread) * (1.5 / epsilon(backend.widest_float))
    return xp.where(spread > 0, snap(mean, big), mean), mean, values


def _mostly_centred(X: Array, mean: Array, shares: Array) -> Array:
    """Whether, in nine problems of ten, each column has a mean below half its spread."""
    backend = backend_of(X)
    xp, stride = backend.xp, max(1, mean.shape[0] // SAMPLE_ROWS)
    some = (slice(None, None, stride), ...)
    X, mean, shares = X[some], mean[some], shares[some] if shares.ndim > 2 else shares
    near = backend.cast(4 * mean * mean <= backend.inner(shares, X * X), X.dtype)
    return xp.min(xp.mean(xp.reshape(near, (-1, X.shape[-1])), axis=0)) >= 0.9


def _is_collinear(sample: Cholesky, m: int, dtype: DType, goal: Goal) -> Array:
    """Chance correlations make a sample of m rows look worse than the whole, by a known amount."""
    p = sample.diagonal.shape[-1]
    amplification = sample.amplification() * (1 - p / m) - p * p / m
    error = summation_noise(dtype, _TYPICAL_ROWS) * amplification
    return sample.backend.xp.any(error > min(goal.factor, goal.narrow))


@kernel
def extreme_view(rows: Rows, usable: Array) -> tuple[View, Array]:
    """A view that scales each column by its largest value, and where one is needed."""
    backend = rows.backend
    xp = backend.xp
    x_most, y_most = rows.for_products().fold(
        lambda block: tuple(map(largest, block[:2])), xp.maximum
    )
    most = xp.concat([x_most, y_most], axis=-1)
    faint = xp.any((most > 0) & (most < tiniest(rows.dtype) ** 0.2), axis=-1, keepdims=True)
    extreme = (faint | ~usable) & xp.all(xp.isfinite(most), axis=-1, keepdims=True)
    scales = backend.power_of_two(x_most), backend.power_of_two(y_most)
    return View(xp.zeros_like(x_most), xp.zeros_like(y_most), None, *scales), extreme


@kernel
def next_view(last: Attempt) -> View:
    """Measure from the means, and subtract the fit so far."""
    backend, found = last.backend, last.compressed
    unit = backend.safe_divisor(backend.column_norms(found.factor))  # so that squares stay in range
    X = found.factor / unit
    pilot = backend.linear_solve(
        _tamed_gram(X, backend.widest_float), backend.inner(X, found.targets)
    )
    pilot = finite_part(pilot / unit.mT)
    # A column that showed no spread may have had it hidden by a poor shift.
    x_scale = backend.xp.where(last.x_scale > 0, last.x_scale, backend.xp.abs(found.x_mean[0]))
    scales = map(backend.safe_divisor, (x_scale, last.y_scale))
    return View(found.x_mean[0], found.y_mean[0], pilot, *scales)


def _tamed_gram(X: Array, dtype: DType) -> Array:
    """With a little ridge, which keeps it regular."""
    backend = backend_of(X)
    gram, ridge = backend.inner(X, X), epsilon(dtype) * max(PILOT_RIDGE, 8 * X.shape[-1])
    diagonal = backend.xp.maximum(backend.diagonal(gram) * (1 + ridge), tiniest(X.dtype) ** 0.5)
    return backend.with_diagonal(gram, diagonal)
