"""Fits with an l1 penalty: pose the small problem in lanes, and walk down a grid of penalties."""

import math

import numpy as np

from ..._backends import Array, kernel, record, tree_map, updated
from ..._compress.compressed import Compressed, best_intercept
from ..._model.penalty import Options
from ..._progress import progress_bar
from ..exact.inverse import invert
from ..small import small_problem
from ..solution import Solution, through_means
from .active_set import Lanes, minimise


@record
class _Units:
    """Coefficients in the caller's units are `y_unit * coef * shrink`."""

    shrink: Array
    y_unit: Array
    """(..., k, 1)."""
    metric: Array
    """What the penalty makes of a coefficient of a column of norm 1."""


def solve_lasso(compressed: Compressed, options: Options) -> Solution:
    """The solution for one penalty, or for one for each target."""
    lasso, units = _pose(compressed, options)
    found = _in_blocks(*_penalised(lasso, units, options.l1, options.l2, None))
    solution = _conclude(compressed, options, units, (found,), None)
    return _with_rank(solution, compressed, options)


def lasso_path(
    compressed: Compressed, options: Options, name: str, grid: np.ndarray, progress: bool
) -> Solution:
    """The solutions for a grid of the penalty `name`, along a new first axis.

    From the heaviest penalty down, each starts where the last ended.
    """
    backend = compressed.backend
    options = updated(options, **{name: backend.from_host([[grid.min()]], backend.wide)})
    lasso, units = _pose(compressed, options)
    # On a small problem Python takes most of the time, so several penalties share each step.
    work = math.prod(lasso.y.shape) * lasso.capacity * lasso.columns.shape[-2]
    runs = math.ceil(len(grid) / max(1, min(32, round(4096 / work**0.5))))
    order = np.argsort(-grid, kind="stable")
    coef, parts = None, []
    with progress_bar(progress, total=len(grid), unit="penalty") as bar:
        for some in np.array_split(grid[order], runs):
            stack = backend.from_host(some[:, None, None], backend.wide)
            l1, l2 = (stack, options.l2) if name == "l1" else (options.l1, stack)
            coef, converged = _in_blocks(*_penalised(lasso, units, l1, l2, coef))
            parts.append((coef, converged))
            bar.update(len(some))
    places = backend.from_host(np.argsort(order))
    solution = _conclude(compressed, options, units, tuple(parts), places)
    return _with_rank(solution, compressed, options)


@kernel
def _pose(compressed: Compressed, options: Options) -> tuple[Lanes, _Units]:
    """The problem in columns of norm 1, so far without penalties."""
    backend = compressed.backend
    xp = backend.xp
    problem = small_problem(compressed, options.intercept)
    idle = problem.constant | (problem.spread < backend.tiny(backend.wide))
    shrink = xp.where(idle, 0.0, 1 / backend.safe_divisor(problem.spread))
    y_unit = backend.power_of_two(backend.column_norms(problem.y)).mT
    columns = backend.transposed(problem.X * shrink)
    tolerance = 1e-6 if compressed.single else 1e-11
    lasso = Lanes(columns, problem.y.mT / y_unit, None, None, tolerance)
    return lasso, _Units(shrink, y_unit, problem.metric(options) * shrink)


@kernel
def _penalised(
    lasso: Lanes, units: _Units, l1: Array, l2: Array | None, last: Array | None
) -> tuple[Lanes, Array]:
    """A lane for each penalty and target, and a start from the last penalty before."""
    backend = lasso.backend
    xp, (*batch, k, _) = backend.xp, lasso.y.shape
    count = max(math.prod(penalty.shape[:-2]) for penalty in (l1, l2) if penalty is not None)
    most = backend.tiny(backend.wide) ** -0.5  # a heavier penalty does no more, and may overflow
    blank = backend.full((*batch, count, k, 1), 0.0, backend.wide)

    def lanes(values: Array) -> Array:
        return xp.reshape(values + blank, (*batch, count * k, values.shape[-1]))

    metric, y_unit = units.metric[..., None, :, :], units.y_unit[..., None, :, :]
    l1 = lanes(backend.clamp(l1.mT * metric / (2 * y_unit), most))
    if l2 is not None:
        l2 = lanes(backend.clamp(l2.mT * metric * metric, most))
    start = xp.zeros_like(l1) if last is None else lanes(last[..., None, -k:, :])
    return updated(lasso, y=lanes(lasso.y[..., None, :, :]), l1=l1, l2=l2), start


def _in_blocks(lasso: Lanes, start: Array) -> tuple[Array, Array]:
    """Each lane has a Hessian of its own, so only so many run at once."""
    backend = lasso.backend

    def solve(y: Array, l1: Array, l2: Array | None, start: Array) -> tuple[Array, Array]:
        return minimise(updated(lasso, y=y, l1=l1, l2=l2), start)

    lane_bytes = 8 * math.prod(lasso.columns.shape) // lasso.columns.shape[-2] * lasso.capacity
    lanes = max(1, backend.batch_bytes // lane_bytes)
    return backend.map_rows(solve, (lasso.y, lasso.l1, lasso.l2, start), lanes)


@kernel
def _conclude(
    compressed: Compressed,
    options: Options,
    units: _Units,
    runs: tuple[tuple[Array, Array], ...],
    places: Array | None,
) -> Solution:
    """From runs of lanes to the caller's units; with `places`, a path in that order."""
    xp, k = compressed.backend.xp, units.y_unit.shape[-2]

    def joined(*parts: Array) -> Array:
        values = xp.concat(parts, axis=-2)
        values = xp.reshape(values, (*compressed.batch, -1, k, values.shape[-1]))
        return xp.take(xp.moveaxis(values, -3, 0), places, axis=0)

    coef, converged = runs[0] if places is None else tree_map(joined, *runs)
    coef = (coef * units.y_unit * units.shrink).mT
    intercept = best_intercept(compressed, coef, options.intercept)
    facts = through_means(compressed, coef, intercept=options.intercept)
    return Solution(coef, intercept, *facts, converged=converged.mT)


def _with_rank(solution: Solution, compressed: Compressed, options: Options) -> Solution:
    """The rank matters only if some fit has no penalty at all."""
    if options.penalises_all(compressed.backend):
        return solution
    _, inverse = invert(compressed, Options(intercept=options.intercept), 1e-4)
    return updated(solution, rank=inverse.rank, involved=inverse.involved)
