"""How steep and how flat the objective is: the facts that set the step and the stop."""

import numpy as np

from ..._backends import Array, Record, backend_of, epsilon, updated
from ..._matrix.elementary import count_true, finite_part, joined, singular_values
from ..._matrix.operator import row_squares
from ..iterative.conjugate import conjugate_gradients
from .scaled_objective import ScaledObjective

LASSO_CURVATURE = 1e-4
"""The share of the largest curvature that the columns kept by l1 are hoped to have. It is checked
before a stop."""


class Curvature(Record):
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


def curvature_of(
    raw: ScaledObjective | None, standard: ScaledObjective, rank: Array, damped: bool
) -> Curvature:
    """Of a compressed problem: in standard coordinates, and in `raw` ones if it descends in those.

    A penalty in the caller's units is steep on narrow columns. If the steps are `damped`, they
    even that out entry by entry. `rank` counts the intercept.
    """
    xp, l2 = standard.backend.xp, standard.penalty.l2
    top, bottom = plain = _extremes(standard.X, rank)
    largest, smallest = plain if raw is None else _extremes(raw.X, rank)
    damping = xp.ones_like(standard.X[..., :1, :].mT)
    if l2 is not None:
        damping, bottom = 1 / (1 + l2), _flattest(standard.X, l2, bottom)
        if standard.settle is not None:  # the null space is flat, and no longer counts
            heaviest = xp.min(damping, axis=-1, keepdims=True).mT
            bottom = xp.maximum(bottom, _extremes(standard.X * xp.sqrt(heaviest), rank)[1])
        if damped:
            largest = xp.max(damping * top + 2 * (1 - damping), axis=-2, keepdims=True)
        else:
            largest = largest + 2 * xp.max((raw or standard).penalty.l2, axis=-2, keepdims=True)
    if standard.penalty.kinked:
        bottom = xp.maximum(bottom, LASSO_CURVATURE * top)
    return Curvature(largest, bottom if damped else smallest, top, bottom, largest, damping)


def _extremes(X: Array, rank: Array) -> tuple[Array, Array]:
    """The largest and the smallest nonzero eigenvalue of 2 XᵀX."""
    backend, values = backend_of(X), singular_values(X)
    xp, largest = backend.xp, backend.safe_divisor(values[..., :1, :])
    kept = backend.arange(values.shape[-2])[:, None] < rank
    return 2 * largest**2, 2 * xp.min(xp.where(kept, values, largest), axis=-2, keepdims=True) ** 2


def _flattest(X: Array, l2: Array, plain: Array) -> Array:
    """The smallest nonzero eigenvalue, with the penalty, once the Hessian has been damped."""
    backend, (m, q) = backend_of(X), X.shape[-2:]
    xp = backend.xp
    # The eigenvalue grows with the penalty, so the least positive one speaks for the rest.
    least = finite_part(xp.min(xp.where(l2 > 0, l2, xp.inf), axis=-1, keepdims=True).mT)
    share = xp.where(xp.all(X == 0, axis=-2, keepdims=True), 1.0, least / (1 + least))
    if m < q:  # wide: the penalty alone holds the null space
        penalised = 2 * xp.min(xp.where(share > 0, share, 1.0), axis=-1, keepdims=True)
    else:
        rows = X * xp.sqrt(1 - share), backend.eye(q, share.dtype) * xp.sqrt(share)
        penalised = 2 * singular_values(joined(rows, -2))[..., -1:, :] ** 2
    return xp.where(xp.any(l2 > 0, axis=-2, keepdims=True), penalised, plain)


def estimated_curvature(
    raw: ScaledObjective | None, standard: ScaledObjective, damped: bool, steepness: float
) -> Curvature:
    """`curvature_of` rows that cannot be factored, from the steps of conjugate gradients."""
    backend, l2 = standard.backend, standard.penalty.l2
    ones = backend.full(
        (standard.X.shape[-1] + standard.implicit_ones, 1), 1.0, backend.widest_float
    )
    damping = ones if l2 is None else 1 / (1 + backend.cast(l2, backend.widest_float))
    top, bottom = _ritz_range(standard, damping, steepness)
    largest, smallest = (top, bottom) if damped else _ritz_range(raw or standard, ones, steepness)
    if standard.penalty.kinked:
        bottom = backend.xp.minimum(bottom, LASSO_CURVATURE * top * 10)
    return Curvature(largest, smallest, top, bottom, largest, damping)


def _ritz_range(rows: ScaledObjective, damping: Array, steepness: float) -> tuple[Array, Array]:
    """They lie just inside the true range, so they are moved out a little."""
    backend, damping = rows.backend, rows.backend.cast(damping, rows.y.dtype)

    def hessian_times(point: Array) -> Array:
        return rows.gradient(point, -2 * steepness * rows.predict(point))

    noise = np.random.default_rng(0).normal(size=(rows.count, rows.y.shape[-1]))
    sides = rows.gradient(0 * damping, backend.from_host(noise, rows.y.dtype))
    small = (
        epsilon(rows.y.dtype) ** 0.5
        * backend.to_host(backend.column_dots(sides, damping * sides)) ** 0.5
    )
    found = conjugate_gradients(hessian_times, sides, lambda r: damping * r, lambda *_: small, 300)
    return backend.from_host(1.05 * found.most, backend.widest_float), backend.from_host(
        found.least / 4, backend.widest_float
    )


def flattest_in_play(standard: ScaledObjective, in_play: Array) -> Array:
    """The least curvature, (..., 1, k), along the entries `in_play` of a point, (..., q, k).

    With l1 or bounds only those can move. Along columns that are exactly dependent, and have no
    l2, every minimiser is as good, so that direction does not count.
    """
    xp, l2 = standard.backend.xp, standard.penalty.l2
    columns = xp.where(in_play.mT[..., None, :], standard.X[..., None, :, :], 0.0)
    values = singular_values(columns)[..., 0].mT
    real = values > 16 * epsilon(values.dtype) * values[..., :1, :]
    least = 2 * xp.min(xp.where(real, values, 1.0), axis=-2, keepdims=True) ** 2
    if l2 is None:
        return least
    dependent = count_true(real, axis=-2) < count_true(in_play, axis=-2)
    share = xp.min(xp.where(in_play & (l2 > 0), l2 / (1 + l2), 1.0), axis=-2, keepdims=True)
    has_l2 = xp.any(l2 > 0, axis=-2, keepdims=True)
    return xp.where(has_l2, xp.where(dependent, 0.0, least * (1 - share)) + 2 * share, least)


def on_batches(curvature: Curvature, rows: ScaledObjective, size: float) -> Curvature:
    """A batch is steeper than the whole, by its share of the steepest row."""
    backend = rows.backend
    X = rows.X
    squares = row_squares(X)
    squares = squares + float(rows.implicit_ones)
    if rows.weights is not None:
        squares = squares * rows.weights
    row = 2 * backend.cast(backend.xp.max(squares, axis=-2, keepdims=True), backend.widest_float)
    return updated(curvature, steepest=curvature.largest + row / size)
