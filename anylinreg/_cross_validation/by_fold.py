"""The error on each test set by itself, for any number of grids, from one reading of the rows."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from .._backends import Array, kernel
from .._compress.compressed import Compressed
from .._compress.pooling import with_products
from .._compress.wide import is_wide
from .._fitting.request import Request
from .._matrix.rows import Rows
from .._objective.penalty import Objective
from .._progress import progress_bar
from .._solvers.choose import solve_squared
from .._solvers.iterative.centred import is_too_wide
from .._solvers.iterative.solve import solve_iteratively
from .._solvers.small import small_problem
from .._solvers.solution import Solution
from .._tolerances import PATH_FACTORS
from .folds import errors_by_split, quick_errors, union
from .iterative import squares_of_split
from .scores import checked_sparse_rows, held_out_weight
from .splits import Splits, compress_parts, unstacked


class Folds(NamedTuple):
    heaviest: float
    """The least l1 at which a fit of all rows, with no bounds or with `(0, None)`, is zero."""
    errors: Callable[[Objective, str, np.ndarray], np.ndarray]
    """For a grid of the named penalty: the weighted mean squared errors, (splits, g, k). They are
    NaN for a test set that has no weight."""
    solve: Callable[[Objective], Solution]
    """Fits all rows, from what is already known of them."""


def read_folds(request: Request, splits: Splits, rows: Rows, objective: Objective) -> Folds:
    """Of one problem."""
    if is_too_wide(rows):
        cross = checked_sparse_rows(request, rows, splits, objective).cross
        errors = partial(_by_iteration, rows, splits)
        solve = partial(solve_iteratively, rows)
    else:
        stack = compress_parts(rows, splits.parts)
        held_out_weight(request, splits, stack)
        parts = unstacked(stack)
        whole = union(parts, splits.whole)
        cross = _cross(whole, objective)
        errors = partial(_by_factors, parts, splits)
        solve = partial(solve_squared, whole, source=rows)
    slopes = 2 * rows.backend.to_host(cross)
    heaviest = (abs(slopes) if objective.penalty.bounds is None else slopes).max(initial=0)
    return Folds(float(heaviest), errors, solve)


def ridge_r2(
    request: Request, splits: Splits, alphas: np.ndarray, rows: Rows, objective: Objective
) -> np.ndarray | None:
    """The R² on each test set, (splits, g, k), of ridges whose penalty is `alphas` beside the
    summed loss. None where principal components cannot give it."""
    if is_too_wide(rows) or is_wide(rows) or not alphas.min() > 0:
        return None
    if rows.X.is_sparse and len(alphas) <= PATH_FACTORS:  # a fit for each takes less time
        return None
    backend, parts = rows.backend, with_products(compress_parts(rows, splits.parts, square=False))
    stack = parts.compressed
    held_out_weight(request, splits, stack)
    squares = backend.column_norms(stack.targets) ** 2 + stack.leftover**2
    weights, variances = (backend.to_host(v).astype(np.float64) for v in (stack.weight, squares))
    variances = variances[: splits.size]
    if not (variances > 0).all():
        return None
    weights = weights[: splits.size if splits.train is None else None, 0, 0]
    totals = splits.counts(np.arange(splits.size)) @ weights
    with progress_bar(False) as bar:
        errors = quick_errors(parts, splits, objective, alphas, bar, 1 / totals)
    return None if errors is None else 1 - backend.to_host(errors) / variances


@kernel
def _cross(compressed: Compressed, objective: Objective) -> Array:
    """The covariance of X with y."""
    problem = small_problem(compressed, objective)
    return compressed.backend.inner(problem.X, problem.y)


def _by_factors(
    parts: list[Compressed], splits: Splits, objective: Objective, name: str, grid: np.ndarray
) -> np.ndarray:
    to_host, each = parts[0].backend.to_host, errors_by_split(parts, splits, objective, name, grid)
    return np.stack(
        [np.where(to_host(weight) > 0, to_host(found), np.nan) for found, weight in each]
    )


def _by_iteration(
    rows: Rows, splits: Splits, objective: Objective, name: str, grid: np.ndarray
) -> np.ndarray:
    each = (squares_of_split(rows, splits, i, objective, name, grid) for i in range(splits.size))
    with np.errstate(invalid="ignore"):
        return np.stack([rows.backend.to_host(squares / weight) for squares, weight in each])
