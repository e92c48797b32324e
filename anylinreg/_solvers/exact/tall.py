"""The closed form of more rows than columns.

The first attempt is the normal equations: one pass, one Cholesky factor and an estimate of the
error. Problems that it leaves in doubt are compressed with care, and solved from that factor.
"""

from functools import partial

from ..._backends import Array, Record, epsilon, kernel, maybe, surely, updated
from ..._compress.attempt import Goal, factor_moments, read_factor
from ..._compress.factor import by_reflections, first_pass, improved, out_of_range
from ..._compress.moments import Moments, inflation, summation_noise
from ..._compress.totals import column_noise, only_totals
from ..._compress.wide import keep_rows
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


class Unfactored(Record):
    """The moments of a ridge fit. Only their sum with the penalty has been factored."""

    moments: Moments
    lightest: Array
    """The share of that penalty which is sure to outweigh their rounding."""


def solve_tall(
    rows: Rows, objective: Objective, *, resumable: bool = False, watched: bool = False
) -> Solution:
    """If `resumable`, the `statistics` of a ridge are its moments, if more rows could join those.

    If it is `watched` by autodiff, the solution keeps what its gradient needs.
    """
    goal, ridge = closed_form_goal(rows, objective), objective.penalty.l2 is not None
    first = goal._replace(factor=RIDGE_ERROR[rows.single]) if ridge else goal
    moments = first_pass(rows, first)
    trial, solution, unsure = _first_attempt(moments, objective, goal=first)
    fit, sure = trial.fit, not maybe(unsure)
    if not sure:
        if ridge and moments.dtype != rows.backend.wide and surely(trial.doubtful):
            moments = first_pass(rows, first, narrow=False)
            trial = _first_attempt(moments, objective, goal=first)[0]
        fit, sure = _repaired(rows, moments, trial, objective, goal)
        solution = conclude(fit)
    inverse = fit[0].inverse
    if resumable and ridge and sure and not maybe(inverse.error > goal.factor):
        lightest = inverse.error / FACTOR_ERROR[rows.single]
        solution = updated(solution, statistics=Unfactored(moments, lightest))
    if watched:
        return updated(
            solution, hessian=(inverse.ridge.basis, inverse.error, inverse.penalty.metric)
        )
    return solution


@kernel
def _first_attempt(
    moments: Moments, objective: Objective, *, goal: Goal
) -> tuple[Trial, Solution, Array]:
    """The trial, its solution, and where that may need more work."""
    trial = normal_equations(moments, objective, goal)
    return trial, conclude(trial.fit), trial.doubtful | moments.out_of_range | trial.fit[1].rough


def _repaired(
    rows: Rows, moments: Moments, trial: Trial, objective: Objective, goal: Goal
) -> tuple[Fit, bool]:
    """The fit, factored anew and refined where need be; and whether the first factor served."""
    moments = updated(
        moments, out_of_range=out_of_range(rows, moments.out_of_range, moments.totals)
    )
    doubtful, careful = trial.doubtful | moments.out_of_range, partial(_carefully, goal=goal)
    fit = rows.backend.apply_where(doubtful, careful, trial.fit, rows, moments, objective)
    return refine(fit, rows, goal.polish), fit is trial.fit


def _carefully(rows: Rows, moments: Moments, objective: Objective, goal: Goal) -> Fit:
    log.debug("careful factor")
    if by_reflections(rows):
        compressed = keep_rows(rows)
    else:
        compressed = improved(rows, factor_moments(moments, goal=goal), goal)
    system, estimate = fit_factor(compressed, objective, rows, goal.polish)
    if objective.penalty.l2 is not None:
        system = updated(system, totals=only_totals(compressed))
    return system, estimate


def normal_equations(moments: Moments, objective: Objective, goal: Goal) -> Trial:
    """Solve `(covariance + ridge) @ coef = cross`, and judge the result."""
    backend, totals = moments.backend, moments.totals
    xp, variance = backend.xp, moments.x_variance
    if not objective.intercept:
        variance = variance + totals.x_mean[0] ** 2
    spread = xp.sqrt(variance)
    noise, constant = column_noise(totals, spread, objective.intercept)
    penalty = objective.penalty.resolved(spread, constant)

    if penalty.l2 is None:
        gram = cholesky(moments.covariance, variance)
        variances = gram.variances()
        found = read_factor(moments, gram, gram.amplification(variances), goal, spread)
        totals, y_size, amplification, failed, off_centre = found
        targets, leftover, error = totals.targets, totals.leftover, totals.error
        doubtful = failed | off_centre
    else:
        gram, targets, y_size = _with_ridge(moments, variance, penalty, objective.intercept)
        leftover = root(y_size * y_size - backend.column_dots(targets, targets))
        variances, spread = gram.variances(), xp.sqrt(gram.diagonal)
        amplification = gram.amplification(variances)
        error = summation_noise(moments.dtype, moments.length) * amplification
        error = error * inflation(moments, moments.y_variance)
        doubtful = ~(error <= goal.factor)
    # If the inverse has a norm below 1 in units of noise, every singular value is above 1.
    doubtful = doubtful | (xp.sum(variances * noise * noise, axis=-1, keepdims=True) >= 1)

    error, absent = error + epsilon(backend.wide) * xp.sqrt(amplification), spread == 0
    rank, basis = count_true(~absent, axis=-1), RidgeBasis(gram.inverse, targets)
    inverse = Inverse(basis, penalty, rank, absent, amplification, error)
    system = System(spread, y_size, totals, inverse, objective.intercept)
    estimate = judge(system, gram.inverse @ targets, leftover, goal.polish)
    return Trial(doubtful & totals.usable, (system, estimate))


def _with_ridge(
    moments: Moments, variance: Array, penalty: Penalty, intercept: bool
) -> tuple[Cholesky, Array, Array]:
    """The factor of the penalised covariance, the targets in its basis, and the size of y."""
    backend, totals = moments.backend, moments.totals
    covariance, cross, y_square = moments.covariance, moments.cross, moments.y_variance
    if not intercept:
        x_mean, y_mean = totals.x_mean[0], totals.y_mean[0]
        covariance = covariance + backend.inner(x_mean, x_mean)
        cross, y_square = cross + x_mean.mT * y_mean, y_square + y_mean * y_mean
    gram = cholesky(covariance, variance + penalty.ridge(backend.xp.ones_like(variance.mT)).mT)
    return gram, gram.inverse.mT @ cross, backend.xp.sqrt(y_square)
