"""K-fold errors for a sparse X with too many columns to factor: a path for each training set."""

import math
from typing import Any

import numpy as np

from .._backends import Array, backend_of
from .._fitting.report import warn_if_unconverged
from .._matrix.rows import Rows
from .._objective.penalty import Objective
from .._progress import progress_bar
from .._solvers.iterative.centred import Centred
from .._solvers.iterative.solve import along_grid, threads_for
from .._tolerances import KRYLOV_SCORING_ERROR
from .grids import Grid
from .splits import Splits


def iterative_errors(
    rows: Rows, splits: Splits, objective: Objective, name: str, grid: np.ndarray, bar: Any
) -> Array:
    """The weighted mean squared error, (g, k), over the test rows of all the splits."""
    errors: Array = 0.0
    weight: Array = 0.0
    for split in range(splits.size):
        squares, held = squares_of_split(rows, splits, split, objective, name, grid)
        errors, weight = errors + squares, weight + held
        bar.update(1)
    return errors / weight


def squares_of_split(
    rows: Rows, splits: Splits, split: int, objective: Objective, name: str, grid: np.ndarray
) -> tuple[Array, Array]:
    """The summed squared errors on one test set, (g, k), and its weight."""
    backend, tolerance = rows.backend, KRYLOV_SCORING_ERROR[rows.single]
    errors = backend.full((len(grid), rows.sizes[2]), 0.0, backend.widest_float)
    train = rows.gather(np.sort(splits.train_rows(split)))
    held = rows.gather(splits.parts[split]).for_products()
    with threads_for(train), progress_bar(False) as silent:
        for i, solution in along_grid(train, objective, name, grid, tolerance, silent):
            warn_if_unconverged(solution)
            block = held.load((solution.anchor.x[0], solution.anchor.y[0]))
            errors[i] = block.squares(block.y - block.times(solution.coef))[0]
    return errors, held.load().weight()


def sparse_grid(rows: Centred, objective: Objective, name: str) -> Grid:
    """An ascending grid. It stops short of the lightest penalties, which take the most steps."""
    backend, idle = backend_of(rows.spread), rows.spread == 0
    reach = (
        objective.with_penalty(**{name: rows.y_size})
        .penalty.resolved(rows.spread, idle)
        .reach(name)
    )
    widths = backend.to_host(rows.spread * reach)
    if not widths.any():
        return Grid(np.ones(1))
    typical = float(np.median(widths[widths > 0]))
    if name == "l1":
        heaviest = 2 * abs(backend.to_host(rows.cross * reach.mT)).max() or 1.0
        entering = 2 * typical * backend.to_host(rows.y_size).min()
        low, per_decade = 1e-2 * min(heaviest, entering or heaviest), 8
    else:
        heaviest, low, per_decade = 100 * widths.max() ** 2, 1e-2 * typical**2, 2
    count = min(40, math.ceil(per_decade * math.log10(heaviest / low)))
    return Grid(np.geomspace(low, heaviest, count), typical if name == "l1" else math.inf)
