"""The default solvers of the squared loss: the closed form, and for l1 the active set."""

import numpy as np

from .._backends import Array, updated
from .._core.compressed import Compressed
from .._core.factor import compress_strictly
from .._core.losses import Squared
from .._core.options import Options
from .._core.rows import Rows
from .descent.plan import choose
from .descent.settings import GradientDescent
from .descent.solve import descend
from .exact import ridge_path, solve_exact
from .lasso.solve import lasso_path, solve_lasso
from .solution import Solution

_MANY_TARGETS = 32
"""Targets share the products of a descent, but not the solves of an active set."""


def solve_squared(
    data: Rows | Compressed, options: Options, known: Array | None = None
) -> Solution:
    """The default solver of the squared loss. `known` is as for `solve_exact`."""
    if options.l1 is None:
        return solve_exact(data, options, known)
    if isinstance(data, Rows):
        data = compress_strictly(data, 1e-9, leftover=False)
    if data.targets.shape[-1] >= _MANY_TARGETS and options.penalises_all(data.backend):
        choices, knobs = choose(GradientDescent(max_epochs=200), data, Squared())
        quick = descend(data, options, Squared(), knobs, None, choices=choices).solution
        if not data.backend.maybe(data.backend.xp.logical_not(quick.converged)):
            return updated(quick, rank=None, involved=None, evidence=None)
    return solve_lasso(data, options)


def stacked(values: np.ndarray, data: Rows | Compressed) -> Array:
    """Settings along a new first axis, to broadcast against the arrays of a problem."""
    stack = values.reshape(-1, *[1] * (len(data.batch) + 2))
    return data.backend.from_host(stack, data.backend.wide)


def solve_path(
    compressed: Compressed, options: Options, name: str, grid: np.ndarray, progress: bool = False
) -> Solution:
    """The solutions for a grid of the penalty `name`, along a new first axis."""
    if name == "l2" and options.l1 is None:
        return ridge_path(compressed, updated(options, l2=stacked(grid, compressed)))
    return lasso_path(compressed, options, name, grid, progress)
