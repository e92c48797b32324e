"""The gradient of the closed form, by the implicit function theorem.

The solution satisfies Σ s x r = l2 metric² coef and Σ s r = 0, with shares s = w / Σ w.
Differentiating those two conditions takes one more solve with the same matrix H.
"""

from ..._backends import Array, kernel, updated
from ..._compress.compressed import Compressed
from ..._compress.factor import compress_strictly
from ..._matrix.rows import Rows
from ..._model.penalty import Options
from ..small import SmallProblem
from ..solution import Solution
from .inverse import Inverse, invert
from .refine import tolerance
from .ridge import Found, by_band


def exact_gradient(
    args: tuple[Rows, Options], solution: Solution, cotangent: Solution
) -> tuple[Rows, Options]:
    """Pull the cotangents of `coef` and `intercept` back to X, y, the weights and l2."""
    rows, options = args
    backend = rows.backend
    compressed = compress_strictly(rows)

    def solve(options: Options) -> Found:
        problem, inverse = invert(compressed, options, tolerance(compressed.single))
        return _adjoint(compressed, problem, inverse, options, cotangent), (problem.spread,)

    (adjoint, idle), (spread,) = by_band(solve, options, backend)
    if backend.surely(backend.xp.isnan(idle)):
        raise ValueError(
            "This fit has no gradient: X is rank-deficient, so its coefficients can jump when X "
            "changes. Remove the redundant columns, or pass l2."
        )
    return _pull_back(rows, options, compressed, solution, cotangent, adjoint, idle, spread)


@kernel
def _adjoint(
    compressed: Compressed,
    problem: SmallProblem,
    inverse: Inverse,
    options: Options,
    cotangent: Solution,
) -> tuple[Array, Array]:
    """H⁻¹ of the cotangent, in two parts: the one that X sees, and the one in its null space."""
    xp = compressed.backend.xp
    pull = cotangent.coef
    if options.intercept:  # intercept = mean(y) - mean(X) @ coef
        pull = pull - compressed.x_mean[0].mT * cotangent.intercept
    idle = xp.full_like(pull, xp.nan)
    if options.l2 is not None:
        scaled = pull / inverse.metric.mT**2
        seen = inverse.apply(problem.X.mT @ (problem.X @ scaled) + options.l2 * pull, options.l2)
        idle = xp.where(options.l2 > 0, (scaled - seen) / options.l2, idle)
    return inverse.apply(pull, options.l2), xp.where(inverse.rank < pull.shape[-2], idle, 0.0)


@kernel
def _pull_back(
    rows: Rows,
    options: Options,
    compressed: Compressed,
    solution: Solution,
    cotangent: Solution,
    adjoint: Array,
    idle: Array,
    spread: Array,
) -> tuple[Rows, Options]:
    backend = rows.backend
    xp, coef = backend.xp, solution.coef
    (x_mean, x_low), (y_mean, y_low) = compressed.x_mean, compressed.y_mean
    origins = (x_mean, y_mean) if options.intercept else (None, None)
    weights = rows.whole().weights_or_ones()
    # Rows of zero weight keep their values: raising such a weight would move the fit.
    X, y, _ = updated(rows, drop_missing=False, has_zero_weights=False).whole(origins)
    if options.intercept:
        X, y = X - x_low, y - y_low
    total = xp.sum(weights, axis=-2, keepdims=True)

    def weighted(values: Array) -> Array:
        return xp.where(weights == 0, 0.0, values) * (weights / total)

    residual = y - X @ coef
    # Only a deleted row can reach into the null space. `idle` is NaN where there is no gradient.
    influence = X @ adjoint + 0 * idle[..., :1, :]
    if rows.weights is not None:
        influence = influence + xp.where(weights == 0, X @ idle, 0.0)
    if options.intercept:
        influence = influence + cotangent.intercept
    by_X = residual @ (adjoint + idle).mT - influence @ coef.mT
    by_share = xp.sum(influence * residual, axis=-1, keepdims=True)
    by_l2 = None
    if options.l2 is not None:
        by_penalty = -(adjoint + idle) * coef  # with respect to l2 * metric²
        by_l2 = xp.sum(by_penalty * spread.mT**2 if options.scale_penalty else by_penalty, axis=-2)
        by_l2 = xp.sum(xp.reshape(by_l2, (-1, options.l2.shape[-1])), axis=0, keepdims=True)
        if options.scale_penalty:  # metric² = Σ s x², so the penalty moves with the data
            by_variance = xp.sum(by_penalty * options.l2, axis=-1, keepdims=True)
            by_X, by_share = by_X + 2 * X * by_variance.mT, by_share + (X * X) @ by_variance

    def like(values: Array, original: Array) -> Array:
        return backend.cast(values, original.dtype)

    found = updated(rows, X=like(weighted(by_X), rows.X), y=like(weighted(influence), rows.y))
    if rows.weights is not None:
        mean = xp.sum(weighted(by_share), axis=-2, keepdims=True)
        by_weight = (by_share - mean) / total / rows.weight_unit
        by_weight = xp.where((weights == 0) & ~xp.isfinite(by_weight), 0.0, by_weight)
        by_unit = xp.zeros_like(rows.weight_unit)
        found = updated(found, weights=like(by_weight, rows.weights), weight_unit=by_unit)
    return found, updated(options, l2=by_l2)
