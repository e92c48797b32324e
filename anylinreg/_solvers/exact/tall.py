"""The closed form of more rows than columns.

The first attempt is the normal equations: one pass, one Cholesky factor and an estimate of the
error. Problems that it leaves in doubt are compressed with care, and solved from that factor.
"""

from functools import partial

from ..._backends import Array, Record, kernel, maybe, surely, updated
from ..._compress.attempt import Goal, factor_moments
from ..._compress.compressed import Compressed
from ..._compress.factor import by_reflections, first_pass, improved, out_of_range
from ..._compress.moments import Moments
from ..._compress.totals import only_totals
from ..._compress.wide import keep_rows
from ..._matrix.rows import Rows
from ..._model.penalty import Objective
from ..._progress import log
from ..._tolerances import (
    FACTOR_ERROR,
    RIDGE_ERROR,
)
from ..solution import Solution
from .adjoint import hessian_of
from .factored import closed_form_goal, fit_factor, solve_factored
from .normal import Trial, normal_equations
from .refine import Fit, conclude, refine


class Unfactored(Record):
    """The moments of a ridge fit. Only their sum with the penalty has been factored."""

    moments: Moments
    lightest: Array
    """The share of that penalty which is sure to outweigh their rounding."""


def solve_tall(
    rows: Rows,
    objective: Objective,
    moments: Moments | None = None,
    *,
    resumable: bool = False,
    watched: bool = False,
) -> Solution:
    """The rows are read once less if their `moments` are known.

    If `resumable`, the `statistics` of a ridge are its moments, if more rows could join those. If
    it is `watched` by autodiff, the solution keeps what its gradient needs.
    """
    backend, goal, l2 = rows.backend, closed_form_goal(rows, objective), objective.penalty.l2
    first = goal if l2 is None else goal._replace(factor=RIDGE_ERROR[rows.single])
    moments = moments or first_pass(rows, first)
    hopeful = not (backend.on_host or backend.is_traced(moments.cross))  # and spare a GPU some work
    attempt = partial(_first_attempt, objective=objective, goal=first)
    trial, solution, unsure = attempt(
        moments, goal=first._replace(sharpen=False) if hopeful else first
    )
    fit, sure = trial.fit, not maybe(unsure)
    if not sure:
        trial = attempt(moments)[0] if hopeful else trial
        if l2 is not None and moments.dtype != backend.wide and surely(trial.doubtful):
            moments = first_pass(rows, first, narrow=False)
            trial = attempt(moments)[0]
        moments, doubtful = _confirmed(rows, moments, trial.doubtful)
        if l2 is not None and l2.shape[-1] > 1 and maybe(doubtful):  # they may need several factors
            solution = solve_factored(_compress(rows, moments, goal), objective, rows, goal.polish)
            return updated(solution, statistics=only_totals(solution.statistics))
        careful = partial(_carefully, goal=goal)
        fit = backend.apply_where(doubtful, careful, trial.fit, rows, moments, objective)
        sure, fit = fit is trial.fit, refine(fit, rows, goal.polish)
        solution = conclude(*fit)

    inverse, one_ridge = fit[0].inverse, l2 is not None and l2.shape[-1] == 1
    if resumable and one_ridge and sure and not maybe(inverse.error > goal.factor):
        lightest = inverse.error / FACTOR_ERROR[rows.single]
        solution = updated(solution, statistics=Unfactored(moments, lightest))
    return (
        updated(solution, hessian=hessian_of(inverse))
        if watched and (one_ridge or l2 is None)
        else solution
    )


@kernel
def _first_attempt(
    moments: Moments, objective: Objective, *, goal: Goal
) -> tuple[Trial, Solution, Array]:
    """The trial, its solution, and where that may need more work."""
    trial = normal_equations(moments, objective, goal)
    return trial, conclude(*trial.fit), trial.doubtful | moments.out_of_range | trial.fit[1].rough


def _confirmed(rows: Rows, moments: Moments, doubtful: Array) -> tuple[Moments, Array]:
    """With the doubt about their range settled; and where they must be factored anew."""
    extreme = out_of_range(rows, moments.out_of_range, moments.totals)
    return updated(moments, out_of_range=extreme), doubtful | extreme


def _compress(rows: Rows, moments: Moments, goal: Goal) -> Compressed:
    log.debug("careful factor")
    if by_reflections(rows):
        return keep_rows(rows)
    return improved(rows, factor_moments(moments, goal=goal), goal)


def _carefully(rows: Rows, moments: Moments, objective: Objective, goal: Goal) -> Fit:
    compressed = _compress(rows, moments, goal)
    system, estimate = fit_factor(compressed, objective, rows, goal.polish)
    if objective.penalty.l2 is not None:
        system = updated(system, totals=only_totals(compressed))
    return system, estimate
