"""The gradient of the closed form, by the implicit function theorem.

The solution satisfies Σ s x r = l2 metric² coef and Σ s r = 0, with shares s = w / Σ w.
Differentiating those two conditions takes one more solve with the same matrix H.
"""

import math
from collections.abc import Callable
from dataclasses import field
from functools import partial

from ..._backends import STATIC, Array, Record, backend_of, kernel, surely, updated
from ..._compress.compressed import Compressed
from ..._compress.factor import compress_strictly
from ..._compress.totals import Line
from ..._matrix.elementary import joined
from ..._matrix.precision import Pair
from ..._matrix.rows import Rows
from ..._model.anchor import Anchor
from ..._model.penalty import Objective, Penalty
from ..._tolerances import COEF_ERROR, MAX_REFINEMENTS
from ..solution import Solution
from .inverse import Inverse, invert
from .ridge import Found, RidgeBasis, by_band


class Factor(Record):
    """What a fit knows of H, for each problem."""

    ridge: RidgeBasis
    metric: Array
    rank: Array
    error: Array


class _Centred(Record):
    """The rows from their means. Those of zero weight keep their values: raising such a weight
    would move the fit."""

    X: Array
    y: Array
    shares: Array
    total: Array
    """The sum of the weights, in their unit."""
    deletes: bool = field(metadata=STATIC)

    def curve(self, coef: Array) -> Array:
        """The covariance times `coef`."""
        X = self.backend.clear_rows(self.X, self.shares == 0) if self.deletes else self.X
        return X.mT @ (self.shares * (X @ coef))


class _Adjoint(Record):
    """H⁻¹ of the cotangent, in two parts."""

    seen: Array
    """The part that X sees."""
    idle: Array
    """The part in its null space. NaN where there is no gradient."""
    metric: Array


def hessian_of(inverse: Inverse) -> Factor:
    ridge = updated(inverse.ridge, basis=inverse.explicit_basis(), rotated=None)
    return Factor(ridge, inverse.penalty.metric, inverse.rank, inverse.error)


def exact_gradient(
    args: tuple[Rows, Objective], solution: Solution, cotangent: Solution
) -> tuple[Rows, Objective]:
    """Pull the cotangents of `coef` and `intercept` back to X, y, the weights and the penalty."""
    (rows, objective), pull = args, (cotangent.coef, cotangent.intercept)
    centred = _centre(rows, solution.anchor, intercept=objective.intercept)
    solve = partial(_adjoint, centred, solution.anchor.x[0], pull, single=rows.single)
    if isinstance(solution.hessian, Factor):
        adjoint = solve(objective, solution.hessian)
    else:
        (adjoint,), () = by_band(partial(_factor_anew, solve, compress_strictly(rows)), objective)
    if surely(rows.backend.xp.isnan(adjoint.idle)):
        raise ValueError(
            "This fit has no gradient: X is rank-deficient, so its coefficients can jump when X "
            "changes. Remove the redundant columns, or pass l2."
        )
    return _pull_back(rows, objective, centred, solution.coef, pull[1], adjoint)


def _factor_anew(solve: Callable[..., _Adjoint], compressed: Compressed, band: Objective) -> Found:
    inverse = invert(compressed, band, COEF_ERROR[compressed.single])[1]
    return (solve(band, hessian_of(inverse)),), ()


@kernel
def _centre(rows: Rows, means: Anchor, *, intercept: bool) -> _Centred:
    backend, everything = rows.backend, updated(rows, drop_missing=False, has_zero_weights=False)
    X, y, _ = block = everything.load((means.x[0], means.y[0]) if intercept else (None, None))
    if intercept and not (rows.single and backend.wide != backend.xp.float32):
        X, y = X - means.x[1], y - means.y[1]
    weights = (rows.load() if rows.drop_missing else block).weights_or_ones()
    total = backend.xp.sum(weights, axis=-2, keepdims=True)
    return _Centred(X, y, weights / total, total, rows.deletes)


@kernel
def _adjoint(
    rows: _Centred,
    x_mean: Array,
    cotangent: Line,
    objective: Objective,
    hessian: Factor,
    *,
    single: bool,
) -> _Adjoint:
    backend, pull = rows.backend, cotangent[0]
    if objective.intercept:  # intercept = mean(y) - mean(X) @ coef
        pull = pull - x_mean.mT * cotangent[1]
    penalty = updated(objective.penalty, metric=hessian.metric)
    # The fit's factor may be one that needed refinement. Each step leaves its error of the rest.
    step = partial(_refine, rows, hessian, penalty, pull)
    start = _solve(hessian, penalty, pull), hessian.error
    seen, _ = backend.loop(lambda at: at[1] > COEF_ERROR[single], step, start, MAX_REFINEMENTS)
    deficient, idle = hessian.rank < pull.shape[-2], partial(_idle, rows, hessian, penalty, pull)
    return _Adjoint(seen, backend.when(deficient, idle, 0 * seen), hessian.metric)


def _solve(hessian: Factor, penalty: Penalty, sides: Array) -> Array:
    ridge = hessian.ridge
    return ridge.basis @ ridge.shrunk(ridge.basis.mT @ sides, penalty.l2)


def _refine(rows: _Centred, hessian: Factor, penalty: Penalty, pull: Array, at: Pair) -> Pair:
    seen, error = at
    rest = pull - rows.curve(seen) - (0.0 if penalty.l2 is None else penalty.ridge(seen))
    return seen + _solve(hessian, penalty, rest), error * hessian.error


def _idle(rows: _Centred, hessian: Factor, penalty: Penalty, pull: Array, zero: Array) -> Array:
    xp, idle = rows.backend.xp, zero + math.nan
    if penalty.l2 is not None:
        scaled = pull / hessian.metric.mT**2
        seen = _solve(hessian, penalty, rows.curve(scaled) + penalty.l2 * pull)
        idle = xp.where(penalty.l2 > 0, (scaled - seen) / penalty.l2, idle)
    return xp.where(hessian.rank < pull.shape[-2], idle, zero)


@kernel
def _pull_back(
    rows: Rows,
    objective: Objective,
    centred: _Centred,
    coef: Array,
    by_intercept: Array,
    adjoint: _Adjoint,
) -> tuple[Rows, Objective]:
    backend, penalty, whole = rows.backend, objective.penalty, adjoint.seen + adjoint.idle
    xp, X, shares = backend.xp, centred.X, centred.shares
    residual = centred.y - X @ coef
    influence = X @ adjoint.seen + 0 * adjoint.idle[..., :1, :]
    if rows.has_zero_weights:  # only a deleted row can reach into the null space
        influence = influence + xp.where(shares == 0, X @ adjoint.idle, 0.0)
    if objective.intercept:
        influence = influence + by_intercept
    left = _shared_out(centred, joined([residual, influence], -1))
    by_X, by_y = left @ joined([whole, -coef], -1).mT, left[..., coef.shape[-1] :]

    by_variance = None
    if penalty.l2 is not None:
        by_ridge = -whole * coef  # with respect to l2 * metric²
        objective = objective.with_penalty(
            l2=_summed_to(penalty.l2, by_ridge * adjoint.metric.mT**2)
        )
        if penalty.scaled:  # metric² = Σ s x², so the penalty moves with the data
            by_variance = xp.sum(by_ridge * penalty.l2, axis=-1, keepdims=True)
            by_X = by_X + _shared_out(centred, 2 * X * by_variance.mT)
    pairs = (rows.X, by_X), (rows.y, by_y)
    by_X, by_y = (updated(old, values=backend.cast(new, old.dtype)) for old, new in pairs)
    rows = updated(rows, X=by_X, y=by_y)
    if rows.weights is None:
        return rows, objective

    by_share = xp.sum(influence * residual, axis=-1, keepdims=True)
    by_share = by_share if by_variance is None else by_share + (X * X) @ by_variance
    mean = xp.sum(_shared_out(centred, by_share), axis=-2, keepdims=True)
    by_weight = (by_share - mean) / centred.total / rows.weight_unit
    by_weight = xp.where((shares == 0) & ~xp.isfinite(by_weight), 0.0, by_weight)
    by_weight = backend.cast(by_weight, rows.weights.dtype)
    return updated(rows, weights=by_weight, weight_unit=0 * rows.weight_unit), objective


def _shared_out(rows: _Centred, values: Array) -> Array:
    """Each row's values times its share. A deleted row may hold NaN."""
    return rows.shares * (
        rows.backend.clear_rows(values, rows.shares == 0) if rows.deletes else values
    )


def _summed_to(like: Array, values: Array) -> Array:
    """Over the axes along which `like` was broadcast."""
    xp, shape = backend_of(values).xp, (1,) * (values.ndim - like.ndim) + tuple(like.shape)
    axes = tuple(axis for axis, size in enumerate(shape) if size == 1)
    return xp.reshape(xp.sum(values, axis=axes, keepdims=True), like.shape)
