"""`fit_cv`: choose a penalty by how well it predicts rows that the fit did not see."""

from typing import Any

import numpy as np

from ..._backends import Array, public, record, updated
from ..._compress.compressed import merge
from ..._compress.factor import compress_strictly
from ..._errors import warn
from ..._inputs.frames import pandas_index
from ..._matrix.rows import Rows
from ..._model.model import LinearModel
from ..._model.penalty import Options
from ..._solvers.choose import solve_squared
from ..._solvers.solution import Solution
from ..path import read_grid, split_penalties
from ..request import read_request
from .folds import fold_errors, fold_members
from .grids import automatic_grid
from .leave_one_out import leave_one_out


@record
class CrossValidation:
    """The outcome of `fit_cv`."""

    model: LinearModel
    """The fit of all rows at the best penalty."""
    best: Array
    """The penalty with the least error: one number, or one for each target."""
    grid: Array
    errors: Array
    """The weighted mean squared error over all held-out rows, by grid value and target."""


@public
def fit_cv(
    X: Any,
    y: Any,
    *,
    weights: Any = None,
    fit_intercept: bool = True,
    l1: Any = 0,
    l2: Any = None,
    scale_penalty: bool = False,
    missing: str = "raise",
    folds: Any = 5,
    shuffle: bool = False,
    seed: int = 0,
    per_target: bool = False,
    progress: bool = False,
) -> CrossValidation:
    """Cross-validate a grid of `l1` or of `l2`, and fit at the best value.

    Args:
        l1, l2: One is a list of values or "auto". With neither given, `l2` is "auto".
        folds: A count of contiguous blocks, an array with a fold label for each row, or "loo"
            to leave out one row at a time.
        shuffle: Deal rows into a count of folds at random, from `seed`.
        per_target: Choose a penalty for each target, and not one for their mean error.

    The other options are those of `fit`.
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
    by_leverage = leave_one and name == "l2" and request.options.l1 is None and not scale_penalty
    members: list[Any] = [slice(None)]
    if not by_leverage:
        members = fold_members(n if leave_one else folds, rows, shuffle, seed, pandas_index(X, y))

    def solve(rows: Rows, options: Options) -> tuple[Solution, Array, Array, Array]:
        pieces = (rows.take(m) if isinstance(m, slice) else rows.gather(m) for m in members)
        parts = [compress_strictly(piece) for piece in pieces]
        total = merge(*parts)
        request.require_valid(total.usable)
        parts = [part for part in parts if backend.surely(part.weight > 0)]
        if (int(total.n_rows) if by_leverage else len(parts)) < 2:
            raise ValueError(
                "Fewer than two folds have rows that count, so none can be held out. Use other "
                "folds, or shuffle=True."
            )
        values = automatic_grid(total, options, name) if grid is None else grid
        if by_leverage:
            errors = leave_one_out(rows, total, options, values)
        else:
            errors = fold_errors(parts, options, name, values, progress)
        known = np.nan_to_num(backend.to_host(errors).astype(np.float64), nan=np.inf)
        known = known if per_target else known.mean(axis=-1, keepdims=True)
        best = backend.from_host(values[known.argmin(axis=0)], backend.wide)
        solution = solve_squared(total, updated(options, **{name: best}), rows=rows)
        return solution, best, backend.from_host(values, backend.wide), errors

    solution, best, values, errors = backend.call_opaque(
        solve, rows, request.options, gradient="fit_cv"
    )
    model = request.with_penalty(name, best).iterated_model(solution)
    if grid is not None and not per_target:
        _warn_at_edge(name, backend.to_host(best).item(), backend.to_host(values))
    best = request.layout.per_target(best) if per_target else best[0, 0]
    errors = request.layout.per_target(backend.cast(errors, rows.dtype))
    return CrossValidation(model, best, values, errors)


def _warn_at_edge(name: str, best: float, grid: np.ndarray) -> None:
    if grid.min() < grid.max() and best in (grid.min(), grid.max()) and best > 0:
        way = "smaller" if best == grid.min() else "larger"
        warn(
            f"The best {name}, {best:.3g}, is at the edge of the grid. Add {way} values, or pass "
            f'{name}="auto".',
            UserWarning,
        )
