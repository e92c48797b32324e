"""Score a grid of penalties on held-out rows, in the quickest way that suits the data."""

import math
import operator
from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from .._backends import Array, backend_of, kernel, surely, tree_map
from .._compress.attempt import Goal
from .._compress.compressed import Compressed
from .._compress.factor import compress_strictly
from .._compress.preconditioning import first_pass
from .._compress.sources import require_room
from .._compress.wide import is_wide, keep_rows
from .._fitting.request import Request
from .._matrix.elementary import joined
from .._matrix.rows import Rows
from .._objective.penalty import Objective
from .._progress import log, progress_bar
from .._solvers.choose import Data, solve_squared
from .._solvers.direct.kernel_ridge import decompose, solve_wide
from .._solvers.direct.least_squares import solve_least_squares
from .._solvers.direct.ridge import bands_of
from .._solvers.iterative.centred import centred_rows, is_too_wide
from .._solvers.iterative.solve import solve_iteratively
from .._solvers.solution import Solution
from .._tolerances import SCORING_ERROR
from .folds import Folds
from .grids import (
    Grid,
    column_widths,
    grid_of_all,
    lighter_penalties,
    ridge_grid,
)
from .iterative import SparseFolds, sparse_grid
from .kernel import basis_of, errors_of_rows, errors_of_splits, is_accurate, left_out
from .leave_one_out import leave_one_out, quick_leave_one_out
from .sparse_kernel import sparse_basis
from .splits import TOO_FEW, Splits, compress_parts

_MOST_EXTENSIONS = 3


class Tuning(NamedTuple):
    request: Request
    name: str
    grid: np.ndarray | None
    """None for an automatic one."""
    splits: Splits | None
    """None leaves one row out at a time, by leverages."""
    progress: bool = False
    fixed_sum: bool = False
    """Whether each training set meets the same l2 * sum(weights), and not the same l2."""
    unpooled: bool = False
    """For one problem: whether to give the error of each split, (splits, g, k); or for
    leave-one-out, where all rows must count, the residuals, (g, n, k)."""
    parts: Compressed | None = None
    """The folds along the last leading axis, if there are no rows."""

    def is_ridge(self, objective: Objective) -> bool:
        positive = self.grid is None or self.grid.min() > 0
        return self.name == "l2" and not objective.penalty.kinked and positive


class Scores(NamedTuple):
    grid: np.ndarray
    errors: Array
    """(..., g, k)."""
    solve: Callable[[Objective], Solution]
    """Fits all rows, from what is already known of them."""
    width: float = math.inf
    """For an automatic grid of l1: the spread of the narrowest column that it is to let in."""


type Scorer = Callable[[Objective, Tuning], Scores | None]


def score_grid(search: Tuning, data: Data, objective: Objective) -> Scores:
    return extended(search, scorers(search, data, objective), objective, data.single)


def extended(search: Tuning, methods: list[Scorer], objective: Objective, single: bool) -> Scores:
    """An automatic grid grows at its light end, while the errors show that it stops too soon."""

    def score(search: Tuning) -> Scores:
        return next(filter(None, (method(objective, search) for method in methods)))

    found = score(search)
    for _ in range(_MOST_EXTENSIONS if search.grid is None else 0):
        grid, errors = Grid(found.grid, found.width), backend_of(found.errors).to_host(found.errors)
        lighter = lighter_penalties(grid, errors, search.name, single)
        if not len(lighter):
            break
        more = score(search._replace(grid=lighter))
        errors = joined([more.errors, found.errors], -2)
        found = Scores(np.append(lighter, found.grid), errors, more.solve, found.width)
    return found


def to_compare(errors: Array, per_target: bool) -> np.ndarray:
    """On the host, with NaN as the worst: (..., g, k), or for their mean (..., g, 1)."""
    known = np.nan_to_num(backend_of(errors).to_host(errors).astype(np.float64), nan=np.inf)
    return known if per_target else known.mean(axis=-1, keepdims=True)


def scorers(search: Tuning, data: Data, objective: Objective) -> list[Scorer]:
    """The methods that suit a search, quickest first. Each but the last gives None if it finds
    that it is not accurate enough. They also serve objectives with other `penalty_weights`."""
    ridge = search.is_ridge(objective)
    if isinstance(data, Compressed):
        assert search.parts is not None
        assert search.splits is not None
        search.splits.require_rows(data.backend.to_host(search.parts.weight)[..., 0, 0])
        tall = surely(data.count[0] - 1 > data.factor.shape[-1])
        return [partial(score_folds, Folds(search.parts, search.splits, data, ridge and tall))]
    rows, sparse = data, is_too_wide(data)
    # The kernel is XXᵀ. Its eigenvectors serve only with strictly fewer rows than columns.
    by_kernel = ridge and rows.sizes[0] < rows.sizes[1] and not objective.penalty.scaled
    if search.splits is not None:
        folds = cache(partial(read_folds, search, rows, objective))
        methods: list[tuple[bool, Scorer]] = [
            (by_kernel and not sparse, partial(_by_kernel, rows)),
            (True, lambda objective, search: score_folds(folds(), objective, search)),
        ]
    else:
        methods = [
            (ridge and sparse, partial(_by_sparse_kernel, rows)),
            (by_kernel, partial(_by_kernel, rows)),
            (ridge and not is_wide(rows) and not rows.batch, partial(_by_leverages, rows)),
            (True, partial(_by_leverages_and_refits, rows)),
        ]
    return [method for suits, method in methods if suits]


def read_folds(search: Tuning, rows: Rows, objective: Objective) -> Folds | SparseFolds:
    """Having checked their values, and that each split has rows to be trained on."""
    splits, request = search.splits, search.request
    assert splits is not None
    if is_too_wide(rows):
        if splits.size == rows.sizes[0]:
            raise ValueError(
                f"Leaving out one row at a time needs a factor of X, and {rows.sizes[1]:,} sparse "
                "columns are too many for one. Use folds=5."
            )
        folds = SparseFolds(rows, splits, objective)
        request.require_valid(folds.centred.totals.usable)
        splits.require_rows(folds.part_weights)
        return folds
    spectral = search.is_ridge(objective) and not is_wide(rows)
    parts = compress_parts(rows, splits.parts, square=not spectral)
    request.require_valid(parts.usable)
    splits.require_rows(rows.backend.to_host(parts.weight)[..., 0, 0])
    return Folds(parts, splits, rows, spectral)


def score_folds(folds: Folds | SparseFolds, objective: Objective, search: Tuning) -> Scores:
    name, grid = search.name, search.grid
    grid, width = folds.automatic_grid(objective, name) if grid is None else Grid(grid)
    with progress_bar(search.progress, total=folds.splits.size, unit="fold") as bar:
        errors = folds.errors(objective, name, grid, bar, search.fixed_sum)
    return Scores(
        grid, _pooled(errors, folds.weights, unpooled=search.unpooled), folds.solve, width
    )


@kernel
def _pooled(errors: Array, weights: Array, *, unpooled: bool) -> Array:
    """Over all held-out rows, from the error and the weight of each test set. If they stay
    `unpooled`, one with no weight has NaN."""
    xp = backend_of(errors).xp
    if unpooled:
        return xp.where(weights > 0, errors, xp.nan)
    return xp.sum(xp.where(weights > 0, errors * weights, 0.0), axis=-3) / xp.sum(weights, axis=-3)


def _by_sparse_kernel(rows: Rows, objective: Objective, search: Tuning) -> Scores | None:
    kept = np.flatnonzero(~rows.deleted())
    if not 3 <= len(kept) < rows.sizes[1] or objective.penalty.weights is not None:
        return None
    centred = centred_rows(rows, objective)
    search.request.require_valid(centred.totals.usable)
    grid = sparse_grid(centred, objective, "l2").values if search.grid is None else search.grid
    counted = rows.gather(kept)
    basis = sparse_basis(counted, centred.totals, objective.intercept, grid.min())
    if basis is None:
        return None
    log.debug("errors from the sparse kernel")
    errors = errors_of_rows(counted, basis, grid, search.fixed_sum, search.unpooled)
    return Scores(grid, errors, partial(solve_iteratively, rows))


def _by_kernel(rows: Rows, objective: Objective, search: Tuning) -> Scores | None:
    backend, splits, grid, n = rows.backend, search.splits, search.grid, rows.sizes[0]
    sets = splits and left_out(splits, n)
    if (splits and sets is None) or n < 3:
        return None
    require_room(rows)
    with rows.sharing():
        total = keep_rows(rows)
    search.request.require_valid(total.usable)
    known = decompose(total, objective.with_penalty(l2=total.eps))
    if grid is None:
        variances = backend.to_host(known.values)[..., 0].astype(np.float64)
        factors = objective.penalty.weights
        factors = np.ones(1) if factors is None else backend.to_host(factors)
        if not ((variances.max(axis=-1) > 0).all() and factors.all()):
            return None
        grid = ridge_grid(variances, column_widths(total, objective) / factors**0.5, total).values
    if (
        not is_accurate(known, grid.min(), rows.single)
        or (backend.to_host(total.count[0]) < n).any()
    ):
        return None

    log.debug("errors from the kernel")
    solve = partial(solve_wide, total, source=rows, known=known)
    if not sets:
        basis = basis_of(rows, known, intercept=objective.intercept)
        errors = errors_of_rows(rows, basis, grid, search.fixed_sum, search.unpooled)
        return Scores(grid, errors, solve)
    with progress_bar(search.progress, total=len(sets), unit="fold") as bar:
        found = errors_of_splits(
            rows, known, sets, grid, objective.intercept, search.fixed_sum, bar
        )
    return Scores(grid, _pooled(*found, unpooled=search.unpooled), solve)


def _by_leverages(rows: Rows, objective: Objective, search: Tuning) -> Scores | None:
    grid = search.grid
    if grid is None or bands_of(grid, rows.backend).any():  # one factor serves only one band
        return None
    require_room(rows)
    moments = first_pass(rows, Goal(SCORING_ERROR[rows.single]))
    if surely(~moments.totals.usable | (moments.totals.count[0] <= rows.sizes[1] + 1)):
        return None
    errors = quick_leave_one_out(rows, moments, objective, grid, search.fixed_sum, search.unpooled)
    if errors is None:
        return None
    log.debug("errors from leverages")
    errors = errors if search.unpooled else errors[:, 0, :]
    return Scores(grid, errors, partial(solve_least_squares, rows, moments=moments))


def _by_leverages_and_refits(rows: Rows, objective: Objective, search: Tuning) -> Scores:
    log.debug("errors from leverages and refits")
    require_room(rows)
    backend, total, grid = rows.backend, compress_strictly(rows), search.grid
    search.request.require_valid(total.usable)
    if surely(total.n_rows < 2):
        raise ValueError(TOO_FEW)
    if grid is None:
        grid = grid_of_all(total, objective, "l2")
    errors = [
        leave_one_out(
            *tree_map(operator.itemgetter((*at, ...)), (rows, total)),
            objective,
            grid,
            search.fixed_sum,
            search.unpooled,
        )
        for at in np.ndindex(*rows.batch)
    ]
    shape = (len(grid), rows.sizes[0], -1) if search.unpooled else (*rows.batch, len(grid), -1)
    errors = backend.xp.reshape(backend.xp.stack(errors), shape)
    return Scores(grid, errors, partial(solve_squared, total, source=rows))
