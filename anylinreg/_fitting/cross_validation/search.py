"""`fit_cv`: choose a penalty by how well it predicts rows that the fit did not see."""

from __future__ import annotations

from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np

from ..._backends import Array, ArrayLike, public, record, surely
from ..._compress.compressed import merge
from ..._compress.factor import compress_strictly
from ..._errors import warn
from ..._inputs.frames import pandas_index
from ..._inputs.options import Missing, read_grid, split_penalties
from ..._matrix.rows import Rows
from ..._model.model import LinearModel
from ..._model.penalty import Objective
from ..._solvers.choose import solve_squared
from ..._solvers.solution import Solution
from ..request import Request, read_request
from .folds import fold_errors, fold_members
from .grids import automatic_grid
from .leave_one_out import leave_one_out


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
    folds: list[Any] | None
    """The rows of each fold. None leaves one row out at a time, by leverages."""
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
    rows = request.require_single("fit_cv")
    request.require_values("fit_cv")
    backend, n = rows.backend, rows.sizes[0]
    leave_one = isinstance(folds, str) and folds == "loo"
    # Leverages are exact only if leaving a row out changes neither the active set nor the metric.
    penalty, members = request.objective.penalty, None
    if not (leave_one and name == "l2" and penalty.l1 is None and not penalty.scaled):
        members = fold_members(n if leave_one else folds, rows, shuffle, seed, pandas_index(X, y))

    solve = partial(_search, _Search(request, name, grid, members, per_target, progress))
    solution, best, values, errors = backend.call_opaque(
        solve, rows, request.objective, gradient="fit_cv"
    )
    model = request.with_penalty(name, best).model(solution)
    if grid is not None and not per_target:
        _warn_at_edge(name, backend.to_host(best).item(), backend.to_host(values))
    best = request.layout.per_target(best) if per_target else best[0, 0]
    errors = request.layout.per_target(backend.cast(errors, rows.dtype))
    return CrossValidation(model, best, values, errors)


def _search(
    search: _Search, rows: Rows, objective: Objective
) -> tuple[Solution, Array, Array, Array]:
    """The fit at the best penalty, that penalty, the grid and its errors."""
    backend, name, members = rows.backend, search.name, search.folds or [slice(None)]
    parts = [
        compress_strictly(rows.take(m) if isinstance(m, slice) else rows.gather(m)) for m in members
    ]
    total = merge(*parts)
    search.request.require_valid(total.usable)
    parts = [part for part in parts if surely(part.weight > 0)]
    if (len(parts) if search.folds else int(total.n_rows)) < 2:
        raise ValueError(
            "Fewer than two folds have rows that count, so none can be held out. Use other "
            "folds, or shuffle=True."
        )
    grid = automatic_grid(total, objective, name) if search.grid is None else search.grid
    if search.folds:
        errors = fold_errors(parts, objective, name, grid, search.progress)
    else:
        errors = leave_one_out(rows, total, objective, grid)
    known = np.nan_to_num(backend.to_host(errors).astype(np.float64), nan=np.inf)
    known = known if search.per_target else known.mean(axis=-1, keepdims=True)
    best = backend.from_host(grid[known.argmin(axis=0)], backend.wide)
    solution = solve_squared(total, objective.with_penalty(**{name: best}), rows)
    return solution, best, backend.from_host(grid, backend.wide), errors


def _warn_at_edge(name: str, best: float, grid: np.ndarray) -> None:
    if grid.min() < grid.max() and best in (grid.min(), grid.max()) and best > 0:
        way = "smaller" if best == grid.min() else "larger"
        warn(
            f"The best {name}, {best:.3g}, is at the edge of the grid. Add {way} values, or pass "
            f'{name}="auto".',
            UserWarning,
        )
