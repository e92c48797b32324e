"""Choose how a pass will look at the rows: from a sample of them, or from the pass before."""

import math
from typing import NamedTuple

from .._backends import Array, Backend, DType, kernel
from .._matrix.precision import snap
from .._matrix.rows import Rows
from .._matrix.triangular import amplification_of
from .moments import Attempt, Goal, View, summation_noise

_TALL = 1 << 13
"""From this many rows on, a close look at a sample costs nothing."""


class Forecast(NamedTuple):
    """What a sample suggests, for each problem; None if the sample was too small to tell."""

    close_fit: Array | None = None
    """The leftover would be lost to cancellation unless the pilot fit is subtracted."""
    collinear: Array | None = None
    """Products should be in the widest float, and not in the given dtype."""


def shares_of(backend: Backend, weights: Array | None, like: Array) -> Array:
    """Weights that sum to 1, as a column."""
    if weights is None:
        return backend.full((*like.shape[:-1], 1), 1 / like.shape[-2], like.dtype)
    return weights / backend.safe_divisor(backend.xp.sum(weights, axis=-2, keepdims=True))


@kernel
def first_view(rows: Rows, *, dtype: DType, goal: Goal) -> tuple[View, Forecast]:
    """A view from evenly spaced rows, with shifts that are exact in `dtype`."""
    backend = rows.backend
    xp, (n, p, _) = backend.xp, rows.sizes
    # A trial fit of the sample must cost little. Narrow products have more to gain from one.
    narrow = dtype != backend.wide
    with_pilot = n >= max(2 * _TALL, (32 if narrow else 128) * p) and (
        narrow or goal.leftover < math.inf
    )
    X, y, weights = rows.sample(256 + 2 * p * with_pilot).whole()
    shares = shares_of(backend, weights, y)

    def centre(values: Array) -> tuple[Array, Array]:
        shift = backend.inner(shares, values)
        if n >= _TALL:
            shift = shift + backend.inner(shares, values - shift)  # exact for a constant column
            values = values - shift
            # A round shift keeps sums of dummies and counts exact, and 0 costs nothing.
            spread = backend.inner(shares, xp.abs(values))
            big = backend.power_of_two(1.5 * spread) * (1.5 / backend.eps(backend.wide))
            shift = xp.where(spread > 0, snap(shift, big), shift)
        return backend.cast(backend.cast(shift, dtype), backend.wide), values

    (x_shift, X), (y_shift, y) = centre(X), centre(y)
    if not with_pilot:
        return View(x_shift, y_shift), Forecast()
    X, y, m = X * xp.sqrt(shares), y * xp.sqrt(shares), y.shape[-2]
    pilot, amplification = _pilot(backend, X, y, dtype)
    noise = summation_noise(backend, dtype, 4096)
    # Chance correlations make a sample look worse than the whole, by a known amount.
    collinear = noise * (amplification * (1 - p / m) - p * p / m) > min(goal.factor, goal.narrow)
    wide_noise = summation_noise(backend, backend.wide, 4096)
    noise = xp.where(collinear, wide_noise, xp.full_like(amplification, noise))
    misfit = backend.column_norms(y - X @ pilot)
    close_fit = misfit < xp.sqrt(64 * noise / goal.leftover) * backend.column_norms(y)
    return View(x_shift, y_shift, pilot), Forecast(close_fit, collinear)


@kernel
def extreme_view(rows: Rows, last: Attempt) -> tuple[View, Array]:
    """A view that scales each column by its largest value, and where one is needed."""
    backend = rows.backend
    xp = backend.xp
    x_most, y_most = rows.fold(
        lambda block: tuple(xp.max(xp.abs(v), axis=-2, keepdims=True) for v in block[:2]),
        xp.maximum,
        backend.wide,
        rows.blocking(backend.wide),
    )
    most = xp.concat([x_most, y_most], axis=-1)
    faint = xp.any((most > 0) & (most < backend.tiny(rows.dtype) ** 0.2), axis=-1, keepdims=True)
    overflowed = ~last.compressed.usable
    extreme = (faint | overflowed) & xp.all(xp.isfinite(most), axis=-1, keepdims=True)
    scales = backend.power_of_two(x_most), backend.power_of_two(y_most)
    return View(xp.zeros_like(x_most), xp.zeros_like(y_most), None, *scales), extreme


@kernel
def next_view(last: Attempt, *, subtract_fit: bool, rotate: bool) -> View:
    """Measure from the means; perhaps subtract the fit so far, or turn onto principal axes."""
    backend, found = last.backend, last.compressed
    xp = backend.xp
    x_scale, rotation = backend.safe_divisor(last.x_scale), None
    if rotate:  # a scale of 0 keeps a constant column out of the mix
        scaled, x_scale = found.factor / x_scale, last.x_scale
        rotation = backend.svd(xp.where(xp.isfinite(scaled), scaled, 0.0))[2].mT
    pilot = _pilot(backend, found.factor, found.targets, backend.wide)[0] if subtract_fit else None
    y_scale = backend.safe_divisor(last.y_scale)
    return View(found.x_mean[0], found.y_mean[0], pilot, x_scale, y_scale, rotation)


def _pilot(backend: Backend, X: Array, y: Array, dtype: DType) -> tuple[Array, Array]:
    """Rough coefficients, exact in `dtype` and tamed by a little ridge; and how collinear X is."""
    xp, p = backend.xp, X.shape[-1]
    norms = backend.column_norms(X)
    scale = backend.safe_divisor(norms)
    X = X / scale
    ridge = backend.eps(dtype) * max(1024, 8 * p) + backend.cast(norms == 0, X.dtype)
    gram = backend.inner(X, X) + ridge * backend.eye(p, X.dtype)
    inverse = backend.invert_upper(backend.cholesky(gram))
    pilot = backend.cast(inverse @ (inverse.mT @ backend.inner(X, y)) / scale.mT, dtype)
    pilot = backend.cast(xp.where(xp.isfinite(pilot), pilot, 0.0), X.dtype)
    return pilot, amplification_of(backend, inverse)
