"""Fits with l1 or bounds: pose the small problem in lanes, and walk down a grid of penalties."""

import math
from functools import partial

import numpy as np

from ..._backends import Array, Record, backend_of, kernel, read, tiniest, tree_map, updated
from ..._compress.compressed import Compressed
from ..._compress.factor import compress_strictly
from ..._compress.precise_sums import PreciseSums
from ..._compress.totals import Totals, best_intercept
from ..._matrix.elementary import clamp, either, gather, joined, transposed
from ..._matrix.rows import Arrays, Rows
from ..._model.penalty import Objective, Penalty
from ..._progress import progress_bar
from ..._tolerances import ITERATION_ERROR, ITERATION_FACTOR_ERROR, PATH_LANES, PATH_WORK
from ..exact.factored import solve_factored
from ..exact.path import ridge_path
from ..exact.residuals import Source
from ..small import small_problem
from ..solution import Solution, solution_of
from .active_set import Lanes, minimise


class _Units(Record):
    """Coefficients in the caller's units are `y_unit * coef * shrink`."""

    shrink: Array
    y_unit: Array
    y_size: Array
    penalty: Penalty


def solve_lasso(
    data: Rows | Compressed, objective: Objective, source: Source | None = None
) -> Solution:
    """The solution for one penalty, or for one for each target."""
    if isinstance(data, Rows):
        source, data = data, compress_strictly(data, ITERATION_FACTOR_ERROR, leftover=False)
    lanes, units = _pose(data, objective)
    found = _in_blocks(*_penalised(lanes, units, None, count=1))
    solution = _conclude(data, units, (found,), None, intercept=objective.intercept)
    return _without_l1(solution, data, objective, source)


def lasso_path(
    compressed: Compressed, objective: Objective, name: str, progress: bool, rows: Rows | None
) -> Solution:
    """The solutions for a stack of the penalty `name`, along a new first axis.

    From the heaviest penalty down, each starts where the last ended.
    """
    backend, stack = compressed.backend, getattr(objective.penalty, name)
    grid, (lanes, units) = backend.to_host(stack), _pose(compressed, objective)
    # On a small problem Python takes most of the time, so several penalties share each step.
    work = math.prod(lanes.y.shape) * lanes.capacity * lanes.columns.shape[-2]
    runs = math.ceil(len(grid) / max(1, min(PATH_LANES, round(PATH_WORK / work**0.5))))
    order = np.argsort(-grid.ravel(), kind="stable")
    coef, parts = None, []
    with progress_bar(progress, total=len(grid), unit="penalty") as bar:
        for some in np.array_split(grid[order], runs):
            penalty = updated(units.penalty, **{name: backend.from_host(some, backend.wide)})
            posed = _penalised(lanes, updated(units, penalty=penalty), coef, count=len(some))
            coef, converged = _in_blocks(*posed)
            parts.append((coef, converged))
            bar.update(len(some))
    places = backend.from_host(np.argsort(order))
    solution = _conclude(compressed, units, tuple(parts), places, intercept=objective.intercept)
    return _without_l1(solution, compressed, objective, rows)


@kernel
def _pose(compressed: Compressed, objective: Objective) -> tuple[Lanes, _Units]:
    """The problem in columns of norm 1, so far without penalties."""
    backend, problem = compressed.backend, small_problem(compressed, objective)
    idle = problem.constant | (problem.spread < tiniest(backend.wide))
    shrink = backend.xp.where(idle, 0.0, 1 / backend.safe_divisor(problem.spread))
    y_unit = backend.power_of_two(backend.column_norms(problem.y))
    columns, tolerance = transposed(problem.X * shrink), ITERATION_ERROR[compressed.single]
    lanes = Lanes(columns, (problem.y / y_unit).mT, None, None, None, tolerance)
    return lanes, _Units(shrink, y_unit, problem.y_size(), problem.penalty)


@kernel
def _penalised(
    lanes: Lanes, units: _Units, last: Array | None, *, count: int
) -> tuple[Lanes, Array]:
    """A lane for each of `count` penalties and each target, and a start from the last before."""
    backend, (*batch, k, _) = lanes.backend, lanes.y.shape
    penalty = units.penalty.in_units(units.shrink, units.y_unit)
    most = tiniest(backend.wide) ** -0.5  # a heavier penalty does no more, and may overflow
    zero = backend.xp.zeros_like(units.shrink.mT)
    l1 = zero if penalty.l1 is None else penalty.l1 / 2
    l1, l2 = tree_map(lambda v: clamp(v.mT, most), (l1, penalty.l2))
    start, bounds = (
        zero.mT if last is None else last[..., -k:, :],
        tree_map(lambda v: v.mT, penalty.bounds),
    )
    each = lanes.y, l1, l2, bounds, start
    y, l1, l2, bounds, start = tree_map(partial(_in_lanes, (count, *batch, k)), each)
    return updated(lanes, y=y, l1=l1, l2=l2, bounds=bounds), start


def _in_lanes(lead: tuple[int, ...], values: Array) -> Array:
    """From (count, ..., k, m), or what broadcasts to it, to (..., count * k, m)."""
    backend, m = backend_of(values), values.shape[-1]
    values = backend.xp.moveaxis(values + backend.full((*lead, 1), 0.0, values.dtype), 0, -3)
    return backend.xp.reshape(values, (*lead[1:-1], -1, m))


def _in_blocks(lanes: Lanes, start: Array) -> tuple[Array, Array]:
    """Each lane has a Hessian of its own, so only so many run at once."""
    backend = lanes.backend
    lane_bytes = 8 * math.prod(lanes.columns.shape) // lanes.columns.shape[-2] * lanes.capacity
    size = max(1, backend.batch_bytes // lane_bytes)
    each = lanes.y, lanes.l1, lanes.l2, start, *(lanes.bounds or ())
    return backend.map_rows(partial(_minimise_some, lanes), each, size)


def _minimise_some(
    lanes: Lanes, y: Array, l1: Array, l2: Array | None, start: Array, *bounds: Array
) -> tuple[Array, Array]:
    return minimise(updated(lanes, y=y, l1=l1, l2=l2, bounds=bounds or None), start)


@kernel
def _conclude(
    totals: Totals,
    units: _Units,
    runs: tuple[Arrays, ...],
    places: Array | None,
    *,
    intercept: bool,
) -> Solution:
    """From runs of lanes to the caller's units; with `places`, a path in that order."""
    xp, found = totals.backend.xp, joined(runs, -2)
    if places is not None:
        lead = (*totals.batch, -1, units.y_unit.shape[-1])
        found = tree_map(lambda v: xp.moveaxis(xp.reshape(v, (*lead, v.shape[-1])), -3, 0), found)
        found = gather(places, (found,))
    coef = found[0].mT * units.y_unit * units.shrink.mT
    if units.penalty.bounds is not None:
        scaled = units.penalty.in_units(units.shrink, units.y_unit)
        coef = units.penalty.from_units(found[0].mT, coef, scaled, units.shrink > 0)
    line = coef, best_intercept(totals, coef, intercept)
    return updated(
        solution_of(totals, line, units.y_size, intercept=intercept), converged=found[1].mT
    )


def _without_l1(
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
        exact = solve_factored(compressed, objective.with_penalty(l1=None), source)
    coef, intercept, level = either(
        free, *((s.coef, s.intercept, s.anchor.y) for s in (exact, lasso))
    )
    found = updated(lasso, coef=coef, intercept=intercept, anchor=updated(lasso.anchor, y=level))
    return updated(
        found, converged=free | lasso.converged, rank=exact.rank, involved=exact.involved
    )
