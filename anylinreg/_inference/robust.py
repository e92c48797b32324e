"""Errors of Huber and quantile fits.

Such a fit solves Σ w ψ(r) z = 0, where the score ψ is the derivative of its loss. The covariance is
a sandwich: Σ w² ψ² z zᵀ between two inverses of Σ w ψ'(r) z zᵀ. The pinball loss has no curvature
ψ', and the density of each row's residual at 0 takes its place.
"""

import operator

import numpy as np

from .._backends import NUMPY, Array, backend_of, surely, tree_map, updated
from .._compress.factor import compress_strictly
from .._errors import warn
from .._inputs.nonfinite import raise_bad_values
from .._inputs.problem import Problem
from .._matrix.precision import two_sum
from .._model.anchor import from_anchor
from .._model.model import InferenceStatistics, LinearModel
from .._objective.losses import Quantile
from .._objective.scale import typical_size, weighted_median
from .._tolerances import ITERATION_ERROR
from .clusters import Clusters
from .errors import Errors
from .influence import Whitened, block_rows, pinned_rows, whiten_rows
from .same_rows import count_fault, mean_fault, require_none
from .sandwich import clustered, for_each_target, gram, heteroskedastic, moved_by, resting_on
from .scores import RobustScores, huber_scores, quantile_scores
from .whitening import FitStatistics, Whitening

_IMBALANCE = 1e-3
"""How far from 0 a solver may leave the mean of the scores, in units of their size."""


class RobustWhitening(Whitening):
    """That of X and the fitted values. The figures of least squares mean nothing here."""

    def __init__(self, statistics: InferenceStatistics, intercept: bool, counts: bool) -> None:
        super().__init__(statistics, intercept, None, counts)
        self.sigma = self.sigma * np.nan
        self.fit_statistics = FitStatistics(*[self.sigma] * 5)


def robust_errors(
    model: LinearModel, problem: Problem, clusters: Clusters, counts: bool
) -> tuple[Whitening, Errors]:
    """The geometry and the errors of a Huber or quantile fit, from its rows."""
    whitening = RobustWhitening(_statistics(model, problem), model._fit_intercept, counts)
    _require_same_columns(model, whitening)
    rows, _ = whiten_rows(problem.rows, whitening, model._line[0])
    loss, errors = model._loss, Errors("sandwich", None, whitening.identified, whitening.df)
    if isinstance(loss, Quantile):
        scores = quantile_scores(rows, whitening, loss.q)
        errors = errors._replace(
            kind="kernel sandwich", method=f"Quantile regression at {loss.q:g}"
        )
    else:
        scores = huber_scores(rows, whitening, _delta(model))
        errors = errors._replace(method="Huber regression")
    slope = rows.mean(scores.curvature)
    tied = (scores.width * whitening.unit <= _resolution(problem, rows, whitening)) | (slope == 0)
    judged = ~(tied | whitening.exact) & (whitening.df_resid > 0)
    _require_balance(rows, scores, judged, model.history is not None)

    errors = _with_meat(errors, rows, scores, whitening, clusters, isinstance(loss, Quantile))
    bread, flat = _bread(rows, scores.curvature, slope, whitening)
    unknown = moved_by((flat * judged.mT[..., None]).sum(axis=-3), whitening)
    if not isinstance(loss, Quantile) and surely(pinned := pinned_rows(rows, whitening)):
        unknown |= resting_on(pinned, rows, whitening) & judged.any(axis=-1, keepdims=True)
    _warn_of_gaps(tied & ~whitening.exact & (whitening.df_resid > 0), unknown & errors.known)
    # The meat is in this unit, which no outlier can inflate.
    whitening.residual = np.where(judged, whitening.unit * scores.size / slope, np.nan)
    assert errors.meat is not None
    meat = bread @ errors.meat @ bread
    return whitening, errors._replace(meat=meat, known=errors.known & ~unknown)


def _with_meat(
    errors: Errors,
    rows: Whitened,
    scores: RobustScores,
    whitening: Whitening,
    clusters: Clusters,
    quantile: bool,
) -> Errors:
    """The meat is the covariance of the scores, in units of their size."""
    backend = rows.backend
    if quantile and not clusters.labels:  # every row's score has the same, known variance
        alike = updated(rows, residual=backend.xp.ones_like(rows.residual))
        return errors._replace(meat=heteroskedastic(alike, whitening, "HC0")[0])
    size = backend.from_host(NUMPY.safe_divisor(scores.size), backend.widest_float)
    scored = rows.with_scores(scores.score / size)
    if clusters.labels:
        return clustered(errors._replace(kind="cluster"), scored, whitening, clusters, None)
    return errors._replace(meat=heteroskedastic(scored, whitening, "HC1")[0])


def _statistics(model: LinearModel, problem: Problem) -> InferenceStatistics:
    """The factor of X with the fitted values for y, and the size of the residuals."""
    backend = problem.rows.backend
    data = compress_strictly(problem.rows).to(np)
    if not data.usable.all():
        raise_bad_values(*problem)
    if data.factor.shape[-2] + (not model._fit_intercept) < data.factor.shape[-1]:
        raise ValueError(
            "This model has no standard errors: it has more columns than rows. Use fewer columns."
        )
    point = from_anchor(model._line, model._anchor, backend.widest_float)
    x, y, offset = (0.0 if v is None else backend.to_host(v).astype(np.float64) for v in point)
    coef = backend.to_host(model._line[0]).astype(np.float64)
    level = two_sum(y + 0 * offset, offset + ((data.x_mean[0] - x) + data.x_mean[1]) @ coef)
    bias = (data.y_mean[0] - level[0]) + (data.y_mean[1] - level[1])
    misfit = np.concatenate([data.targets - data.factor @ coef, data.leftover, bias], axis=-2)
    coef, level = tree_map(np.nan_to_num, (coef, level))  # of a problem with no rows
    fitted = updated(data, targets=data.factor @ coef, y_mean=level, leftover=0 * data.leftover)
    return InferenceStatistics(fitted, NUMPY.column_norms(misfit))


def _require_same_columns(model: LinearModel, whitening: Whitening) -> None:
    to_host = backend_of(model.coef).to_host
    faults = count_fault(whitening.n_rows, to_host(model.n_rows)[..., None, None])
    if model._anchor is not None and model.history is None:  # it is at the means of X
        gap = to_host(model._anchor.x[0]) - whitening.compressed.x_mean[0]
        faults |= mean_fault(gap, whitening)
    require_none(faults)


def _require_balance(
    rows: Whitened, scores: RobustScores, judged: np.ndarray, descended: bool
) -> None:
    """On the rows of the fit, the scores sum to 0 along every direction."""
    backend = rows.backend

    def sums(z: Array, score: Array, error_bound: Array) -> Array:
        z = z[..., :, :]
        return backend.xp.stack([backend.inner(z, score), backend.inner(abs(z), error_bound)])

    blocks = rows.z, rows.share * scores.score, rows.share * scores.error_bound
    total, error_bound = backend.to_host(
        backend.fold_rows(sums, operator.add, blocks, block_rows(rows.z))
    )
    fault = "its line is not their best fit" + " (or its descent needs a smaller tol)" * descended
    require_none({fault: (abs(total) > error_bound + _IMBALANCE * scores.size) & judged})


def _delta(model: LinearModel) -> np.ndarray:
    delta = vars(model._loss)["delta"]
    if isinstance(delta, float):
        return np.array(delta)
    return model._layout.canonical_per_target(backend_of(delta).to_host(delta))


def _resolution(problem: Problem, rows: Whitened, whitening: Whitening) -> np.ndarray:
    """The size of the residuals that a solver may leave in rows which lie exactly on its line."""
    given, backend = problem.rows, rows.backend
    y = backend.clear_rows(given.y.load(None, backend.widest_float), rows.share == 0)
    weights = rows.share if given.weights is not None or given.deletes else None
    spread = backend.to_host(typical_size(y - weighted_median(y, weights), weights))
    return 100 * ITERATION_ERROR[given.single] * spread + 4 * whitening.rounding


def _bread(
    rows: Whitened, curvature: Array, mean: np.ndarray, whitening: Whitening
) -> tuple[np.ndarray, np.ndarray]:
    """The inverse of the curvature over its mean, and the projection on where there is none."""
    roots = rows.backend.xp.sqrt(rows.share * curvature)
    matrix = for_each_target(rows, roots, lambda root: gram(rows.z, root)) / mean.mT[..., None]
    values, vectors = NUMPY.eigh(NUMPY.finite_part(matrix))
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
            "Some parameters rest on a single row, or only on rows far from the line, so their "
            "errors are NaN. Merge such rows' category with another.",
            RuntimeWarning,
        )
