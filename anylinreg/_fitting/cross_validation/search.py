"""`fit_cv`: choose a penalty by how well it predicts rows that the fit did not see."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from ..._backends import (
    Array,
    ArrayLike,
    DType,
    backend_of,
    kernel,
    public,
    record,
    surely,
    tree_map,
)
from ..._compress.compressed import Compressed, select
from ..._compress.factor import compress_strictly
from ..._compress.moments import Moments
from ..._compress.pooling import Parts, pooled, with_products
from ..._compress.wide import is_wide
from ..._errors import warn
from ..._inputs.layout import Layout, per_problem
from ..._inputs.options import Missing, read_grid, split_penalties
from ..._matrix.precision import Pair
from ..._matrix.rows import Rows
from ..._model.model import LinearModel
from ..._model.penalty import Objective
from ..._progress import progress_bar
from ..._solvers.choose import solve_squared
from ..._solvers.exact.tall import solve_tall
from ..._solvers.solution import Solution
from ..request import Request, read_request
from .folds import careful_errors, quick_errors, union
from .grids import automatic_grid
from .leave_one_out import leave_one_out
from .splits import Splits, compress_parts, read_splits

_TOO_FEW = (
    "Fewer than two folds have rows that count, so none can be held out. Use other folds, or "
    "shuffle=True."
)


@record
class CrossValidation:
    """The result of `fit_cv`.

    Attributes
    ----------
    model : LinearModel
        The fit of all rows at the best penalty.
    best : array of shape (), or (k,) with `per_target`
        The penalty with the least error.
    grid : array of shape (g,)
        The penalties that were tried.
    errors : array of shape (g,) or (g, k)
        The weighted mean squared error over all held-out rows, by grid value and target.

    Examples
    --------
    >>> X, y, _ = alr.data.simulate(60, 20, noise=5)
    >>> result = alr.fit_cv(X, y, l2=[0.001, 1, 1000])
    >>> print(result.best, result.grid[result.errors.argmin()], result.model.l2)
    1.0 1.0 1.0
    """

    model: LinearModel
    best: Array
    grid: Array
    errors: Array


class _Search(NamedTuple):
    request: Request
    name: str
    grid: np.ndarray | None
    """None for an automatic one."""
    splits: Splits | None
    """None leaves one row out at a time, by leverages."""
    per_target: bool
    progress: bool


@public
def fit_cv(
    X: ArrayLike,
    y: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    fit_intercept: bool = True,
    l1: ArrayLike | Literal["auto"] = 0,
    l2: ArrayLike | Literal["auto"] | None = None,
    scale_penalty: bool = False,
    missing: Missing = "raise",
    folds: int | ArrayLike | Literal["loo"] = 5,
    shuffle: bool = False,
    seed: int = 0,
    per_target: bool = False,
    progress: bool = False,
) -> CrossValidation:
    """Cross-validate a grid of `l1` or of `l2`, and fit all rows at the best value.

    Parameters
    ----------
    X : array or frame of shape (n,) or (n, p)
    y : array, series or frame of shape (n,) or (n, k)
    l1, l2 : float, list of shape (g,) or "auto"
        One is the grid, and the other a number. "auto" takes a grid from the data. With neither
        given, `l2` is "auto".
    weights, fit_intercept, scale_penalty, missing
        As for `fit`.
    folds : int, array of shape (n,) or "loo", default 5
        A number of contiguous blocks; a fold label for each row; or "loo", to leave out one row
        at a time.
    shuffle : bool, default False
        Deal the rows into a number of folds at random.
    seed : int, default 0
        Of that shuffle.
    per_target : bool, default False
        Choose a penalty for each target, and not one for their mean error.
    progress : bool, default False
        Show a bar.

    Returns
    -------
    CrossValidation

    Raises
    ------
    ValueError, TypeError
        If the input is bad or traced, or fewer than two folds have rows that count.

    Warns
    -----
    UserWarning
        If the best value is at the edge of your grid.

    Examples
    --------
    >>> X, y, _ = alr.data.simulate(200, coef=[3, 0, 0, -2])
    >>> alr.fit_cv(X, y, l1="auto").model.coef.round().tolist()[::3]
    [3.0, -2.0]
    """
    name, others = split_penalties(l1, 0 if l2 is None else l2)
    if name is None and l2 is not None:
        raise ValueError('fit_cv needs a grid: pass a list of values, or "auto", as l1 or as l2.')
    name = name or "l2"
    given = {"l1": l1, "l2": "auto" if l2 is None else l2}[name]
    grid = None if isinstance(given, str) and given == "auto" else read_grid(given, name)
    request = read_request(X, y, weights, fit_intercept, *others, scale_penalty, missing)
    rows = request.require_rows("fit_cv")
    request.require_values("fit_cv")
    backend, n = rows.backend, rows.sizes[0]

    leave_one = isinstance(folds, str) and folds == "loo"
    # Leverages are exact only if leaving a row out changes neither the active set nor the metric.
    penalty, splits = request.objective.penalty, None
    if not (leave_one and name == "l2" and penalty.l1 is None and not penalty.scaled):
        splits = read_splits(n if leave_one else folds, rows, shuffle, seed, X, y)
    solve = partial(_search, _Search(request, name, grid, splits, per_target, progress))
    solution, best, values, errors = backend.call_opaque(
        solve, rows, request.objective, gradient="fit_cv"
    )
    model = request.with_penalty(name, best).model(solution)
    if grid is not None and not per_target:
        _warn_at_edge(name, backend.to_host(best), backend.to_host(values))
    shape = partial(_shaped, layout=request.layout, per_target=per_target, dtype=rows.dtype)
    best, errors = backend.call(shape, best, errors)
    return CrossValidation(model, best, values, errors)


@kernel
def _shaped(best: Array, errors: Array, *, layout: Layout, per_target: bool, dtype: DType) -> Pair:
    backend = backend_of(best)
    errors = layout.per_target(
        backend.cast(backend.xp.moveaxis(errors, -2, 0), dtype)[..., None, :]
    )
    return layout.per_target(best) if per_target else per_problem(best), errors


def _search(
    search: _Search, rows: Rows, objective: Objective
) -> tuple[Solution, Array, Array, Array]:
    """The fit at the best penalty, that penalty, the grid and its errors, (..., g, k)."""
    backend = rows.backend
    grid, errors, solve = (_by_folds if search.splits else _by_leverages)(search, rows, objective)
    known = np.nan_to_num(backend.to_host(errors).astype(np.float64), nan=np.inf)
    known = known if search.per_target else known.mean(axis=-1, keepdims=True)
    best = backend.from_host(grid[known.argmin(axis=-2, keepdims=True)], backend.wide)
    solution = solve(objective.with_penalty(**{search.name: best}))
    return solution, best, backend.from_host(grid, backend.wide), errors


_Scores = tuple[np.ndarray, Array, Callable[[Objective], Solution]]
"""The grid, its errors, and the quickest way to fit all rows."""


def _by_folds(search: _Search, rows: Rows, objective: Objective) -> _Scores:
    backend, name, grid, splits = rows.backend, search.name, search.grid, search.splits
    assert splits is not None
    stack = compress_parts(rows, splits.parts)
    weight = _held_out_weight(search, stack)
    grid = automatic_grid(stack, splits.whole, objective, name) if grid is None else grid
    ridge = name == "l2" and objective.penalty.l1 is None and grid.min() > 0
    with progress_bar(search.progress, total=splits.count, unit="fold") as bar:
        if ridge and not is_wide(rows):
            parts = with_products(stack)
            if (errors := quick_errors(parts, splits, objective, grid, bar)) is not None:
                moments = _of_all_rows(parts, backend.from_host(splits.whole[None], backend.wide))
                return grid, _divided(errors, weight), partial(solve_tall, rows, moments=moments)
        each = [select(stack, stack.batch[-1:], i, len(rows.batch)) for i in range(stack.batch[-1])]
        errors = careful_errors(each, splits, objective, name, grid, bar)
    return (
        grid,
        _divided(errors, weight),
        partial(solve_squared, union(each, splits.whole), source=rows),
    )


@kernel
def _of_all_rows(parts: Parts, counts: Array) -> Moments:
    return tree_map(lambda stack: stack[..., 0, :, :], pooled(parts, counts))


@kernel
def _divided(errors: Array, weight: Array) -> Array:
    return errors / weight


def _held_out_weight(search: _Search, parts: Compressed) -> Array:
    """Of all test sets together, having checked that each has rows to be trained on."""
    backend, splits = parts.backend, search.splits
    assert splits is not None
    if np.isnan(backend.to_host(parts.y_mean[1])).any():
        search.request.raise_bad_values()
    weights = backend.to_host(parts.weight)[..., 0, 0]
    held = weights[..., : splits.count]
    if splits.train is None and ((held > 0).sum(axis=-1) < 2).any():
        raise ValueError(_TOO_FEW)
    if splits.train is not None and not (
        (weights @ splits.train.T > 0).all() and held.any(axis=-1).all()
    ):
        raise ValueError(
            "A training set, or every test set, has no rows that count: each has a missing value "
            "or zero weight. Use other folds."
        )
    return backend.from_host(held.sum(axis=-1)[..., None, None], backend.wide)


def _by_leverages(search: _Search, rows: Rows, objective: Objective) -> _Scores:
    backend, total, grid = rows.backend, compress_strictly(rows), search.grid
    search.request.require_valid(total.usable)
    if surely(total.n_rows < 2):
        raise ValueError(_TOO_FEW)
    if grid is None:
        stack = tree_map(lambda values: values[..., None, :, :], total)
        grid = automatic_grid(stack, np.ones(1), objective, "l2")
    errors = [
        leave_one_out(*tree_map(operator.itemgetter((*at, ...)), (rows, total)), objective, grid)
        for at in np.ndindex(*rows.batch)
    ]
    errors = backend.xp.reshape(backend.xp.stack(errors), (*rows.batch, len(grid), -1))
    return grid, errors, partial(solve_squared, total, source=rows)


def _warn_at_edge(name: str, best: np.ndarray, grid: np.ndarray) -> None:
    at_edge = best[np.isin(best, [grid.min(), grid.max()]) & (best > 0)] if np.ptp(grid) else []
    if len(at_edge):
        way = "smaller" if at_edge[0] == grid.min() else "larger"
        which = f" of {len(at_edge)} of the {best.size} problems" if best.size > 1 else ""
        warn(
            f"The best {name}{which}, {at_edge[0]:.3g}, is at the edge of the grid. Add {way} "
            f'values, or pass {name}="auto".',
            UserWarning,
        )
