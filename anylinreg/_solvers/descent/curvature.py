"""How steep and how flat the squared loss is: the facts that set the step and the stop."""

from ..._backends import Array
from .objective import Objective


def extremes(small: Objective, rank: Array) -> tuple[Array, Array]:
    """The largest and the smallest nonzero eigenvalue of the Hessian, without the penalty.

    `small` is an objective on a compressed problem, and `rank` counts its intercept.
    """
    backend = small.backend
    xp = backend.xp
    X = small.X
    values = backend.singular_values(xp.where(xp.isfinite(X), X, 0.0))[..., None]
    largest = backend.nonzero(values[..., :1, :])
    kept = backend.arange(values.shape[-2])[:, None] < rank
    return 2 * largest**2, 2 * xp.min(xp.where(kept, values, largest), axis=-2, keepdims=True) ** 2


def flattest(standard: Objective, rank: Array) -> Array:
    """The smallest nonzero eigenvalue, with the penalty, once the Hessian has a unit diagonal.

    `standard` is an objective on a compressed problem with standardised columns.
    """
    backend = standard.backend
    xp = backend.xp
    plain = extremes(standard, rank)[1]
    if standard.l2 is None:
        return plain
    # The eigenvalue grows with the penalty, so the least positive one speaks for the rest.
    least = xp.min(xp.where(standard.l2 > 0, standard.l2, xp.inf), axis=-1, keepdims=True).mT
    idle = xp.all(standard.X == 0, axis=-2, keepdims=True)
    least = xp.where(xp.isfinite(least), least, 0.0)
    share = xp.where(idle, 1.0, least / (1 + least))
    m, q = standard.X.shape[-2:]
    if m < q:  # wide: the penalty alone holds the null space
        penalised = 2 * xp.min(xp.where(share > 0, share, 1.0), axis=-1, keepdims=True)
    else:
        stack = xp.concat(
            [standard.X * xp.sqrt(1 - share), backend.eye(q, share.dtype) * xp.sqrt(share)], axis=-2
        )
        penalised = (
            2
            * backend.singular_values(xp.where(xp.isfinite(stack), stack, 0.0))[..., -1:, None] ** 2
        )
    return xp.where(xp.any(standard.l2 > 0, axis=-2, keepdims=True), penalised, plain)


def steepest_row(objective: Objective) -> Array:
    """The largest curvature of the loss of a single row."""
    backend = objective.backend
    squares = backend.column_dots(objective.X.mT, objective.X.mT).mT + float(
        objective.implicit_ones
    )
    if objective.weights is not None:
        squares = squares * objective.weights
    return 2 * backend.xp.max(squares, axis=-2, keepdims=True)
