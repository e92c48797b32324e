"""`fit_path`: a whole grid of penalties at once."""

import math
from typing import Any

import numpy as np

from .._backends import backend_of, public
from .._compress.compressed import Compressed
from .._compress.factor import compress_strictly
from .._errors import require_memory
from .._inputs.arrays import as_array
from .._matrix.rows import Rows
from .._model.model import LinearModel
from .._model.penalty import Options
from .._solvers.choose import solve_path, stacked
from .._solvers.solution import Solution
from .request import read_request


@public
def fit_path(
    X: Any,
    y: Any = None,
    *,
    weights: Any = None,
    fit_intercept: bool = True,
    l1: Any = 0,
    l2: Any = 0,
    scale_penalty: bool = False,
    missing: str = "raise",
    progress: bool = False,
) -> LinearModel:
    """Fit for each value in a grid of `l1` or of `l2`, reading the rows once.

    The grid becomes the model's first axis, in the order given: `path[i]` is the fit for value
    i, and `path.score(X_val, y_val)` compares them all. The options are those of `fit`.
    """
    name, others = split_penalties(l1, l2)
    if name is None:
        raise ValueError(
            "fit_path needs a grid: pass a list of values as l1 or as l2. For one value, use fit."
        )
    grid = read_grid({"l1": l1, "l2": l2}[name], name)
    request = read_request(X, y, weights, fit_intercept, *others, scale_penalty, missing)
    backend, (p, k), batch = request.backend, request.sizes, request.data.batch
    size = 24 * len(grid) * p * k * math.prod(batch)
    remedy = "Use a shorter grid, or fit_cv, which keeps no path."
    require_memory(backend, size, f"A path of {len(grid)} fits", remedy)

    def solve(data: Rows | Compressed, options: Options) -> Solution:
        if isinstance(data, Compressed):
            return solve_path(data, options, name, grid, progress)
        compressed = compress_strictly(data, leftover=False)
        return solve_path(compressed, options, name, grid, progress, data)

    solution = backend.call_opaque(solve, request.data, request.options, gradient="fit_path")
    return request.with_penalty(name, stacked(grid, request.data)).iterated_model(solution)


def split_penalties(l1: Any, l2: Any) -> tuple[str | None, tuple[Any, Any]]:
    """Which penalty is a grid (or "auto"), and both penalties with 0 in its place."""
    grids = [
        isinstance(value, str) or as_array(value, name).ndim > 0
        for name, value in (("l1", l1), ("l2", l2))
    ]
    if all(grids):
        raise ValueError("Only one of l1 and l2 can be a grid. Give the other one number.")
    return ("l1", (0, l2)) if grids[0] else ("l2", (l1, 0)) if grids[1] else (None, (l1, l2))


def read_grid(values: Any, name: str) -> np.ndarray:
    if isinstance(values, str):
        raise ValueError(f'{name} must be a list of numbers, or in fit_cv "auto"; got {values!r}.')
    array = as_array(values, name)
    if backend_of(array).is_watched(array):
        raise NotImplementedError(
            f"A grid of {name} cannot be traced or differentiated. Detach it."
        )
    grid = backend_of(array).to_host(array).astype(np.float64)
    if grid.ndim != 1 or not (grid.size and np.isfinite(grid).all() and (grid >= 0).all()):
        raise ValueError(f"The values of {name} must be finite and not negative; got {values}.")
    return grid
