"""The gradient of the closed form, by the implicit function theorem.

The solution satisfies Σ s x r = l2 metric² coef and Σ s r = 0, with shares s = w / Σ w.
Differentiating those two conditions takes one more solve with the same matrix H.
"""

import math
from collections.abc import Callable
from dataclasses import field
from functools import partial

from ..._backends import STATIC, Array, Record, backend_of, kernel, surely, tree_map, updated
from ..._compress.compressed import Compressed
from ..._compress.factor import compress_strictly
from ..._compress.totals import Line
from ..._matrix.elementary import joined
from ..._matrix.precision import Pair
from ..._matrix.rows import Rows
from ..._model.anchor import Anchor
from ..._objective.penalty import Objective, Penalty
from ..._tolerances import COEF_ERROR, MAX_REFINEMENTS
from ..solution import Solution
from .inverse import Inverse, invert
from .ridge import Found, RidgeBasis, by_band


class KnownHessian(Record):
    """What a fit knows of H, for each problem."""

    ridge: RidgeBasis
    metric: Array
    rank: Array
    amplification: Array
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


def hessian_of(inverse: Inverse) -> KnownHessian:
    ridge = updated(inverse.ridge, basis=inverse.explicit_basis(), rotated=None)
    facts = inverse.rank, inverse.amplification, inverse.error
    return KnownHessian(ridge, inverse.penalty.metric, *facts)


def exact_gradient(
    args: tuple[Rows, Objective], solution: Solution, cotangent: Solution
) -> tuple[Rows, Objective]:
    """Pull the cotangents of `coef` and `intercept` back to X, y, the weights and the penalty."""
    (rows, objective), pull = args, (cotangent.coef, cotangent.intercept)
    centred = _centre(rows, solution.anchor, intercept=objective.intercept)
    solve = partial(_adjoint, centred, solution.anchor.x[0], pull, single=rows.single)
    if isinstance(solution.hessian, KnownHessian):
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
    if intercept and not (rows.single and backend.widest_float != backend.xp.float32):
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
    hessian: KnownHessian,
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

    def idle(zero: Array) -> Array:
        return _idle(rows, hessian, penalty, pull - _times(rows, penalty, seen), zero)

    return _Adjoint(
        seen, backend.when(hessian.rank < pull.shape[-2], idle, 0 * seen), hessian.metric
    )


def _times(rows: _Centred, penalty: Penalty, coef: Array) -> Array:
    """H coef."""
    return rows.curve(coef) if penalty.l2 is None else rows.curve(coef) + penalty.ridge(coef)


def _solve(hessian: KnownHessian, penalty: Penalty, sides: Array) -> Array:
    ridge = hessian.ridge
    return ridge.basis @ ridge.shrunk(ridge.basis.mT @ sides, penalty.l2)


def _refine(rows: _Centred, hessian: KnownHessian, penalty: Penalty, pull: Array, at: Pair) -> Pair:
    seen, error = at
    return seen + _solve(
        hessian, penalty, pull - _times(rows, penalty, seen)
    ), error * hessian.error


def _idle(
    rows: _Centred, hessian: KnownHessian, penalty: Penalty, rest: Array, zero: Array
) -> Array:
    """H⁻¹ of the `rest` of the pull, which only the penalty answers."""
    xp, idle = rows.backend.xp, zero + math.nan
    if penalty.l2 is not None:
        guess = rest / penalty.ridge(xp.ones_like(rest))
        if penalty.weights is not None:  # X sees all of a free column, so the step below finds it
            guess = xp.where(penalty.weights.mT > 0, guess, 0.0)
        seen = _solve(hessian, penalty, _times(rows, penalty, guess))
        idle = xp.where(penalty.l2 > 0, guess - seen, idle)
    return xp.where(hessian.rank < rest.shape[-2], idle, zero)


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

    by_penalty, by_variance = _by_penalty(penalty, centred, -whole * coef, adjoint.metric)
    objective = updated(objective, penalty=by_penalty)
    if by_variance is not None:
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
    return updated(rows, weights=by_weight, weight_unit=xp.zeros_like(rows.weight_unit)), objective


def _by_penalty(
    penalty: Penalty, rows: _Centred, by_ridge: Array, metric: Array
) -> tuple[Penalty, Array | None]:
    """From the derivatives by `l2 * metric²` to those by l2 and its weights; and, if the penalty
    moves with the data, by the variance of each column."""
    if penalty.l2 is None:
        return tree_map(rows.backend.xp.zeros_like, penalty), None
    xp, weights = rows.backend.xp, penalty.weights
    by_square = xp.sum(by_ridge * penalty.l2, axis=-1, keepdims=True)
    found = updated(penalty, l2=_summed_to(penalty.l2, by_ridge * metric.mT**2))
    if weights is not None:
        variance = (
            xp.sum(_shared_out(rows, rows.X**2), axis=-2, keepdims=True) if penalty.scaled else 1
        )
        found = updated(found, weights=_summed_to(weights, by_square.mT * variance))
        by_square = by_square * weights.mT
    return found, by_square if penalty.scaled else None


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
