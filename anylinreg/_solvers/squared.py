"""The default solvers of the squared loss: the closed form, and for l1 proximal descent."""

import math

import numpy as np

from .._backends import Array, tree_map, updated
from .._core.compressed import Compressed
from .._core.losses import Squared
from .._core.options import Options
from .._core.progress import progress_bar
from .._core.rows import Rows
from .descent.plan import choose, make_plan
from .descent.settings import GradientDescent
from .descent.solve import descend, follow, survey
from .exact import ridge_path, solve_compressed, solve_exact
from .solution import Solution


def solve_squared(data: Rows | Compressed, options: Options) -> Solution:
    """The default solver of the squared loss, with any penalties."""
    if options.l1 is not None:
        choices, knobs = choose(GradientDescent(), data, Squared())
        return descend(data, options, Squared(), knobs, None, choices=choices).solution
    return solve_exact(data, options) if isinstance(data, Rows) else solve_compressed(data, options)


def stacked(values: np.ndarray, data: Rows | Compressed) -> Array:
    """Settings along a new first axis, to broadcast against the arrays of a problem."""
    stack = values.reshape(-1, *[1] * (len(data.batch) + 2))
    return data.backend.from_host(stack, data.backend.wide)


def solve_path(
    compressed: Compressed, options: Options, name: str, grid: np.ndarray, progress: bool = False
) -> Solution:
    """The solutions for a grid of the penalty `name`, along a new first axis."""
    backend = compressed.backend

    def with_grid(values: np.ndarray) -> Options:
        return updated(options, **{name: stacked(values, compressed)})

    if name == "l2" and options.l1 is None:
        return ridge_path(compressed, with_grid(grid))
    choices, knobs = choose(GradientDescent(), compressed, Squared())
    found, limit = survey(compressed, with_grid(np.ones(1))), int(backend.to_host(knobs.max_epochs))
    # From the heaviest penalty down, each run starts where the last ended. On a small problem
    # Python takes most of the time, so several penalties share a run.
    together = (
        16
        if name == "l1"
        and math.prod(compressed.factor.shape) * compressed.targets.shape[-1] <= 1 << 14
        else 1
    )
    order = np.argsort(-grid, kind="stable")
    plan = make_plan(compressed, with_grid(np.ones(1)), Squared(), knobs, choices, found)
    unit, start, parts = plan.objective.l1, None, []
    with progress_bar(progress, total=len(grid), unit="penalty") as bar:
        for some in np.split(grid[order], range(together, len(grid), together)):
            if name == "l1":  # the curvature, and so the plan, does not depend on it
                plan = updated(
                    plan, objective=updated(plan.objective, l1=unit * stacked(some, compressed))
                )
            else:
                plan = make_plan(compressed, with_grid(some), Squared(), knobs, choices, found)
            solution = follow(plan, found, start, limit).solution
            start = solution.coef[-1:, ...], solution.intercept[-1:, ...]
            parts.append((solution.coef, solution.intercept, solution.converged))
            bar.update(len(some))

    def join(*arrays: Array) -> Array:
        return backend.xp.take(
            backend.xp.concat(arrays, axis=0), backend.from_host(np.argsort(order)), axis=0
        )

    coef, intercept, converged = tree_map(join, *parts)
    return updated(solution, coef=coef, intercept=intercept, converged=converged)
