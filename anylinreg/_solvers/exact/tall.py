"""The closed form of more rows than columns.

The first attempt is the normal equations: one pass, one Cholesky factor and an estimate of the
error. Problems that it leaves in doubt are compressed with care, and solved from that factor.
"""

from functools import partial

from ..._backends import Array, Record, epsilon, kernel, maybe, surely, updated
from ..._compress.attempt import Attempt, Goal, factor_moments
from ..._compress.factor import first_pass, improved
from ..._compress.moments import Moments, inflation, summation_noise
from ..._compress.totals import column_noise, only_totals
from ..._matrix.elementary import count_true, root
from ..._matrix.factoring import Cholesky, cholesky
from ..._matrix.rows import Rows
from ..._model.penalty import Objective, Penalty
from ..._progress import log
from ..._tolerances import (
    FACTOR_ERROR,
    RIDGE_ERROR,
)
from ..solution import Solution
from .factored import closed_form_goal, fit_factor
from .inverse import Inverse
from .refine import Fit, System, conclude, judge, refine
from .ridge import RidgeBasis


class Trial(Record):
    """A fit by the normal equations."""

    doubtful: Array
    """(..., 1, 1): where refinement could not repair it."""
    fit: Fit
    attempt: Attempt | None
    """Without a ridge, the factor is that of the data, and a further pass can start from it."""


class Unfactored(Record):
    """The moments of a ridge fit. Only their sum with the penalty has been factored."""

    moments: Moments
    lightest: Array
    """The share of that penalty which is sure to outweigh their rounding."""


def solve_tall(rows: Rows, objective: Objective, keep: bool = False) -> Solution:
    """With `keep`, the `statistics` of a ridge are its moments, if more rows could join those."""
    backend, goal = rows.backend, closed_form_goal(rows, objective)
    first = goal if objective.penalty.l2 is None else goal._replace(factor=RIDGE_ERROR[rows.single])
    moments = first_pass(rows, first)
    trial = normal_equations(moments, objective, goal=first)
    if trial.attempt is None and moments.dtype != backend.wide and surely(trial.doubtful):
        moments = first_pass(rows, first, narrow=False)
        trial = normal_equations(moments, objective, goal=first)

    given = rows, trial.attempt or moments, objective
    fit = backend.apply_where(trial.doubtful, partial(_carefully, goal=goal), trial.fit, *given)
    solution, error = conclude(refine(fit, rows, goal.polish)), trial.fit[0].inverse.error
    if keep and trial.attempt is None and not maybe(trial.doubtful | (error > goal.factor)):
        return updated(solution, statistics=Unfactored(moments, error / FACTOR_ERROR[rows.single]))
    return solution


def _carefully(rows: Rows, first: Attempt | Moments, objective: Objective, goal: Goal) -> Fit:
    log.debug("careful factor")
    attempt = first if isinstance(first, Attempt) else factor_moments(first, goal=goal)[0]
    compressed = improved(rows, attempt, goal)
    system, estimate = fit_factor(compressed, objective, rows, goal.polish)
    return system if first is attempt else updated(system, totals=only_totals(compressed)), estimate


@kernel
def normal_equations(moments: Moments, objective: Objective, *, goal: Goal) -> Trial:
    """Solve `(covariance + ridge) @ coef = cross`, and judge the result."""
    backend, totals = moments.backend, moments.totals
    xp, variance, attempt = backend.xp, moments.x_variance, None
    if not objective.intercept:
        variance = variance + totals.x_mean[0] ** 2
    spread = xp.sqrt(variance)
    noise, constant = column_noise(totals, spread, objective.intercept)
    penalty = objective.penalty.resolved(spread, constant)
    if penalty.l2 is None:
        attempt, gram, amplification = factor_moments(moments, goal=goal)
        totals = attempt.compressed
        targets, leftover, error = totals.targets, totals.leftover, totals.error
        doubtful, y_size = attempt.recentre | attempt.rotate, attempt.y_scale
    else:
        gram, targets, y_size = _with_ridge(moments, variance, penalty, objective.intercept)
        leftover = root(y_size * y_size - backend.column_dots(targets, targets))
        amplification = gram.amplification()
        error = summation_noise(moments.dtype, moments.length) * amplification
        error = error * inflation(moments, moments.y_variance)
        doubtful = ~(error <= goal.factor) & totals.usable

    basis, absent = gram.inverse * gram.shrink.mT, gram.scale == 0
    doubtful = doubtful | moments.out_of_range | (backend.square_sum(basis * noise.mT) >= 1)
    error = error + epsilon(backend.wide) * xp.sqrt(amplification)
    rank = count_true(~absent, axis=-1)
    inverse = Inverse(RidgeBasis(basis, targets), penalty, rank, absent, amplification, error)
    system = System(gram.scale, y_size, totals, inverse, objective.intercept)
    return Trial(doubtful, (system, judge(system, basis @ targets, leftover, goal.polish)), attempt)


def _with_ridge(
    moments: Moments, variance: Array, penalty: Penalty, intercept: bool
) -> tuple[Cholesky, Array, Array]:
    """The factor of the penalised covariance, the targets in its basis, and the size of y."""
    backend, (x_mean, _), (y_mean, _) = (
        moments.backend,
        moments.totals.x_mean,
        moments.totals.y_mean,
    )
    covariance, cross, y_square = moments.covariance, moments.cross, moments.y_variance
    if not intercept:
        covariance = covariance + backend.inner(x_mean, x_mean)
        cross, y_square = cross + x_mean.mT * y_mean, y_square + y_mean * y_mean
    gram = cholesky(covariance, variance + penalty.ridge(backend.xp.ones_like(variance.mT)).mT)
    return gram, gram.whiten(cross), root(y_square)
