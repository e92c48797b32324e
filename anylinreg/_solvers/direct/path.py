"""Ridge regression for a grid of penalties, from one decomposition for each band of them."""

import math

import numpy as np

from ..._backends import Array, kernel, maybe, read, tree_map, updated
from ..._compress.attempt import Goal
from ..._compress.compressed import Compressed
from ..._compress.factor import compress_strictly
from ..._compress.preconditioning import first_pass
from ..._compress.totals import Line, only_totals
from ..._matrix.elementary import gather, joined
from ..._matrix.rows import Rows
from ..._objective.penalty import Objective
from ..._tolerances import COEF_ERROR
from ..solution import Solution, solution_of
from .factorize import factorize
from .least_squares import solve_least_squares
from .ridge import Found, by_band
from .system import System, solve

PATH_COPIES = 32
"""The most columns of y that one pass over the rows refines for a path."""


def ridge_path(data: Rows | Compressed, objective: Objective, rows: Rows | None) -> Solution:
    """The solutions for a stack of penalties, along a new first axis."""
    count, error = objective.penalty.l2.shape[0], COEF_ERROR[data.single]  # type: ignore[union-attr]
    moments = first_pass(data, Goal(error)) if isinstance(data, Rows) else None

    def of_band(band: Objective) -> Found:
        system = factorize(data, band, rows, moments=moments, error=error)
        return _stacked_estimate(system, count=count)

    (*line, needs_refinement), (totals, y_size, rank, involved) = by_band(of_band, objective)
    if rows is not None and maybe(needs_refinement):
        compressed = data if isinstance(data, Compressed) else compress_strictly(data)
        line = list(_refined(compressed, objective, rows, (line[0], line[1]), needs_refinement))
    solution = solution_of(totals, tuple(line), y_size, intercept=objective.intercept)
    return updated(solution, rank=rank, involved=involved)


@kernel
def _stacked_estimate(system: System, *, count: int) -> Found:
    xp, lead, found = system.backend.xp, (count, *system.totals.batch), solve(system)
    stacks = (
        xp.broadcast_to(v, (*lead, *v.shape[-2:]))
        for v in (found.coef, found.intercept, found.needs_refinement)
    )
    inverse = system.inverse
    return tuple(stacks), (
        only_totals(system.totals),
        system.y_size,
        inverse.rank,
        inverse.involved,
    )


def _refined(
    compressed: Compressed, objective: Objective, rows: Rows, line: Line, needs_refinement: Array
) -> Line:
    """Solve the inaccurate entries of a path again, on the rows."""
    backend, known = rows.backend, read(needs_refinement)
    grid = backend.to_host(objective.penalty.l2).ravel()
    again = np.arange(len(grid)) if known is None else np.unique(np.nonzero(known)[0])
    again = again[np.argsort(grid[again])]
    runs = np.array_split(again, math.ceil(len(again) / max(1, PATH_COPIES // rows.sizes[2])))
    refined = (_side_by_side(compressed, objective, rows, grid[some]) for some in runs)
    places = np.arange(len(grid))
    places[again] = len(grid) + np.arange(len(again))
    return gather(backend.from_host(places), (line, *refined))


def _side_by_side(
    compressed: Compressed, objective: Objective, rows: Rows, grid: np.ndarray
) -> Line:
    """The penalties stand as those of so many copies of the targets, and share each pass."""
    backend, k = rows.backend, rows.sizes[2]
    xp, per_target = (
        backend.xp,
        (compressed.targets, compressed.leftover, compressed.y_mean, rows.y),
    )
    targets, leftover, y_mean, y = joined([per_target] * len(grid), -1)
    copies = updated(compressed, targets=targets, leftover=leftover, y_mean=y_mean)
    l2 = backend.from_host(grid[None].repeat(k, axis=-1), backend.widest_float)
    found = solve_least_squares(copies, objective.with_penalty(l2=l2), updated(rows, y=y))
    line = found.coef, found.intercept
    return tree_map(lambda v: xp.moveaxis(xp.reshape(v, (*v.shape[:-1], -1, k)), -2, 0), line)
