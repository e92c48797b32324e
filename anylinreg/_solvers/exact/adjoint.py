"""The gradient of the closed form, by the implicit function theorem.

The solution satisfies Σ s x r = l2 metric² coef and Σ s r = 0, with shares s = w / Σ w.
Differentiating those two conditions takes one more solve with the same matrix H.
"""

from functools import partial

from ..._backends import Array, Record, kernel, surely, updated
from ..._compress.compressed import Compressed
from ..._compress.factor import compress_strictly
from ..._compress.totals import Line, Totals
from ..._matrix.rows import Rows
from ..._model.penalty import Objective
from ..._tolerances import COEF_ERROR
from ..small import SmallProblem
from ..solution import Solution
from .inverse import Inverse, invert
from .ridge import Found, by_band


class _Adjoint(Record):
    """H⁻¹ of the cotangent, in two parts."""

    seen: Array
    """The part that X sees."""
    idle: Array
    """The part in its null space. NaN where there is no gradient."""


def exact_gradient(
    args: tuple[Rows, Objective], solution: Solution, cotangent: Solution
) -> tuple[Rows, Objective]:
    """Pull the cotangents of `coef` and `intercept` back to X, y, the weights and l2."""
    (rows, objective), pull = args, (cotangent.coef, cotangent.intercept)
    compressed = compress_strictly(rows)
    (adjoint, metric), () = by_band(partial(_solve_band, compressed, pull), objective)
    if surely(rows.backend.xp.isnan(adjoint.idle)):
        raise ValueError(
            "This fit has no gradient: X is rank-deficient, so its coefficients can jump when X "
            "changes. Remove the redundant columns, or pass l2."
        )
    return _pull_back(rows, objective, compressed, solution.coef, pull[1], adjoint, metric)


def _solve_band(compressed: Compressed, cotangent: Line, objective: Objective) -> Found:
    problem, inverse = invert(compressed, objective, COEF_ERROR[compressed.single])
    adjoint = _adjoint(compressed, problem, inverse, cotangent, intercept=objective.intercept)
    return (adjoint, problem.metric.mT), ()


@kernel
def _adjoint(
    totals: Totals, problem: SmallProblem, inverse: Inverse, cotangent: Line, *, intercept: bool
) -> _Adjoint:
    xp, pull, l2 = totals.backend.xp, cotangent[0], problem.penalty.l2
    if intercept:  # intercept = mean(y) - mean(X) @ coef
        pull = pull - totals.x_mean[0].mT * cotangent[1]
    idle = xp.full_like(pull, xp.nan)
    if l2 is not None:
        scaled = pull / problem.metric.mT**2
        seen = inverse.apply(problem.X.mT @ (problem.X @ scaled) + l2 * pull)
        idle = xp.where(l2 > 0, (scaled - seen) / l2, idle)
    return _Adjoint(inverse.apply(pull), xp.where(inverse.rank < pull.shape[-2], idle, 0.0))


@kernel
def _pull_back(
    rows: Rows,
    objective: Objective,
    totals: Totals,
    coef: Array,
    by_intercept: Array,
    adjoint: _Adjoint,
    metric: Array,
) -> tuple[Rows, Objective]:
    backend, penalty, whole = rows.backend, objective.penalty, adjoint.seen + adjoint.idle
    xp, weights = backend.xp, rows.load().weights_or_ones()
    # Rows of zero weight keep their values: raising such a weight would move the fit.
    everything = updated(rows, drop_missing=False, has_zero_weights=False)
    if objective.intercept:
        X, y, _ = everything.load((totals.x_mean[0], totals.y_mean[0]))
        X, y = X - totals.x_mean[1], y - totals.y_mean[1]
    else:
        X, y, _ = everything.load()

    residual = y - X @ coef
    influence = X @ adjoint.seen + 0 * adjoint.idle[..., :1, :]
    if rows.weights is not None:  # only a deleted row can reach into the null space
        influence = influence + xp.where(weights == 0, X @ adjoint.idle, 0.0)
    if objective.intercept:
        influence = influence + by_intercept
    by_X = residual @ whole.mT - influence @ coef.mT
    by_share = xp.sum(influence * residual, axis=-1, keepdims=True)
    if penalty.l2 is not None:
        by_ridge = -whole * coef  # with respect to l2 * metric²
        by_l2 = xp.reshape(by_ridge * metric**2, (-1, penalty.l2.shape[-1]))
        objective = objective.with_penalty(l2=xp.sum(by_l2, axis=0, keepdims=True))
        if penalty.scaled:  # metric² = Σ s x², so the penalty moves with the data
            by_variance = xp.sum(by_ridge * penalty.l2, axis=-1, keepdims=True)
            by_X, by_share = by_X + 2 * X * by_variance.mT, by_share + (X * X) @ by_variance
    return _weighted(rows, weights, by_X, influence, by_share), objective


def _weighted(rows: Rows, weights: Array, by_X: Array, by_y: Array, by_share: Array) -> Rows:
    """From derivatives for each unit of a row's share, to those by its values and its weight."""
    backend = rows.backend
    xp, total = backend.xp, backend.xp.sum(weights, axis=-2, keepdims=True)
    X, y, shared = (
        xp.where(weights == 0, 0.0, v) * (weights / total) for v in (by_X, by_y, by_share)
    )
    X, y = (
        updated(old, values=backend.cast(new, old.dtype)) for old, new in ((rows.X, X), (rows.y, y))
    )
    if rows.weights is None:
        return updated(rows, X=X, y=y)
    by_weight = (by_share - xp.sum(shared, axis=-2, keepdims=True)) / total / rows.weight_unit
    by_weight = xp.where((weights == 0) & ~xp.isfinite(by_weight), 0.0, by_weight)
    by_weight, by_unit = (
        backend.cast(by_weight, rows.weights.dtype),
        xp.zeros_like(rows.weight_unit),
    )
    return updated(rows, X=X, y=y, weights=by_weight, weight_unit=by_unit)
