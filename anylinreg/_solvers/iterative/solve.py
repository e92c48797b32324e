"""Squared loss on a sparse X with too many columns to factor, in memory like that of its
entries."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from ..._backends import Array, backend_of, tree_map, updated
from ..._compress.totals import best_intercept
from ..._matrix.rows import Rows
from ..._objective.penalty import Objective
from ..._progress import progress_bar
from ..._tolerances import KRYLOV_ERROR
from ..solution import Solution, solution_of
from .centred import Centred, centred_rows
from .quadratic import Minimum, Quadratic, minimise_quadratic


def solve_iteratively(rows: Rows, objective: Objective, progress: bool = False) -> Solution:
    with threads_for(rows), progress_bar(progress, unit="product") as bar:
        centred = centred_rows(rows, objective)
        return iterate(centred, objective, None, KRYLOV_ERROR[rows.single], bar)


def iterative_path(
    rows: Rows, objective: Objective, name: str, grid: np.ndarray, progress: bool
) -> Solution:
    """The solutions for a grid of the penalty `name`, along a new first axis."""
    with progress_bar(progress, unit="product") as bar:
        return iterate_path(rows, objective, name, grid, KRYLOV_ERROR[rows.single], bar)


def iterate_path(
    rows: Rows, objective: Objective, name: str, grid: np.ndarray, tolerance: float, bar: Any
) -> Solution:
    with threads_for(rows):
        found = dict(along_grid(rows, objective, name, grid, tolerance, bar))
    lines = [(s.coef, s.intercept, s.converged, s.anchor.y) for _, s in sorted(found.items())]
    coef, intercept, converged, level = tree_map(lambda *each: rows.backend.xp.stack(each), *lines)
    anchor = updated(found[0].anchor, y=level)
    condition = max(solution.condition or 1.0 for solution in found.values())
    return updated(
        found[0],
        coef=coef,
        intercept=intercept,
        converged=converged,
        anchor=anchor,
        condition=condition,
    )


def along_grid(
    rows: Rows, objective: Objective, name: str, grid: np.ndarray, tolerance: float, bar: Any
) -> Iterator[tuple[int, Solution]]:
    """Each place in the grid with its solution. From the heaviest down, each starts from the
    last."""
    backend, centred, start = rows.backend, centred_rows(rows, objective), None
    for i in np.argsort(-grid, kind="stable").tolist():
        strength = backend.from_host([[grid[i]]], backend.widest_float) if grid[i] else None
        one = objective.with_penalty(**{name: strength})
        solution = iterate(centred, one, start if grid[i] else None, tolerance, bar)
        start = solution.coef
        yield i, solution


def threads_for(rows: Rows) -> AbstractContextManager[None]:
    return rows.backend.sharing(int(rows.X.width * rows.sizes[0]), 1)


def iterate(
    rows: Centred,
    objective: Objective,
    start: Array | None,
    tolerance: float,
    bar: Any,
    standardize: bool = True,
) -> Solution:
    """The `bar` is told of each product with X. Unless it may `standardize` the columns, this takes
    more steps, and finds the coefficients of least norm in the caller's units."""
    backend, idle = backend_of(rows.cross), rows.spread == 0
    xp, unit = backend.xp, backend.power_of_two(rows.y_size)
    penalty = objective.penalty.untied().resolved(rows.spread, idle)

    # Each target has its own diagonal, if it has its own l2.
    diagonal = rows.spread.mT**2 + (
        0.0 if penalty.l2 is None else penalty.ridge(xp.ones_like(rows.spread.mT))
    )
    shrink = xp.where(idle.mT, 0.0, (diagonal if standardize else xp.max(diagonal)) ** -0.5)
    scaled = penalty.in_units(shrink.mT, unit)
    scaled = updated(scaled, l1=None if scaled.l1 is None else scaled.l1 / 2)
    problem = Quadratic(rows, shrink, shrink * rows.cross / unit, scaled, bar)
    x = 0 * problem.target if start is None else xp.where(idle.mT, 0.0, start / unit / shrink)
    found = Minimum(x, np.zeros(unit.shape, bool), 1.0)
    if backend.any(rows.totals.usable):
        found = minimise_quadratic(problem, x, tolerance)

    coef = penalty.from_units(found.x, found.x * shrink * unit, scaled, ~idle)
    line = coef, best_intercept(rows.totals, coef, objective.intercept)
    solution = solution_of(rows.totals, line, rows.y_size, intercept=objective.intercept)
    return updated(
        solution, converged=backend.from_host(found.converged), condition=found.condition
    )
