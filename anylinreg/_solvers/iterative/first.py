"""Try iteration on a sparse X that could be factored, for as long as the factor would take.

That at most doubles the time of a hard problem, and an easy one is many times faster.
"""

from collections.abc import Callable
from typing import Any

from ..._backends import surely
from ..._compress.compressed import Compressed
from ..._matrix.rows import Rows
from ..._matrix.sparse import Sparse
from ..._model.penalty import Objective
from ..._progress import log
from ..._tolerances import (
    COEF_ERROR,
    FACTOR_COST,
    GRAM_COST,
    LEAST_STEPS,
    PATH_FACTORS,
    PRODUCT_COST,
    STEP_COST,
)
from ..solution import Solution
from .centred import is_too_wide


class _OutOfSteps(Exception):
    pass


class _Allowance:
    """Stands in for a progress bar, and ends the iteration when its steps are used up."""

    def __init__(self, steps: float) -> None:
        self.steps = steps

    def update(self, count: int) -> None:
        self.steps -= count
        if self.steps < 0:
            raise _OutOfSteps


def is_worth_trying(data: Rows | Compressed, objective: Objective, fits: int = 1) -> bool:
    """Only where the penalty holds every coefficient, so that the model needs no rank."""
    if not (isinstance(data, Rows) and isinstance(data.X, Sparse)) or is_too_wide(data, objective):
        return False
    penalty = objective.penalty
    affordable = _steps_for_a_factor(data, fits) >= LEAST_STEPS * fits
    return affordable and penalty.weights is None and penalty.holds_every_target()


def try_iteration(
    rows: Rows, solve: Callable[[float, Any], Solution], fits: int = 1
) -> Solution | None:
    """`solve(tolerance, bar)`, to the accuracy of a factor; or None if it does not get there."""
    try:
        found = solve(COEF_ERROR[rows.single], _Allowance(_steps_for_a_factor(rows, fits)))
        assert found.converged is not None
        if not surely(~found.converged):
            return found
    except _OutOfSteps:
        pass
    log.debug("iteration fell short")
    return None


def _steps_for_a_factor(rows: Rows, fits: int) -> float:
    assert isinstance(rows.X, Sparse)
    (n, p, k), width = rows.sizes, rows.X.width
    factor = FACTOR_COST * min(n, p) ** 2 * p + n * min(
        GRAM_COST * width**2, FACTOR_COST * p**2 / 4
    )
    return factor * min(fits, PATH_FACTORS) / (PRODUCT_COST * n * width * k + STEP_COST)
