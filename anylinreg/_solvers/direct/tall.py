"""The closed form of more rows than columns.

The first attempt is the normal equations: one pass, one Cholesky factor and an estimate of the
error. Problems that it leaves in doubt are compressed with care, and solved from that factor.
"""

import math
from contextlib import nullcontext
from functools import partial
from typing import Any

from ..._backends import Array, Record, backend_of, kernel, leaves, maybe, surely, tree_map, updated
from ..._compress.attempt import Goal, factor_moments
from ..._compress.compressed import Compressed
from ..._compress.factor import by_qr, improved, out_of_range
from ..._compress.moments import Moments
from ..._compress.preconditioning import first_pass
from ..._compress.totals import only_totals
from ..._matrix.elementary import either
from ..._matrix.rows import Rows
from ..._model.penalty import Objective
from ..._progress import log
from ..._tolerances import (
    FACTOR_ERROR,
    NARROW_WORK,
    RIDGE_ERROR,
)
from ..solution import Solution
from .adjoint import hessian_of
from .factored import closed_form_goal, fit_factor, solve_factored
from .normal import Trial, normal_equations
from .refine import Estimate, Fit, System, conclude, refine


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
    attempt = partial(normal_equations, goal=first)
    hasty = not (backend.on_host or backend.is_traced(rows.y.values) or moments)
    if hasty:
        moments, trial = _hasty_attempt(rows, objective, first, watched or resumable)
    else:
        moments = moments or first_pass(rows, first)
        # A ridge on so many columns is refined sooner than the bound on its error is sharpened.
        blunt = l2 is not None and first.narrow == math.inf and not (resumable or backend.compiles)
        trial = (
            attempt(moments, objective, goal=first._replace(sharpen=False))
            if blunt
            else attempt(moments, objective)
        )
        trial = attempt(moments, objective) if blunt and surely(trial.doubtful) else trial
    fit, solution, sure = trial.fit, trial.solution, not maybe(trial.unsure)
    if not sure:
        if hasty:
            moments = _widened(moments)
            trial = attempt(moments, objective)
        if l2 is not None and moments.dtype != backend.wide and surely(trial.doubtful):
            moments = first_pass(rows, first, narrow=False)
            trial = attempt(moments, objective)
        moments, doubtful = _confirmed(rows, moments, trial.doubtful)
        if l2 is not None and l2.shape[-1] > 1 and maybe(doubtful):  # they may need several factors
            solution = solve_factored(_compress(rows, moments, goal), objective, rows, goal.polish)
            return updated(solution, statistics=only_totals(solution.statistics))
        careful = partial(_carefully, goal=goal)
        fit = backend.apply_where(doubtful, careful, trial.fit, rows, moments, objective)
        sure, fit = fit is trial.fit, refine(fit, rows, goal.polish)
        if trial.blurred is not None and maybe(trial.blurred):
            fit = _with_refined_targets(*fit, trial.blurred & ~doubtful)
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


def _hasty_attempt(
    rows: Rows, objective: Objective, goal: Goal, keep: bool
) -> tuple[Moments, Trial]:
    """On a GPU, what only hard data need is left for a second try: a sharp bound on the error and,
    for a large batch of float32 problems, float64. Unless it is to `keep` them, only the solution
    is widened again."""
    backend, many = rows.backend, rows.batch and rows.values * rows.sizes[1] >= NARROW_WORK
    with backend.narrowed() if rows.single and many and not keep else nullcontext():
        unit, objective = _widened((rows.weight_unit, objective))
        moments = first_pass(updated(rows, weight_unit=unit), goal)
        trial = normal_equations(moments, objective, goal=goal._replace(sharpen=False))
    return moments, updated(trial, solution=_widened(trial.solution))


def _widened(tree: Any) -> Any:
    """With each float array in the widest float. One that stands in two places is cast once."""
    floats = {id(v): v for v in leaves(tree) if backend_of(v).kind(v.dtype)[0] == "float"}
    cast = {key: backend_of(v).cast(v, backend_of(v).wide) for key, v in floats.items()}
    return tree_map(lambda array: cast.get(id(array), array), tree)


def _confirmed(rows: Rows, moments: Moments, doubtful: Array) -> tuple[Moments, Array]:
    """With the doubt about their range settled; and where they must be factored anew."""
    extreme = out_of_range(rows, moments.out_of_range, moments.totals)
    return updated(moments, out_of_range=extreme), doubtful | extreme


@kernel
def _with_refined_targets(system: System, estimate: Estimate, refined: Array) -> Fit:
    """Where a fit was `refined`, its `Compressed` gets the same minimum and the same leftover."""
    compressed: Any = system.totals
    found = compressed.factor @ estimate.coef, estimate.residual
    targets, leftover = either(refined, found, (compressed.targets, compressed.leftover))
    return updated(system, totals=updated(compressed, targets=targets, leftover=leftover)), estimate


def _compress(rows: Rows, moments: Moments, goal: Goal) -> Compressed:
    log.debug("careful factor")
    if (reflected := by_qr(rows, moments.totals, moments.out_of_range)) is not None:
        return reflected
    return improved(rows, factor_moments(moments, goal=goal), goal)


def _carefully(rows: Rows, moments: Moments, objective: Objective, goal: Goal) -> Fit:
    compressed = _compress(rows, moments, goal)
    system, estimate = fit_factor(compressed, objective, rows, goal.polish)
    if objective.penalty.l2 is not None:
        system = updated(system, totals=only_totals(compressed))
    return system, estimate
