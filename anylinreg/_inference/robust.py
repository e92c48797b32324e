"""Errors of Huber and quantile fits.

Such a fit solves Σ w ψ(r) z = 0, where the score ψ is the derivative of its loss. The covariance is
a sandwich: Σ w² ψ² z zᵀ between two inverses of Σ w ψ'(r) z zᵀ. The pinball loss has no curvature
ψ', and the density of each row's residual at 0 takes its place.
"""

import dataclasses
import math
import operator
from typing import NamedTuple

import numpy as np

from .._backends import NUMPY, Array, backend_of, kernel, tree_map, updated
from .._compress.factor import compress_strictly
from .._errors import warn
from .._inputs.nonfinite import raise_bad_values
from .._inputs.problem import Problem
from .._matrix.elementary import clamp
from .._matrix.precision import two_sum
from .._model.anchor import from_anchor
from .._model.losses import Quantile
from .._model.model import Evidence, LinearModel
from .._model.scale import typical_size, weighted_median
from .._tolerances import ITERATION_ERROR
from .clusters import Clusters
from .errors import Errors
from .influence import Whitened, block_rows, whiten_rows
from .same_rows import count_fault, mean_fault, require_none
from .sandwich import clustered, for_each_target, gram, heteroskedastic, moved_by
from .whitening import Whitening

_ON_THE_LINE = 0.01
"""Within this share of the window, a residual may be a 0 that the solver did not quite reach."""
_IMBALANCE = 1e-3
"""How far from 0 a solver may leave the mean of the scores, in units of their size."""


class RobustWhitening(Whitening):
    """That of X and the fitted values. The figures of least squares mean nothing here."""

    def __init__(self, evidence: Evidence, intercept: bool, counts: bool) -> None:
        super().__init__(evidence, intercept, None, counts)
        self.sigma = self.sigma * np.nan

    def fit_statistics(self) -> tuple[np.ndarray, ...]:
        return (self.sigma,) * 5


class _Scores(NamedTuple):
    """Each is (..., n, k), for residuals in their unit."""

    score: Array
    curvature: Array
    doubt: Array
    """How far the score may be from the one that balanced the fit."""


def robust_errors(
    model: LinearModel, problem: Problem, clusters: Clusters, counts: bool
) -> tuple[Whitening, Errors]:
    """The geometry and the errors of a Huber or quantile fit, from its rows."""
    whitening = RobustWhitening(_evidence(model, problem), model._fit_intercept, counts)
    _require_same_columns(model, whitening)
    rows, _ = whiten_rows(problem.rows, whitening, model._line[0])
    loss, rounding = model._loss, whitening.rounding / whitening.unit
    if isinstance(loss, Quantile):
        kind, method = "kernel sandwich", f"Quantile regression at {loss.q:g}"
        scores, width, inflation = _quantile_scores(rows, whitening, loss.q, rounding)
    else:
        kind, method = "sandwich", "Huber regression"
        width, inflation = _delta(model) / whitening.unit, np.zeros(1)
        scores = _huber_scores(rows.residual, *_on_device(rows, width, rounding))
    size = _mean(rows, scores.score * scores.score) ** 0.5
    tied = (width * whitening.unit <= _resolution(problem, rows, whitening)) & ~whitening.exact
    _require_balance(rows, scores, np.where(tied | whitening.exact, np.inf, size))

    if isinstance(loss, Quantile):  # the variance of its scores is known
        size = np.full_like(size, math.sqrt(loss.q * (1 - loss.q)))
    scored = rows.with_scores(scores.score / _on_device(rows, NUMPY.safe_divisor(size))[0])
    errors = Errors(kind, None, whitening.identified, whitening.df, method=method)
    if clusters.labels:
        errors = clustered(errors._replace(kind="cluster"), scored, whitening, clusters, None)
        meat = errors.filling
    elif isinstance(loss, Quantile):
        ones = rows.backend.xp.ones_like(rows.residual)
        meat = heteroskedastic(dataclasses.replace(rows, residual=ones), whitening, "HC0")[0]
    else:
        meat = heteroskedastic(scored, whitening, "HC1")[0]

    curvature = _mean(rows, scores.curvature)
    bread, flat = _bread(rows, scores.curvature, curvature, whitening)
    slope = np.maximum(curvature - inflation, curvature / 2)
    # The filling is in this unit, which no outlier can inflate.
    whitening.residual = np.where(tied, np.nan, whitening.unit * size / slope)
    usable = ~(tied | whitening.exact).mT[..., None]
    unknown = moved_by((flat * usable).sum(axis=-3), whitening) & (whitening.df_resid > 0)
    _warn_of_gaps(tied & (whitening.df_resid > 0), unknown & errors.known)
    return whitening, errors._replace(filling=bread @ meat @ bread, known=errors.known & ~unknown)


def _evidence(model: LinearModel, problem: Problem) -> Evidence:
    """The factor of X with the fitted values for y, and the size of the residuals."""
    backend = problem.rows.backend
    data = compress_strictly(problem.rows).to(np)
    if not data.usable.all():
        raise_bad_values(*problem)
    if data.factor.shape[-2] + (not model._fit_intercept) < data.factor.shape[-1]:
        raise ValueError(
            "This model has no standard errors: it has more columns than rows. Use fewer columns."
        )
    point = from_anchor(model._line, model._anchor, backend.wide)
    x, y, offset = (0.0 if v is None else backend.to_host(v).astype(np.float64) for v in point)
    coef = backend.to_host(model._line[0]).astype(np.float64)
    level = two_sum(y + 0 * offset, offset + ((data.x_mean[0] - x) + data.x_mean[1]) @ coef)
    bias = (data.y_mean[0] - level[0]) + (data.y_mean[1] - level[1])
    misfit = np.concatenate([data.targets - data.factor @ coef, data.leftover, bias], axis=-2)
    coef, level = tree_map(np.nan_to_num, (coef, level))  # of a problem with no rows
    fitted = updated(data, targets=data.factor @ coef, y_mean=level, leftover=0 * data.leftover)
    return Evidence(fitted, NUMPY.column_norms(misfit))


def _require_same_columns(model: LinearModel, whitening: Whitening) -> None:
    to_host = backend_of(model.coef).to_host
    faults = count_fault(whitening.n_rows, to_host(model.n_rows)[..., None, None])
    if model._anchor is not None and model.history is None:  # it is at the means of X
        gap = to_host(model._anchor.x[0]) - whitening.compressed.x_mean[0]
        faults |= mean_fault(gap, whitening)
    require_none(faults)


def _require_balance(rows: Whitened, scores: _Scores, size: np.ndarray) -> None:
    """On the rows of the fit, the scores sum to 0 along every direction."""
    backend = rows.backend

    def sums(z: Array, score: Array, doubt: Array) -> Array:
        z = z[..., :, :]
        return backend.xp.stack([backend.inner(z, score), backend.inner(abs(z), doubt)])

    blocks = rows.z, rows.share * scores.score, rows.share * scores.doubt
    total, doubt = backend.to_host(
        backend.fold_rows(sums, operator.add, blocks, block_rows(rows.z))
    )
    require_none({"its line is not their best fit": abs(total) > doubt + _IMBALANCE * size})


def _delta(model: LinearModel) -> np.ndarray:
    delta = vars(model._loss)["delta"]
    if isinstance(delta, float):
        return np.array(delta)
    return model._layout.canonical_per_target(backend_of(delta).to_host(delta))


@kernel
def _huber_scores(residual: Array, delta: Array, rounding: Array) -> _Scores:
    backend = backend_of(residual)
    inside = backend.cast(abs(residual) <= delta, residual.dtype)
    return _Scores(clamp(residual, delta), inside, inside * rounding)


def _quantile_scores(
    rows: Whitened, whitening: Whitening, q: float, rounding: np.ndarray
) -> tuple[_Scores, np.ndarray, np.ndarray]:
    """Also the width of the kernel, and how much the rows on the line add to the mean density."""
    n = 1 / _mean(rows, rows.own_share)  # uneven weights are worth fewer rows
    reach = np.minimum(_hall_sheather(q, n), 0.95 * min(q, 1 - q))
    # The line passes through a row for each parameter, however thin the density is. Those rows
    # count neither towards the width nor towards the mean density.
    free = whitening.df_resid / whitening.n
    ends = free * (q - reach), 1 - free * (1 - q - reach)
    width = _between(rows.residual, rows.share, *_on_device(rows, *ends))
    scores = _kernel_scores(rows.residual, width, *_on_device(rows, rounding), q=q)
    width = rows.backend.to_host(width)
    return scores, width, 0.75 / width * (1 - free)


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
    order = xp.argsort(values, axis=-2, stable=False)
    ranked = xp.take_along_axis(values, order, axis=-2)
    shares = xp.take_along_axis(xp.broadcast_to(share, values.shape), order, axis=-2)
    below = xp.cumulative_sum(shares, axis=-2)
    start, stop = (
        xp.min(
            xp.where(below >= level * below[..., -1:, :], ranked, xp.inf), axis=-2, keepdims=True
        )
        for level in (low, high)
    )
    return stop - start


@kernel
def _kernel_scores(residual: Array, width: Array, rounding: Array, *, q: float) -> _Scores:
    """Powell's estimate of the densities, with Epanechnikov's kernel."""
    backend = backend_of(residual)
    xp, width = backend.xp, backend.safe_divisor(width)
    on_line = abs(residual) <= _ON_THE_LINE * width + rounding
    score = xp.where(on_line, 0.0, q - backend.cast(residual < 0, residual.dtype))
    density = 0.75 * (1 - clamp(residual / width, 1.0) ** 2) / width
    return _Scores(score, density, backend.cast(on_line, residual.dtype))


def _resolution(problem: Problem, rows: Whitened, whitening: Whitening) -> np.ndarray:
    """The size of the residuals that a solver may leave in rows which lie exactly on its line."""
    given, backend = problem.rows, rows.backend
    y = backend.clear_rows(given.y.load(None, backend.wide), rows.share == 0)
    weights = rows.share if given.weights is not None or given.deletes else None
    spread = backend.to_host(typical_size(y - weighted_median(y, weights), weights))
    return 100 * ITERATION_ERROR[given.single] * spread + 4 * whitening.rounding


def _bread(
    rows: Whitened, curvature: Array, mean: np.ndarray, whitening: Whitening
) -> tuple[np.ndarray, np.ndarray]:
    """The inverse of the curvature over its mean, and the projection on where there is none."""
    roots = rows.backend.xp.sqrt(rows.share * curvature)
    matrix = for_each_target(rows, roots, lambda root: gram(rows.z, root)) / mean.mT[..., None]
    values, vectors = np.linalg.eigh(NUMPY.finite_part(matrix))
    flat = (values < 1e3 * whitening.compressed.eps)[..., None, :]
    inverse = vectors / np.where(flat, np.inf, values[..., None, :]) @ vectors.mT
    return inverse, (vectors * flat) @ vectors.mT


def _warn_of_gaps(tied: np.ndarray, unknown: np.ndarray) -> None:
    if tied.any():
        subject = (
            "The errors" if tied.size == 1 else f"The errors of {tied.sum()} of {tied.size} fits"
        )
        warn(
            f"{subject} are NaN: so many rows lie exactly on the line that the residuals have no "
            "density there, as when y takes few values or rows are few. Bootstrap the fit.",
            RuntimeWarning,
        )
    if unknown.any():
        warn(
            "Some parameters rest only on rows that are far from the line, so their errors are "
            "NaN. Merge such rows' category with another.",
            RuntimeWarning,
        )


def _mean(rows: Whitened, values: Array) -> np.ndarray:
    return rows.backend.to_host(rows.backend.inner(rows.share, values)).astype(np.float64)


def _on_device(rows: Whitened, *values: np.ndarray) -> list[Array]:
    return [rows.backend.from_host(v, rows.backend.wide) for v in values]
