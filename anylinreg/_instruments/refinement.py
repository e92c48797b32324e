"""Iterative refinement of two-stage least squares, for weak or collinear instruments.

With W the controls and the excluded instruments, the coefficients and the residual's own regression
on W, `explained`, solve two equations:

    Wᵀ (y - X @ coef - W @ explained) = 0        Xᵀ (W @ explained) = 0

Both are computed on the rows in extra precision, so the rounding of neither stage stays in `coef`.
"""

from functools import partial

from .._backends import Array, epsilon, maybe, updated
from .._compress.compressed import Compressed
from .._matrix.elementary import either, with_zero_rows
from .._matrix.rows import Rows
from .._progress import log
from .._solvers.direct.residuals import Sizes, parts_needed, precise_gradient, with_zero_targets
from .._solvers.direct.system import System
from .._tolerances import COEF_ERROR, MAX_REFINEMENTS
from .stages import Stages


def refined(
    coef: Array, rows: Rows, compressed: Compressed, stages: Stages, second: System, centred: bool
) -> Array:
    backend, p, factor = rows.backend, coef.shape[0], stages.data.factor
    norms, eps, goal = backend.column_norms, epsilon(factor.dtype), COEF_ERROR[rows.single]
    spread, residual = norms(factor), stages.residual(coef)
    widths, projected = spread[:, :p].mT, stages.Q.mT @ stages.residuals(coef)
    # Errors count on the columns themselves, which a weak instrument's fit is far smaller than.
    condition = backend.square_sum(second.inverse.explicit_basis() * widths) ** 0.5
    size = norms(coef * widths) + eps * second.y_size
    loss = condition * (size + residual + condition * norms(projected)) / (size * goal)
    if not maybe(stages.first_system.inverse.error * loss > 1):
        return coef

    log.debug("refinement")
    unit = backend.power_of_two(second.y_size)
    sizes = Sizes(spread, unit, (residual + eps**0.5 * second.y_size) / unit)
    gradient = partial(
        precise_gradient, sizes=sizes, centred=centred, parts=parts_needed(rows, None)
    )
    no_y = with_zero_targets(rows), updated(compressed, y_mean=(0 * unit, 0 * unit))
    explained, last = stages.basis @ projected, size
    for _ in range(MAX_REFINEMENTS):
        both = with_zero_rows(coef, spread.shape[1]) + explained
        with rows.sharing():
            first = gradient(rows, compressed, both / unit).slope * unit
            other = gradient(*no_y, explained / unit).slope[:p, :] * unit
        change = second.inverse.apply(stages.fitted.mT @ first - other)
        moved = norms(change * widths)
        # A control has a coefficient in both vectors, and the pass used their rounded sum.
        coef = either(moved < last / 2, (both - explained)[:p, :] + change, coef)
        if not maybe((moved > goal * size) & (moved < last / 2)):
            break
        step = stages.basis.mT @ first - stages.Q.mT @ (factor[:, :p] @ change)
        explained, last = explained + stages.basis @ step, moved
    return coef
