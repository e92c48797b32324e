"""Fits with l1 or bounds: standardise the problem, solve it, and scale the result back."""

from functools import partial

import numpy as np

from ..._backends import Array, backend_of, epsilon, kernel, read, tiniest, tree_map, updated
from ..._compress.compressed import Compressed
from ..._compress.factor import compress_strictly
from ..._compress.precise_sums import PreciseSums
from ..._compress.totals import Totals, best_intercept
from ..._matrix.elementary import either, gather, transposed
from ..._matrix.rows import Arrays, Rows
from ..._objective.penalty import Objective
from ..._progress import progress_bar
from ..._tolerances import ITERATION_ERROR, ITERATION_FACTOR_ERROR
from ..direct.least_squares import solve_least_squares
from ..direct.path import ridge_path
from ..direct.residuals import Source
from ..small import small_problem
from ..solution import Solution, solution_of
from .batch import LassoBatch
from .copies import copies
from .path import Run, Units, along_path


def solve_lasso(
    data: Rows | Compressed,
    objective: Objective,
    source: Source | None = None,
    start: Array | None = None,
) -> Solution:
    """The solution for one penalty, or for one for each target. It may `start` from a guess."""
    if isinstance(data, Rows):
        source, data = data, compress_strictly(data, ITERATION_FACTOR_ERROR, leftover=False)
    batch, units = _standardized(data, objective)
    if start is not None:
        start = data.backend.xp.where(
            units.shrink > 0, (start / units.y_unit).mT / units.shrink, 0.0
        )[None, ...]
    runs = tuple(along_path(batch, units, {}, start))
    solution = _in_callers_units(data, units, runs, None, intercept=objective.intercept)
    return _closed_form_where_l1_is_zero(solution, data, objective, source)


def lasso_path(
    compressed: Compressed, objective: Objective, name: str, progress: bool, rows: Rows | None
) -> Solution:
    """The solutions for a stack of the penalty `name`, along a new first axis."""
    backend, stack = compressed.backend, getattr(objective.penalty, name)
    grid, (batch, units) = backend.to_host(stack), _standardized(compressed, objective)
    order, parts = np.argsort(-grid.ravel(), kind="stable"), []
    with progress_bar(progress, total=len(grid), unit="penalty") as bar:
        left = len(grid)
        for run in along_path(batch, units, {name: grid[order]}):
            parts.append(run)
            bar.update(count := min(left, run[0].shape[0]))
            left -= count
    places = backend.from_host(np.argsort(order))
    solution = _in_callers_units(
        compressed, units, tuple(parts), places, intercept=objective.intercept
    )
    return _closed_form_where_l1_is_zero(solution, compressed, objective, rows)


@kernel
def _standardized(compressed: Compressed, objective: Objective) -> tuple[LassoBatch, Units]:
    """The problem in columns of norm 1, so far without penalties."""
    backend, problem = compressed.backend, small_problem(compressed, objective)
    idle = problem.constant | (problem.spread < tiniest(backend.widest_float))
    shrink = backend.xp.where(idle, 0.0, 1 / backend.safe_divisor(problem.spread))
    y_unit = backend.power_of_two(backend.column_norms(problem.y))
    columns, tolerance = transposed(problem.X * shrink), ITERATION_ERROR[compressed.single]
    if problem.penalty.l2 is None and problem.penalty.bounds is None and columns.shape[-2] > 1:
        repeated = copies(columns, problem.penalty.l1_metric * shrink, epsilon(compressed.dtype))
        columns, shrink = backend.unless_none(
            repeated, partial(_without, repeated), (columns, shrink)
        )
    batch = LassoBatch(
        columns[..., None, :, :], (problem.y / y_unit).mT, None, None, None, tolerance
    )
    return batch, Units(shrink, y_unit, problem.y_size(), problem.penalty)


def _without(repeated: Array, scaled: Arrays) -> Arrays:
    xp, (columns, shrink) = backend_of(repeated).xp, scaled
    return xp.where(repeated.mT, 0.0, columns), xp.where(repeated, 0.0, shrink)


@kernel
def _in_callers_units(
    totals: Totals,
    units: Units,
    runs: tuple[Run, ...],
    places: Array | None,
    *,
    intercept: bool,
) -> Solution:
    """From runs of fits to the caller's units; with `places`, a path in that order."""
    found = tree_map(lambda v: v[0, ...], runs[0]) if places is None else gather(places, runs)
    scaled_coef, converged = found
    coef = scaled_coef.mT * units.y_unit * units.shrink.mT
    if units.penalty.bounds is not None:
        scaled = units.penalty.in_units(units.shrink, units.y_unit)
        coef = units.penalty.from_units(scaled_coef.mT, coef, scaled, units.shrink > 0)
    line = coef, best_intercept(totals, coef, intercept)
    return updated(
        solution_of(totals, line, units.y_size, intercept=intercept), converged=converged.mT
    )


def _closed_form_where_l1_is_zero(
    lasso: Solution, compressed: Compressed, objective: Objective, source: Source | None
) -> Solution:
    """Where l1 is 0 the closed form takes over, which can refine on the rows and finds the rank."""
    l1, l2 = objective.penalty.l1, objective.penalty.l2
    known = None if objective.penalty.bounds is not None else read(l1)
    if known is None or known.all():
        return lasso
    free: Array = l1 == 0
    if l2 is not None and l2.ndim > compressed.factor.ndim and not isinstance(source, PreciseSums):
        exact = ridge_path(compressed, objective.with_penalty(l1=None), source)
    else:
        exact = solve_least_squares(compressed, objective.with_penalty(l1=None), source)
    coef, intercept, level = either(
        free, *((s.coef, s.intercept, s.anchor.y) for s in (exact, lasso))
    )
    found = updated(lasso, coef=coef, intercept=intercept, anchor=updated(lasso.anchor, y=level))
    return updated(
        found, converged=free | lasso.converged, rank=exact.rank, involved=exact.involved
    )
