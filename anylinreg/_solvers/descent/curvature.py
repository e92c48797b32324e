"""How steep and how flat the squared loss is: the facts that set the step and the stop."""

from ..._backends import Array, record, updated
from .objective import Objective


@record
class Curvature:
    """The largest and the smallest nonzero eigenvalue of the Hessian, each (..., 1, 1 or k)."""

    largest: Array
    smallest: Array
    standard_largest: Array
    """The same for standardised columns, where they measure collinearity alone."""
    standard_smallest: Array
    steepest: Array
    """The largest curvature that one step can meet."""
    damping: Array
    """For each entry of a point, what gives the penalised Hessian a unit diagonal again."""


def curvature_of(working: Objective, standard: Objective, rank: Array, damped: bool) -> Curvature:
    """The curvature of one compressed objective in the descent's and in standard coordinates.

    A penalty in the caller's units is steep on narrow columns. If the steps are `damped`, they
    even that out entry by entry.
    """
    xp = standard.backend.xp
    top, bottom = plain = _extremes(standard, rank)
    largest, smallest = plain if working is standard else _extremes(working, rank)
    damping = xp.ones_like(standard.X[..., :1, :].mT)
    if standard.l2 is not None:
        damping, bottom = 1 / (1 + standard.l2), _flattest(standard, standard.l2, bottom)
        if standard.settle is not None:  # the null space is flat, and no longer counts
            heaviest = xp.min(damping, axis=-1, keepdims=True).mT
            damped_most = updated(standard, X=standard.X * xp.sqrt(heaviest))
            bottom = xp.maximum(bottom, _extremes(damped_most, rank)[1])
    if standard.l1 is not None:  # a hope: the columns that l1 keeps are checked before a stop
        bottom = xp.maximum(bottom, 1e-4 * top)
    if damped:
        smallest = bottom
    elif working.l2 is not None:
        largest = largest + 2 * xp.max(working.l2, axis=-2, keepdims=True)
    return Curvature(largest, smallest, top, bottom, largest, damping)


def _extremes(small: Objective, rank: Array) -> tuple[Array, Array]:
    """The largest and the smallest nonzero eigenvalue of the Hessian, without the penalty.

    `small` is an objective on a compressed problem, and `rank` counts its intercept.
    """
    backend = small.backend
    xp = backend.xp
    X = small.X
    values = backend.singular_values(xp.where(xp.isfinite(X), X, 0.0))[..., None]
    largest = backend.safe_divisor(values[..., :1, :])
    kept = backend.arange(values.shape[-2])[:, None] < rank
    return 2 * largest**2, 2 * xp.min(xp.where(kept, values, largest), axis=-2, keepdims=True) ** 2


def _flattest(standard: Objective, l2: Array, plain: Array) -> Array:
    """The smallest nonzero eigenvalue, with the penalty, once the Hessian has a unit diagonal.

    `standard` is an objective on a compressed problem with standardised columns.
    """
    backend = standard.backend
    xp = backend.xp
    # The eigenvalue grows with the penalty, so the least positive one speaks for the rest.
    least = xp.min(xp.where(l2 > 0, l2, xp.inf), axis=-1, keepdims=True).mT
    idle = xp.all(standard.X == 0, axis=-2, keepdims=True)
    least = xp.where(xp.isfinite(least), least, 0.0)
    share = xp.where(idle, 1.0, least / (1 + least))
    m, q = standard.X.shape[-2:]
    if m < q:  # wide: the penalty alone holds the null space
        penalised = 2 * xp.min(xp.where(share > 0, share, 1.0), axis=-1, keepdims=True)
    else:
        rows = standard.X * xp.sqrt(1 - share), backend.eye(q, share.dtype) * xp.sqrt(share)
        stack = xp.concat(rows, axis=-2)
        values = backend.singular_values(xp.where(xp.isfinite(stack), stack, 0.0))
        penalised = 2 * values[..., -1:, None] ** 2
    return xp.where(xp.any(l2 > 0, axis=-2, keepdims=True), penalised, plain)


def flattest_in_play(standard: Objective, in_play: Array) -> Array:
    """The least curvature, (..., 1, k), along the entries `in_play` of a point, (..., q, k).

    With l1 only those can move. `standard` is as for `_flattest`. Along columns that are exactly
    dependent, and have no l2, every minimiser is as good, so that direction does not count.
    """
    backend = standard.backend
    xp = backend.xp
    columns = xp.where(in_play.mT[..., None, :], standard.X[..., None, :, :], 0.0)
    values = backend.singular_values(xp.where(xp.isfinite(columns), columns, 0.0)).mT
    real = values > 16 * backend.eps(values.dtype) * values[..., :1, :]
    least = 2 * xp.min(xp.where(real, values, 1.0), axis=-2, keepdims=True) ** 2
    if standard.l2 is None:
        return least
    dependent = backend.count(real, axis=-2) < backend.count(in_play, axis=-2)
    shares = xp.where(in_play & (standard.l2 > 0), standard.l2 / (1 + standard.l2), 1.0)
    share = xp.min(shares, axis=-2, keepdims=True)
    has_l2 = xp.any(standard.l2 > 0, axis=-2, keepdims=True)
    return xp.where(has_l2, xp.where(dependent, 0.0, least * (1 - share)) + 2 * share, least)


def on_batches(curvature: Curvature, objective: Objective, size: int) -> Curvature:
    """A batch is steeper than the whole, by its share of the steepest row."""
    backend = objective.backend
    squares = backend.column_dots(objective.X.mT, objective.X.mT).mT
    if objective.implicit_ones:
        squares = squares + 1
    if objective.weights is not None:
        squares = squares * objective.weights
    row = 2 * backend.cast(backend.xp.max(squares, axis=-2, keepdims=True), backend.wide)
    return updated(curvature, steepest=curvature.largest + row / size)
