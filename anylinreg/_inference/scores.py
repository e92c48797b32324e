"""The score and the curvature of each row of a Huber or quantile fit."""

import math
from typing import NamedTuple

import numpy as np

from .._backends import Array, backend_of, kernel
from .._matrix.elementary import clamp
from .._matrix.rows import Arrays
from .._objective.scale import cumulative_weights
from .influence import Whitened
from .whitening import Whitening

_ON_THE_LINE = 0.01
"""Within this share of the window, a residual may be a 0 that the solver did not quite reach."""


class RobustScores(NamedTuple):
    """For residuals in their unit. The first three are (..., n, k), and the rest on the host."""

    score: Array
    curvature: Array
    error_bound: Array
    """How far the score may be from the one that balanced the fit."""
    size: np.ndarray
    """The root mean square of the scores."""
    width: np.ndarray
    """How far from the line a row has curvature."""


def huber_scores(rows: Whitened, whitening: Whitening, delta: np.ndarray) -> RobustScores:
    width, rounding = delta / whitening.unit, whitening.rounding / whitening.unit
    score, curvature, error_bound = _clamped(rows.residual, *_on_device(rows, width, rounding))
    return RobustScores(score, curvature, error_bound, rows.mean(score * score) ** 0.5, width)


@kernel
def _clamped(residual: Array, delta: Array, rounding: Array) -> Arrays:
    inside = backend_of(residual).cast(abs(residual) <= delta, residual.dtype)
    return clamp(residual, delta), inside, inside * rounding


def quantile_scores(rows: Whitened, whitening: Whitening, q: float) -> RobustScores:
    n = 1 / rows.mean(rows.own_share)  # uneven weights are worth fewer rows
    reach = np.minimum(_hall_sheather(q, n), 0.95 * min(q, 1 - q))
    free = whitening.df_resid / whitening.n  # the line passes through the other rows
    ends = free * (q - reach), 1 - free * (1 - q - reach)
    width = _between(rows.residual, rows.share, *_on_device(rows, *ends))
    rounding = _on_device(rows, whitening.rounding / whitening.unit)
    score, density, error_bound = _smoothed(rows.residual, rows.share, width, *rounding, q=q)
    size = np.full(width.shape, math.sqrt(q * (1 - q)))
    return RobustScores(score, density, error_bound, size, rows.backend.to_host(width))


def _hall_sheather(q: float, n: np.ndarray) -> np.ndarray:
    """The share of the rows, on each side of the quantile, that best serves a 95% interval."""
    from scipy.special import ndtri

    x = ndtri(q)
    density = math.exp(-x * x / 2) / math.sqrt(2 * math.pi)
    return (1.5 * (ndtri(0.975) * density) ** 2 / (2 * x * x + 1) / n) ** (1 / 3)


@kernel
def _between(values: Array, share: Array, low: Array, high: Array) -> Array:
    """The distance between two weighted quantiles of each column."""
    xp = backend_of(values).xp
    ranked, below = cumulative_weights(values, share)
    start, stop = (
        xp.min(
            xp.where(below >= level * below[..., -1:, :], ranked, xp.inf), axis=-2, keepdims=True
        )
        for level in (low, high)
    )
    return stop - start


@kernel
def _smoothed(residual: Array, share: Array, width: Array, rounding: Array, *, q: float) -> Arrays:
    """The scores, Powell's densities from Epanechnikov's kernel, and the rows on the line.

    The fit puts rows on its line however thin the density is, and they would make a rare category
    look precise. They get the mean density of the others.
    """
    backend = backend_of(residual)
    xp, width = backend.xp, backend.safe_divisor(width)
    on_line = backend.cast(abs(residual) <= _ON_THE_LINE * width + rounding, residual.dtype)
    off = 1 - on_line
    area = (4 / 3 - 2 * _ON_THE_LINE) * width  # of the kernel, less the part on the line
    density = off * (1 - clamp(residual / width, 1.0) ** 2) / area
    mean = backend.inner(share, density) / backend.safe_divisor(backend.inner(share, off))
    score = off * (q - backend.cast(residual < 0, residual.dtype))
    return score, xp.where(on_line > 0, mean, density), on_line


def _on_device(rows: Whitened, *values: np.ndarray) -> list[Array]:
    return [rows.backend.from_host(v, rows.backend.widest_float) for v in values]
