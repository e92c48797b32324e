"""The closed form of a `Compressed`: of any shape and rank, and for any penalties."""

import math
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial

from ..._compress.attempt import Goal
from ..._compress.compressed import Compressed
from ..._compress.factor import compress_rows
from ..._matrix.rows import Rows
from ..._model.penalty import Objective
from ..._tolerances import (
    COEF_ERROR,
    COMPRESS_ERROR,
    FACTOR_ERROR,
    POLISH_VALUES,
    REFINABLE_ERROR,
    REFINE_COLUMNS,
    REFINE_COLUMNS_PER_TARGET,
)
from ..solution import Solution
from .inverse import invert
from .refine import Fit, conclude, first_estimate, refine
from .residuals import Source
from .ridge import Found, by_band


def closed_form_goal(rows: Rows, objective: Objective) -> Goal:
    """What a factor of these rows must reach, if its solution can be refined on them."""
    (_, p, k), polish = rows.sizes, not rows.single and rows.values <= POLISH_VALUES
    error = (COMPRESS_ERROR if polish else FACTOR_ERROR)[rows.single]
    leftover = error if objective.penalty.l2 is None and not polish else math.inf
    refining_pays = p > REFINE_COLUMNS + REFINE_COLUMNS_PER_TARGET * k
    return Goal(
        error, leftover, math.inf if refining_pays else COEF_ERROR[rows.single], polish=polish
    )


def compress_and_solve(
    solve: Callable[..., Solution], rows: Rows, objective: Objective
) -> Solution:
    goal = closed_form_goal(rows, objective)
    return solve(compress_rows(rows, goal), objective, rows, goal.polish)


def solve_factored(
    compressed: Compressed, objective: Objective, source: Source | None = None, polish: bool = False
) -> Solution:
    """Solve the small problem and, if there is a `source`, refine on it."""
    with source.sharing() if isinstance(source, Rows) else nullcontext():
        found = by_band(partial(_solve_band, compressed, source, polish), objective)
    (estimate,), (system,) = found
    return conclude(system, estimate)


def _solve_band(
    compressed: Compressed, source: Source | None, polish: bool, objective: Objective
) -> Found:
    fit = fit_factor(compressed, objective, source, polish)
    system, estimate = fit if source is None else refine(fit, source, polish)
    return (estimate,), (system,)


def fit_factor(
    compressed: Compressed, objective: Objective, source: Source | None, polish: bool
) -> Fit:
    """The solution of the small problem, judged but not yet refined."""
    allowed = COEF_ERROR[compressed.single] if source is None else REFINABLE_ERROR
    problem, inverse = invert(compressed, objective, allowed, source)
    return first_estimate(
        compressed, problem, inverse, intercept=objective.intercept, polish=polish
    )
