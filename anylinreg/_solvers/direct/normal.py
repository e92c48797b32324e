"""The normal equations, `(covariance + ridge) @ coef = cross`, and how far they can be trusted.

With the Cholesky factor `covariance + ridge = RᵀR`, the solution is `R⁻¹ (R⁻ᵀ cross)`. A
`RidgeBasis` holds those two terms, as its `basis` and `rotated`. The rest of this file estimates
rounding errors. Nothing here branches on a value, so a GPU need not wait, and JAX has little to
compile.
"""

from ..._backends import Array, epsilon, kernel, updated
from ..._compress.attempt import Goal, read_factor
from ..._compress.moments import Moments, inflation
from ..._compress.totals import column_noise
from ..._matrix.elementary import count_true, root
from ..._matrix.factoring import cholesky
from ..._objective.penalty import Objective, Penalty
from .inverse import Inverse
from .ridge import RidgeBasis, ridge_of_gram
from .system import System


@kernel
def factor_normal_equations(
    moments: Moments, objective: Objective, *, goal: Goal
) -> tuple[System, Array, Array]:
    """The system; where its factor misses the goal; and where it is in any doubt at all."""
    backend, totals = moments.backend, moments.totals
    xp, about_origin = backend.xp, moments if objective.intercept else about_zero(moments)
    spread = xp.sqrt(about_origin.x_variance)
    noise, constant = column_noise(totals, spread, objective.intercept)
    penalty, lost = objective.penalty.resolved(spread, constant), None

    if penalty.l2 is None:
        gram = cholesky(moments.covariance, moments.x_variance)
        variances, amplification = gram.variances, gram.amplification()
        found = read_factor(moments, gram, amplification, goal, spread)
        totals, y_size, lost = found.compressed, found.y_scale, found.cancelled
        ridge, failed = RidgeBasis(gram.inverse, totals.targets), found.failed | found.off_centre
        residual, error = totals.leftover, totals.error
    else:
        one = penalty.l2.shape[-1] == 1 and penalty.l2.ndim <= spread.ndim  # and not a path
        factor_ridge = _one_ridge if one else _several_ridges
        ridge, spread, variances, amplification = factor_ridge(about_origin, penalty)
        # A column of zeros holds no rounding for the penalty to outweigh.
        noise = xp.where((about_origin.x_variance == 0) & (totals.x_mean[0] == 0), 0.0, noise)
        residual = y_size = xp.sqrt(about_origin.y_variance)
        error = moments.error(amplification, inflation(moments, moments.y_variance))
        if ridge.error is None:
            residual = root(
                about_origin.y_variance - backend.column_dots(ridge.rotated, ridge.rotated)
            )
        else:
            error = error + ridge.error
        failed = ~(error <= goal.factor)
    # If the inverse has a norm below 1 in units of noise, every singular value is above 1.
    rank_in_doubt = xp.sum(variances * noise * noise, axis=-1, keepdims=True) >= 1.0

    error, absent = error + epsilon(backend.widest_float) * xp.sqrt(amplification), spread == 0.0
    rank, dead = (
        count_true(~absent, axis=-1),
        None if ridge.stiffness is None else about_origin.x_variance == 0,
    )
    inverse = Inverse(ridge, penalty, rank, absent, amplification, error, dead=dead)
    flags = xp.zeros_like(failed) if lost is None else lost, rank_in_doubt
    system = System(
        spread, y_size, residual, totals, inverse, *flags, objective.intercept, goal.polish
    )
    failed = failed & totals.usable
    return system, failed, failed | rank_in_doubt | moments.out_of_range


def about_zero(moments: Moments) -> Moments:
    x, y = moments.totals.x_mean[0], moments.totals.y_mean[0]
    return updated(
        moments,
        covariance=moments.covariance + moments.backend.inner(x, x),
        cross=moments.cross + x.mT * y,
        x_variance=moments.x_variance + x * x,
        y_variance=moments.y_variance + y * y,
    )


_Factored = tuple[RidgeBasis, Array, Array, Array]
"""The basis; the roots of the diagonal of H, and the diagonal of its inverse; the amplification."""


def _one_ridge(moments: Moments, penalty: Penalty) -> _Factored:
    gram = cholesky(moments.covariance, moments.x_variance + penalty.ridge_diagonal())
    ridge = RidgeBasis(gram.inverse, gram.inverse.mT @ moments.cross)
    return ridge, gram.diagonal**0.5, gram.variances, gram.amplification()


def _several_ridges(moments: Moments, penalty: Penalty) -> _Factored:
    backend, metric = moments.backend, penalty.metric
    xp, least = backend.xp, penalty.least_l2(metric.ndim)
    gram = backend.with_diagonal(moments.covariance / metric, moments.x_variance / metric)
    ridge = ridge_of_gram(gram / metric.mT, moments.cross / metric.mT, least)
    rows, diagonal = ridge.basis.mT / metric, moments.x_variance + least * metric * metric
    variances = backend.column_dots(rows, rows)
    # The first column of the basis is the longest.
    by_length = (
        xp.max(diagonal / metric**2, axis=-1, keepdims=True) * ridge.stiffness[..., :1, :] ** 2
    )
    amplification = xp.minimum(xp.sum(variances * diagonal, axis=-1, keepdims=True), by_length)
    return updated(ridge, basis=rows.mT), xp.sqrt(diagonal), variances, amplification
