"""Score a grid of penalties on held-out rows, in the quickest way that suits the data."""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from .._backends import Array, backend_of, kernel, surely, tree_map
from .._compress.attempt import Goal
from .._compress.compressed import Compressed
from .._compress.factor import compress_strictly
from .._compress.moments import Moments
from .._compress.pooling import Parts, pooled, with_products
from .._compress.preconditioning import first_pass
from .._compress.sources import require_room
from .._compress.wide import is_wide, keep_rows
from .._fitting.request import Request
from .._matrix.elementary import joined
from .._matrix.rows import Rows
from .._objective.penalty import Objective
from .._progress import log, progress_bar
from .._solvers.choose import solve_squared
from .._solvers.direct.kernel_ridge import decompose, solve_wide
from .._solvers.direct.least_squares import solve_least_squares
from .._solvers.iterative.centred import Centred, centred_rows, is_too_wide
from .._solvers.iterative.solve import solve_iteratively
from .._solvers.solution import Solution
from .._tolerances import SCORING_ERROR
from .folds import careful_errors, quick_errors, union
from .grids import (
    Grid,
    automatic_grid,
    column_widths,
    grid_of_moments,
    lighter_penalties,
    ridge_grid,
)
from .iterative import iterative_errors, sparse_grid
from .kernel import basis_of, errors_of_rows, errors_of_splits, is_accurate, left_out
from .leave_one_out import leave_one_out, quick_leave_one_out
from .sparse_kernel import sparse_basis
from .splits import Splits, compress_parts, unstacked

_MOST_EXTENSIONS = 3

_TOO_FEW = (
    "Fewer than two folds have usable rows, so none can be held out. Use other folds, or "
    "shuffle=True."
)


class Tuning(NamedTuple):
    request: Request
    name: str
    grid: np.ndarray | None
    """None for an automatic one."""
    splits: Splits | None
    """None leaves one row out at a time, by leverages."""
    progress: bool = False
    fixed_sum: bool = False
    """For leave-one-out: whether the other rows meet the same l2 * sum(weights), not the same
    l2."""
    by_row: bool = False
    """For leave-one-out of one problem whose rows all count: whether to give the residuals."""


class Scores(NamedTuple):
    grid: np.ndarray
    errors: Array
    """(..., g, k)."""
    solve: Callable[[Objective], Solution]
    """Fits all rows, from what is already known of them."""
    width: float = math.inf
    """For an automatic grid of l1: the spread of the narrowest column that it is to let in."""


type Scorer = Callable[[Tuning, Rows, Objective], Scores | None]


def score_grid(search: Tuning, rows: Rows, objective: Objective) -> Scores:
    """An automatic grid grows at its light end, while the errors show that it stops too soon."""
    backend, found = rows.backend, _score(search, rows, objective)
    for _ in range(_MOST_EXTENSIONS if search.grid is None else 0):
        grid, errors = Grid(found.grid, found.width), backend.to_host(found.errors)
        lighter = lighter_penalties(grid, errors, search.name, rows.single)
        if not len(lighter):
            break
        more = _score(search._replace(grid=lighter), rows, objective)
        errors = joined([more.errors, found.errors], -2)
        found = Scores(np.append(lighter, found.grid), errors, more.solve, found.width)
    return found


def scorers(search: Tuning, rows: Rows, objective: Objective) -> dict[str, Scorer]:
    """The methods that suit a search, by name and quickest first. Each but the last gives way to
    the next if it finds that it is not accurate enough."""
    penalty, grid, folds = objective.penalty, search.grid, search.splits is not None
    ridge = search.name == "l2" and not penalty.kinked and (grid is None or grid.min() > 0)
    if folds and is_too_wide(rows):
        return {"iteration": _by_iteration}
    # The kernel is XXᵀ. Its eigenvectors serve only with strictly fewer rows than columns.
    wide, tall = rows.sizes[0] < rows.sizes[1], not is_wide(rows)
    one_grid = grid is not None and not rows.batch
    methods: list[tuple[bool, str, Scorer]] = [
        (ridge and is_too_wide(rows), "the sparse kernel", _by_sparse_kernel),
        (ridge and wide and not penalty.scaled, "the kernel", _by_kernel),
        (ridge and tall and folds, "principal components", _by_spectra),
        (ridge and tall and not folds and one_grid, "leverages", _by_normal_leverages),
        (folds, "a factor of each training set", _by_folds),
        (not folds, "the leverages of a factor", _by_leverages),
    ]
    return {name: method for suits, name, method in methods if suits}


def _score(search: Tuning, rows: Rows, objective: Objective) -> Scores:
    for name, method in scorers(search, rows, objective).items():
        if method not in (_by_iteration, _by_sparse_kernel):
            require_room(rows)
        if (found := method(search, rows, objective)) is not None:
            log.debug("errors from %s", name)
            return found
    raise AssertionError("The last method always gives errors.")


def _by_iteration(search: Tuning, rows: Rows, objective: Objective) -> Scores:
    splits, name = search.splits, search.name
    assert splits is not None
    if splits.size == rows.sizes[0]:
        raise ValueError(
            f"Leaving out one row at a time needs a factor of X, and {rows.sizes[1]:,} sparse "
            "columns are too many for one. Use folds=5."
        )
    centred = checked_sparse_rows(search.request, rows, splits, objective)
    grid, width = (
        sparse_grid(centred, objective, name) if search.grid is None else Grid(search.grid)
    )
    with progress_bar(search.progress, total=splits.size, unit="fold") as bar:
        errors = iterative_errors(rows, splits, objective, name, grid, bar)
    return Scores(grid, errors, partial(solve_iteratively, rows), width)


def checked_sparse_rows(
    request: Request, rows: Rows, splits: Splits, objective: Objective
) -> Centred:
    """Having checked their values, and that each split has rows to be trained on."""
    centred = centred_rows(rows, objective)
    request.require_valid(centred.totals.usable)
    counted = ~rows.deleted()
    if not all(counted[splits.train_rows(split)].any() for split in range(splits.size)):
        raise ValueError(_TOO_FEW)
    return centred


def _by_sparse_kernel(search: Tuning, rows: Rows, objective: Objective) -> Scores | None:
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
    errors = errors_of_rows(counted, basis, grid, search.fixed_sum, search.by_row)
    return Scores(grid, errors, partial(solve_iteratively, rows))


def _by_kernel(search: Tuning, rows: Rows, objective: Objective) -> Scores | None:
    backend, splits, grid, n = rows.backend, search.splits, search.grid, rows.sizes[0]
    sets = splits and left_out(splits, n)
    if (splits and sets is None) or n < 3:
        return None
    with rows.sharing():
        total = keep_rows(rows)
    search.request.require_valid(total.usable)
    known = decompose(total, objective.with_penalty(l2=total.eps))
    if grid is None:
        variances = backend.to_host(known.values)[..., 0].astype(np.float64)
        if not (variances.max(axis=-1) > 0).all() or objective.penalty.weights is not None:
            return None
        grid = ridge_grid(variances, column_widths(total, objective), total).values
    if (
        not is_accurate(known, grid.min(), rows.single)
        or (backend.to_host(total.count[0]) < n).any()
    ):
        return None

    solve = partial(solve_wide, total, source=rows, known=known)
    if not sets:
        basis = basis_of(rows, known, intercept=objective.intercept)
        errors = errors_of_rows(rows, basis, grid, search.fixed_sum, search.by_row)
        return Scores(grid, errors, solve)
    with progress_bar(search.progress, total=len(sets), unit="fold") as bar:
        return Scores(
            grid, errors_of_splits(rows, known, sets, grid, objective.intercept, bar), solve
        )


def _by_spectra(search: Tuning, rows: Rows, objective: Objective) -> Scores | None:
    backend, grid, splits = rows.backend, search.grid, search.splits
    assert splits is not None
    parts = with_products(compress_parts(rows, splits.parts, square=False))
    weight = held_out_weight(search.request, splits, parts.compressed)
    moments = _of_all_rows(parts, backend.from_host(splits.whole[None], backend.widest_float))
    if surely(moments.out_of_range):
        return None
    grid = grid_of_moments(moments, objective).values if grid is None else grid
    with progress_bar(search.progress, total=splits.size, unit="fold") as bar:
        errors = quick_errors(parts, splits, objective, grid, bar)
    if errors is None:
        return None
    errors = _pooled_error(errors, parts.compressed.weight, weight)
    return Scores(grid, errors, partial(solve_least_squares, rows, moments=moments))


def _by_folds(search: Tuning, rows: Rows, objective: Objective) -> Scores:
    name, grid, splits = search.name, search.grid, search.splits
    assert splits is not None
    stack = compress_parts(rows, splits.parts)
    weight = held_out_weight(search.request, splits, stack)
    grid, width = (
        automatic_grid(stack, splits.whole, objective, name) if grid is None else Grid(grid)
    )
    with progress_bar(search.progress, total=splits.size, unit="fold") as bar:
        each = unstacked(stack)
        errors = careful_errors(each, splits, objective, name, grid, bar)
    solve = partial(solve_squared, union(each, splits.whole), source=rows)
    return Scores(grid, _divided(errors, weight), solve, width)


@kernel
def _of_all_rows(parts: Parts, counts: Array) -> Moments:
    return tree_map(lambda stack: stack[..., 0, :, :], pooled(parts, counts).moments)


@kernel
def _pooled_error(errors: Array, weights: Array, total: Array) -> Array:
    """Over all held-out rows, from the error of each split."""
    tested = weights[..., : errors.shape[-3], :, :]
    return backend_of(errors).xp.sum(errors * tested, axis=-3) / total


@kernel
def _divided(errors: Array, weight: Array) -> Array:
    return errors / weight


def held_out_weight(request: Request, splits: Splits, parts: Compressed) -> Array:
    """Of all test sets together, having checked that each has rows to be trained on."""
    backend = parts.backend
    if np.isnan(backend.to_host(parts.y_mean[1])).any():
        request.raise_bad_values()
    weights = backend.to_host(parts.weight)[..., 0, 0]
    held = weights[..., : splits.size]
    if splits.train is None and ((held > 0).sum(axis=-1) < 2).any():
        raise ValueError(_TOO_FEW)
    if splits.train is not None and not (
        (weights @ splits.train.T > 0).all() and held.any(axis=-1).all()
    ):
        raise ValueError(
            "A training set, or every test set, has no usable rows: each has a missing value "
            "or zero weight. Use other folds."
        )
    return backend.from_host(held.sum(axis=-1)[..., None, None], backend.widest_float)


def _by_normal_leverages(search: Tuning, rows: Rows, objective: Objective) -> Scores | None:
    moments, grid = first_pass(rows, Goal(SCORING_ERROR[rows.single])), search.grid
    assert grid is not None
    if surely(~moments.totals.usable):
        return None
    errors = quick_leave_one_out(rows, moments, objective, grid, search.fixed_sum, search.by_row)
    if errors is None:
        return None
    errors = errors if search.by_row else errors[:, 0, :]
    return Scores(grid, errors, partial(solve_least_squares, rows, moments=moments))


def _by_leverages(search: Tuning, rows: Rows, objective: Objective) -> Scores:
    backend, total, grid = rows.backend, compress_strictly(rows), search.grid
    search.request.require_valid(total.usable)
    if surely(total.n_rows < 2):
        raise ValueError(_TOO_FEW)
    if grid is None:
        stack = tree_map(lambda values: values[..., None, :, :], total)
        grid = automatic_grid(stack, np.ones(1), objective, "l2").values
    errors = [
        leave_one_out(
            *tree_map(operator.itemgetter((*at, ...)), (rows, total)),
            objective,
            grid,
            search.fixed_sum,
            search.by_row,
        )
        for at in np.ndindex(*rows.batch)
    ]
    shape = (len(grid), rows.sizes[0], -1) if search.by_row else (*rows.batch, len(grid), -1)
    errors = backend.xp.reshape(backend.xp.stack(errors), shape)
    return Scores(grid, errors, partial(solve_squared, total, source=rows))
