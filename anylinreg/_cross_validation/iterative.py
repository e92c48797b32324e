"""K-fold errors for a sparse X with too many columns to factor: a path for each training set."""

import math
from typing import Any

import numpy as np

from .._backends import Array, backend_of
from .._fitting.report import warn_if_unconverged
from .._matrix.rows import Block, Rows
from .._objective.penalty import Objective
from .._progress import log, progress_bar
from .._solvers.iterative.centred import Centred, centred_rows
from .._solvers.iterative.solve import along_grid, solve_iteratively, threads_for
from .._solvers.solution import Solution
from .._tolerances import KRYLOV_SCORING_ERROR
from .grids import Grid
from .splits import Splits


class SparseFolds:
    """It does what `Folds` does, by iteration on the rows."""

    def __init__(self, rows: Rows, splits: Splits, objective: Objective) -> None:
        backend, self.rows, self.splits = rows.backend, rows, splits
        self.centred = centred_rows(rows, objective)
        weights = backend.to_host(rows.for_products().map(Block.weights_or_ones))
        self.part_weights = np.array([weights[part].sum() for part in splits.parts])
        self.weights = backend.from_host(self.part_weights[: splits.size, None, None])

    def errors(
        self, objective: Objective, name: str, grid: np.ndarray, bar: Any, fixed_sum: bool = False
    ) -> Array:
        log.debug("errors from iteration")
        scales = self.splits.growth(self.part_weights) if fixed_sum else np.ones(self.splits.size)
        errors = []
        for split, scale in enumerate(scales):
            errors.append(self._errors_of_split(split, objective, name, grid * scale))
            bar.update(1)
        return self.rows.backend.xp.stack(errors)

    def automatic_grid(self, objective: Objective, name: str) -> Grid:
        return sparse_grid(self.centred, objective, name)

    def cross(self, objective: Objective) -> Array:
        return self.centred.cross

    def solve(self, objective: Objective) -> Solution:
        return solve_iteratively(self.rows, objective)

    def _errors_of_split(
        self, split: int, objective: Objective, name: str, grid: np.ndarray
    ) -> Array:
        rows, backend = self.rows, self.rows.backend
        tolerance = KRYLOV_SCORING_ERROR[rows.single]
        errors = backend.full((len(grid), rows.sizes[2]), 0.0, backend.widest_float)
        train = rows.gather(np.sort(self.splits.train_rows(split)))
        held = rows.gather(self.splits.parts[split]).for_products()
        with threads_for(train), progress_bar(False) as silent:
            for i, solution in along_grid(train, objective, name, grid, tolerance, silent):
                warn_if_unconverged(solution)
                block = held.load((solution.anchor.x[0], solution.anchor.y[0]))
                errors[i] = block.squares(block.y - block.times(solution.coef))[0]
        return errors / self.weights[split]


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
