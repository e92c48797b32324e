"""K-fold cross-validation from the statistics of the parts of the rows, which are read once."""

from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from itertools import islice
from typing import Any

import numpy as np

from .._backends import Array, kernel, surely, tree_map, updated
from .._compress.compressed import Compressed, merge
from .._compress.moments import Moments
from .._compress.parts import stacked, unstacked
from .._compress.pooling import Parts, pooled, with_products
from .._fitting.report import warn_if_unconverged
from .._matrix.elementary import joined
from .._matrix.factoring import triangular
from .._model.scoring import compressed_rmse
from .._objective.penalty import Objective
from .._progress import log
from .._solvers.choose import Data, as_path, solve_path, solve_squared
from .._solvers.direct.factorize import factorize
from .._solvers.direct.least_squares import solve_least_squares
from .._solvers.direct.ridge import Found, by_band
from .._solvers.small import small_problem
from .._solvers.solution import Solution
from .._tolerances import SCORING_ERROR
from .grids import Grid, automatic_grid, grid_of_moments
from .held_out import errors_on
from .spectra import spectral_errors
from .splits import Splits

BATCHED_FOLD_VALUES = 500_000
"""The lasso paths of folds run as one batch while their factors hold so many numbers in all."""


class Folds:
    """The parts of some rows, compressed along the last leading axis, and their `splits`.

    If the search is `spectral`, for a ridge on tall data, the factors need not be triangular. The
    `data` are all the rows, or their `Compressed`, for the final fit.
    """

    def __init__(self, parts: Compressed, splits: Splits, data: Data, spectral: bool) -> None:
        self.parts, self.splits, self.data, self.backend = parts, splits, data, parts.backend
        self._triangular = not spectral
        self.spectral = spectral and not surely(self._moments.out_of_range)

    @property
    def weights(self) -> Array:
        """Of the test sets, (..., splits, 1, 1)."""
        return self.parts.weight[..., : self.splits.size, :, :]

    def errors(
        self, objective: Objective, name: str, grid: np.ndarray, bar: Any, fixed_sum: bool = False
    ) -> Array:
        """For each split, fit a grid of the penalty `name` on the training set, and score it on the
        test set. This gives the mean squared errors, (..., splits, g, k).

        With `fixed_sum`, each training set meets the same `l2 * sum(weights)`, not the same l2.
        """
        scales = np.ones(self.splits.size)
        if fixed_sum:
            scales = self.splits.growth(self.backend.to_host(self.parts.weight)[:, 0, 0])
        if self.spectral:
            found = spectral_errors(self._products, self.splits, objective, grid, scales, bar)
            if found is not None:
                log.debug("errors from principal components")
                return found
            self.spectral = False

        log.debug("errors from a factor of each training set")
        errors: list[Array] = []
        sets = _train_and_test(self._factors, self.splits)
        while some := list(islice(sets, self._splits_at_once(objective, name))):
            penalties = grid * scales[len(errors)]
            errors.append(_errors_of_splits(some, objective, name, penalties))
            bar.update(len(some))
        return joined(errors, -3)

    def automatic_grid(self, objective: Objective, name: str) -> Grid:
        if self.spectral:
            return grid_of_moments(self._moments, objective)
        return automatic_grid(self.parts, self.splits.whole, objective, name)

    def cross(self, objective: Objective) -> Array:
        """The covariance of X with y, over all rows."""
        return _cross(self._whole, objective)

    def solve(self, objective: Objective) -> Solution:
        """The fit of all rows."""
        if isinstance(self.data, Compressed):
            return solve_squared(self.data, objective)
        if self.spectral:
            return solve_least_squares(self.data, objective, moments=self._moments)
        return solve_squared(self._whole, objective, self.data)

    def _splits_at_once(self, objective: Objective, name: str) -> int:
        """On a small lasso Python takes most of the time, so several splits share each step."""
        *batch, _, _, p = self.parts.factor.shape
        if batch or not (name == "l1" or objective.penalty.kinked):
            return 1
        return max(1, BATCHED_FOLD_VALUES // (p * (p + self.parts.targets.shape[-1])))

    @cached_property
    def _products(self) -> Parts:
        return with_products(self.parts)

    @cached_property
    def _moments(self) -> Moments:
        counts = self.backend.from_host(self.splits.whole[None], self.backend.widest_float)
        return _of_all_rows(self._products, counts)

    @cached_property
    def _factors(self) -> list[Compressed]:
        return unstacked(self.parts if self._triangular else _reduced(self.parts))

    @cached_property
    def _whole(self) -> Compressed:
        return union(self._factors, self.splits.whole)


@kernel
def _of_all_rows(parts: Parts, counts: Array) -> Moments:
    return tree_map(lambda stack: stack[..., 0, :, :], pooled(parts, counts).moments)


@kernel
def _reduced(parts: Compressed) -> Compressed:
    factor, targets, leftover = triangular(parts.factor, parts.targets, parts.leftover)
    return updated(parts, factor=factor, targets=targets, leftover=leftover)


@kernel
def _cross(compressed: Compressed, objective: Objective) -> Array:
    problem = small_problem(compressed, objective)
    return compressed.backend.inner(problem.X, problem.y)


def _errors_of_splits(
    sets: list[tuple[Compressed, Compressed]], objective: Objective, name: str, grid: np.ndarray
) -> Array:
    if len(sets) == 1:
        return held_out_errors(*sets[0], objective, name, grid)[..., None, :, :]
    train, held = (stacked(*each) for each in zip(*sets, strict=True))
    return held_out_errors(train, held, objective, name, grid)


def _train_and_test(
    parts: Sequence[Compressed], splits: Splits
) -> Iterator[tuple[Compressed, Compressed]]:
    """The two sets of each split, in order."""
    if splits.train is None:
        return leave_each_out(parts, None)
    return ((union(parts, counts), parts[i]) for i, counts in enumerate(splits.train))


def union(parts: Sequence[Compressed], counts: np.ndarray) -> Compressed:
    return merge(*(parts[i] for i in np.repeat(range(len(parts)), counts.astype(int))))


def leave_each_out(
    parts: Sequence[Compressed], outside: Compressed | None
) -> Iterator[tuple[Compressed, Compressed]]:
    """Each part, after the sum of all the others. Nothing is ever subtracted."""
    half = len(parts) // 2
    if not half:
        assert outside is not None
        yield outside, parts[0]
        return
    for inside, rest in ((parts[:half], parts[half:]), (parts[half:], parts[:half])):
        yield from leave_each_out(inside, merge(*rest, *filter(None, [outside])))


def held_out_errors(
    train: Compressed, held: Compressed, objective: Objective, name: str, grid: np.ndarray
) -> Array:
    """The mean squared error on one test set, (..., g, k)."""
    backend = train.backend
    if name == "l1" or objective.penalty.kinked:
        solution = solve_path(train, objective, name, grid)
        warn_if_unconverged(solution)
        return _path_errors(held, solution)
    column = objective.with_penalty(l2=backend.from_host(grid[:, None], backend.widest_float))
    return by_band(partial(_band_errors, train, held, len(grid)), column)[0][0]


@kernel
def _path_errors(held: Compressed, path: Solution) -> Array:
    errors = compressed_rmse(held, (path.coef, path.intercept), path.anchor) ** 2
    return held.backend.xp.moveaxis(errors[..., 0, :], 0, -2)


def _band_errors(train: Compressed, held: Compressed, count: int, objective: Objective) -> Found:
    """One factor serves the penalties from the least of the band to its largest."""
    backend, grid = train.backend, objective.penalty.l2
    if grid is None:
        grid = backend.full((count, 1), 0.0, backend.widest_float)
    elif count > 1:
        known = backend.to_host(grid)
        objective = objective.with_penalty(l2=as_path(np.array([known.min(), known.max()]), train))
    inverse = factorize(train, objective, error=SCORING_ERROR[train.single]).inverse
    return (errors_on(held, train, inverse, grid, intercept=objective.intercept),), ()
