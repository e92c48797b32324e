"""Try iteration on a sparse X that could be factored, for as long as the factor would take.

That at most doubles the time of a hard problem, and an easy one is many times faster.
"""

from contextlib import suppress

import numpy as np

from ..._backends import backend_of, epsilon
from ..._compress.compressed import Compressed
from ..._matrix.rows import Rows
from ..._objective.penalty import Objective
from ..._progress import log
from ..._tolerances import COEF_ERROR, LEAST_STEPS, PATH_FACTORS
from ..solution import Solution
from .centred import Centred, centred_rows, is_too_wide
from .solve import iterate, iterate_path, threads_for

FACTOR_COST, GRAM_COST, PRODUCT_COST, STEP_COST = 0.15, 15, 3, 150_000
"""In nanoseconds, of which only the ratios matter: factoring, for each cube of the columns; a term
of a sparse Gram matrix; a product with XᵀX, for each entry and target; and the rest of a step."""
RIDGE_ROUNDINGS = 0.25
"""Where only a ridge determines a direction, conjugate gradients miss by less than so many
roundings, over its share of a column's variance. They do not notice that."""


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
    if not (isinstance(data, Rows) and data.X.is_sparse) or is_too_wide(data):
        return False
    penalty = objective.penalty
    affordable = _steps_for_a_factor(data, fits) >= LEAST_STEPS * fits
    return affordable and penalty.weights is None and penalty.holds_every_target()


def try_iteration(
    rows: Rows, objective: Objective, path: tuple[str, np.ndarray] | None = None
) -> Solution | None:
    """To the accuracy of a factor, or None. A `path` is the name and the grid of a penalty."""
    tolerance, found = COEF_ERROR[rows.single], None
    allowance = _Allowance(_steps_for_a_factor(rows, 1 if path is None else len(path[1])))
    with threads_for(rows), suppress(_OutOfSteps):
        centred = centred_rows(rows, objective)
        if _is_felt(centred, tolerance) and path is None:
            found = iterate(centred, objective, None, tolerance, allowance)
        elif _is_felt(centred, tolerance) and path is not None:
            found = iterate_path(rows, objective, *path, tolerance, allowance)
    if found is not None and np.all(rows.backend.to_host(found.converged)):
        return found
    log.debug("iteration fell short")
    return None


def _is_felt(rows: Centred, tolerance: float) -> bool:
    """Whether iteration would notice the directions that a ridge alone determines."""
    penalty, backend = rows.penalty, backend_of(rows.spread)
    if penalty.l1 is not None and not backend.any(penalty.l1 == 0):
        return True
    if penalty.l2 is None:
        return False
    widest = backend.to_host(rows.spread / penalty.metric).max()
    least = backend.to_host(penalty.l2).min()
    return RIDGE_ROUNDINGS * epsilon(backend.widest_float) * widest**2 <= tolerance * least


def _steps_for_a_factor(rows: Rows, fits: int) -> float:
    (n, p, k), width = rows.sizes, rows.X.width
    factor = FACTOR_COST * min(n, p) ** 2 * p + n * min(
        GRAM_COST * width**2, FACTOR_COST * p**2 / 4
    )
    return factor * min(fits, PATH_FACTORS) / (PRODUCT_COST * n * width * k + STEP_COST)
