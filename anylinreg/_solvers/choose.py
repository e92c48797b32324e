"""The one choice of a solver. It changes the time of a fit, never its fields or its accuracy."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np

from .._backends import Array, is_eager
from .._compress.compressed import Compressed
from .._compress.factor import compress_strictly
from .._compress.wide import is_wide
from .._matrix.batches import in_chunks
from .._matrix.rows import Rows
from .._objective.losses import Custom, Huber, Quantile
from .._objective.penalty import Objective
from .._progress import log
from .direct.adjoint import exact_gradient
from .direct.factorize import suits_normal_equations
from .direct.kernel_ridge import solve_wide
from .direct.least_squares import solve_least_squares
from .direct.path import ridge_path
from .direct.residuals import Source
from .iterative.centred import is_too_wide
from .iterative.first import is_worth_trying, try_iteration
from .iterative.solve import iterative_path, solve_iteratively
from .lasso.screening import is_worth_screening, solve_screened
from .lasso.solve import lasso_path, solve_lasso
from .robust.huber import solve_huber
from .robust.quantile import solve_quantile
from .solution import Solution

Data = Rows | Compressed

BATCHED_COLUMNS = 32
"""Up to so many columns, the factors of hundreds of windows fit in a cache side by side."""


class Route(NamedTuple):
    name: str
    solve: Callable[..., Solution] | None
    """Of the data and the objective. None for descent, whose settings and history need more."""
    gradient: Any
    """The rule that autodiff gets, or the name in the error that it raises."""


NORMAL = Route("normal equations", partial(in_chunks, solve_least_squares), exact_gradient)
WATCHED = NORMAL._replace(solve=partial(in_chunks, partial(solve_least_squares, watched=True)))
KERNEL = Route("kernel", solve_wide, "a fit of a Compressed")
FACTORED = Route("factor", solve_least_squares, "a fit of a Compressed")
LASSO = Route("lasso", solve_lasso, "a fit with l1")
SCREENED = LASSO._replace(name="screened lasso", solve=solve_screened)
HUBER = Route("Huber", solve_huber, "a fit with Huber loss")
QUANTILE = Route("quantile", solve_quantile, "a fit with Quantile loss")
ITERATIVE = Route("iterative", solve_iteratively, "a fit of a sparse X")
DESCENT = Route("descent", None, "gradient descent")


def choose(data: Data, objective: Objective, descend: bool = False, watched: bool = False) -> Route:
    """The best solver of an objective on data of this shape, unless the caller asked to descend.

    If autodiff has `watched` the inputs, a solver keeps what it can for the gradient.
    """
    kind, penalty, rows = type(objective.loss), objective.penalty, isinstance(data, Rows)
    sparse = isinstance(data, Rows) and data.X.is_sparse
    one_ridge = penalty.l2 is not None and penalty.l2.shape[-1] == 1
    kinked = penalty.l1 is not None or penalty.bounds is not None
    # Once they are centred, n rows span n - 1 directions.
    m, p = (data.sizes[0] - 1, data.sizes[1]) if isinstance(data, Rows) else data.factor.shape[-2:]
    if descend or kind is Custom or (kind is Huber and kinked):
        route = DESCENT
    elif kind is Huber:
        route = HUBER
    elif kind is Quantile:
        route = QUANTILE
    elif isinstance(data, Rows) and sparse and is_too_wide(data):
        route = ITERATIVE
    elif kinked and p:
        route = (
            SCREENED if isinstance(data, Rows) and is_worth_screening(data, objective) else LASSO
        )
    elif isinstance(data, Rows) and suits_normal_equations(data, objective):
        route = WATCHED if watched else NORMAL
    else:
        ridge = m < p and penalty.l2 is not None and penalty.holds_every_target()
        # Several ridges fall back on several factors, by a branch that a trace cannot take.
        route = KERNEL if ridge and (one_ridge or is_eager(data, objective)) else FACTORED
        if rows:
            route = Route(route.name, partial(in_chunks, route.solve), exact_gradient)  # type: ignore[arg-type]
    if (
        sparse
        and route.solve
        and kind not in (Huber, Quantile)
        and is_worth_trying(data, objective)
    ):
        solve = partial(_iterate_first, route.solve)
        route = Route(f"iterative, or else {route.name}", solve, ITERATIVE.gradient)
    if sparse and callable(route.gradient):
        route = route._replace(gradient=ITERATIVE.gradient)
    log.debug("solver: %s", route.name)
    return route


def choose_for_windows(rows: Rows, objective: Objective) -> str:
    """What solves the running sums of many windows: "batched Cholesky", "normal equations" or
    "factors", which `solve_squared` then takes."""
    backend, penalty = rows.backend, objective.penalty
    one_ridge = not penalty.kinked and (penalty.l2 is None or penalty.l2.shape[-1] == 1)
    plain = one_ridge and penalty.l2 is None and objective.intercept
    cheap_calls = backend.on_host and not backend.compiles
    if plain and cheap_calls and 0 < rows.sizes[1] <= BATCHED_COLUMNS:
        name = "batched Cholesky"
    else:
        name = NORMAL.name if one_ridge and suits_normal_equations(rows, objective) else "factors"
    log.debug("solver: windows, by %s", name)
    return name


def _iterate_first(solve: Callable[..., Solution], rows: Rows, objective: Objective) -> Solution:
    return try_iteration(rows, objective) or solve(rows, objective)


def solve_squared(data: Data, objective: Objective, source: Source | None = None) -> Solution:
    """For an objective of squared loss. A `Compressed` may come with a `source` to refine on."""
    solve = choose(data, objective).solve
    assert solve is not None
    return solve(data, objective) if source is None else solve(data, objective, source)


def solve_path(
    data: Data,
    objective: Objective,
    name: str,
    grid: np.ndarray,
    progress: bool = False,
    compressed: Compressed | None = None,
) -> Solution:
    """The solutions for a grid of the penalty `name`, along a new first axis. The rows may have
    been `compressed` already."""
    rows = data if isinstance(data, Rows) else None
    objective = objective.with_penalty(**{name: as_path(grid, data)})
    if rows is not None and is_too_wide(rows):
        return iterative_path(rows, objective, name, grid, progress)
    worthwhile = not compressed and is_worth_trying(data, objective, len(grid))
    if rows and worthwhile and (found := try_iteration(rows, objective, (name, grid))):
        return found
    if rows and not compressed and _suits_eigenvectors(rows, objective, grid):
        return ridge_path(rows, objective, rows)
    if compressed is None:
        compressed = compress_strictly(rows, leftover=False) if rows else cast(Compressed, data)
    if objective.penalty.kinked:
        return lasso_path(compressed, objective, name, progress, rows)
    return ridge_path(compressed, objective, rows)


def _suits_eigenvectors(rows: Rows, objective: Objective, grid: np.ndarray) -> bool:
    """Those of the Gram matrix serve a path of ridges, if it is more precise than the data."""
    ridge = not objective.penalty.kinked and grid.all() and is_eager(rows, objective)
    return bool(ridge and rows.dtype != rows.backend.widest_float and not is_wide(rows))


def as_path(values: np.ndarray, data: Data) -> Array:
    """Settings along a new first axis, to broadcast against the arrays of a problem."""
    stack = values.reshape(-1, *[1] * (len(data.batch) + 2))
    return data.backend.from_host(stack, data.backend.widest_float)
