"""The default solvers of the squared loss: the closed form, and for l1 the active set."""

import functools

import numpy as np

from .._backends import Array, tree_map, updated
from .._compress.compressed import Compressed
from .._compress.factor import compress_strictly
from .._matrix.rows import Rows
from .._model.losses import Squared
from .._model.penalty import Options
from .descent.plan import choose
from .descent.settings import GradientDescent
from .descent.solve import descend
from .exact.residuals import Source
from .exact.solve import ridge_path, solve_compressed, solve_exact
from .lasso.solve import lasso_path, solve_lasso
from .solution import Solution

_MANY_TARGETS = 32
"""Targets share the products of a descent, but not the solves of an active set."""


def solve_squared(
    data: Rows | Compressed,
    options: Options,
    known: Array | None = None,
    rows: Source | None = None,
) -> Solution:
    """The default solver of the squared loss.

    With a `Compressed`, pass the `rows` if they are at hand. `known` is as for `solve_exact`.
    """
    if options.l1 is None and isinstance(data, Compressed) and rows is not None:
        return solve_compressed(data, options, rows)
    if options.l1 is None:
        return solve_exact(data, options, known)
    if isinstance(data, Rows):
        rows, data = data, compress_strictly(data, 1e-9, leftover=False)
    if data.targets.shape[-1] >= _MANY_TARGETS and options.penalises_all(data.backend):
        choices, knobs = choose(GradientDescent(max_epochs=200), data, Squared())
        quick = descend(data, options, Squared(), knobs, None, choices=choices).solution
        if not data.backend.maybe(data.backend.xp.logical_not(quick.converged)):
            return updated(quick, rank=None, involved=None, evidence=None)
    return _exact_without_l1(solve_lasso(data, options), data, options, rows)


def stacked(values: np.ndarray, data: Rows | Compressed) -> Array:
    """Settings along a new first axis, to broadcast against the arrays of a problem."""
    stack = values.reshape(-1, *[1] * (len(data.batch) + 2))
    return data.backend.from_host(stack, data.backend.wide)


def solve_path(
    compressed: Compressed,
    options: Options,
    name: str,
    grid: np.ndarray,
    progress: bool = False,
    rows: Rows | None = None,
) -> Solution:
    """The solutions for a grid of the penalty `name`, along a new first axis."""
    stack = updated(options, **{name: stacked(grid, compressed)})
    if stack.l1 is None:
        return ridge_path(compressed, stack, rows)
    solution = lasso_path(compressed, options, name, grid, progress)
    return _exact_without_l1(solution, compressed, stack, rows) if name == "l1" else solution


def _exact_without_l1(
    lasso: Solution, compressed: Compressed, options: Options, rows: Source | None
) -> Solution:
    """Where l1 is 0 the closed form takes over, which can refine on the rows."""
    backend, free = compressed.backend, options.l1 == 0
    if not backend.surely(free):
        return lasso
    exact = solve_squared(compressed, updated(options, l1=None), rows=rows)
    assert lasso.converged is not None
    found = ((s.coef, s.intercept, s.anchor.y) for s in (exact, lasso))
    coef, intercept, level = tree_map(functools.partial(backend.xp.where, free), *found)
    anchor, converged = updated(lasso.anchor, y=level), lasso.converged | free
    return updated(lasso, coef=coef, intercept=intercept, anchor=anchor, converged=converged)
