"""One step and one loop, for plain descent, momentum, mini-batches, lasso and every loss."""

from dataclasses import field

import numpy as np

from ..._backends import STATIC, Array, Backend, kernel, record, updated
from ..._model.losses import Huber, Loss
from .curvature import flattest_in_play
from .objective import Objective

_BLOWN = 1e8
"""A loss this many times the one at the start will not come back."""
_Moving = tuple[Array, Array]
"""A point and its velocity."""


@record
class Gauge:
    """Bounds the distance to the minimum, |gradient| / curvature, on standardised columns."""

    scale: Array
    """Takes the entries of a gradient to standardised columns."""
    centre: Array | None
    """The means of the columns, if the descent does not centre them itself."""
    curvature: Array
    """The smallest nonzero eigenvalue of the Hessian."""
    slowness: Array
    """About how many plain epochs the slowest direction needs to shrink."""
    standard: Objective | None
    """With l1, the compressed objective on standardised columns, to check `curvature` on."""


@record
class Method:
    """The settings of a descent, with every automatic choice made."""

    rate: Array
    momentum: Array | None
    y_size: Array
    gauge: Gauge | None
    tol: Array | None
    max_epochs: Array
    accelerate: bool = field(metadata=STATIC)
    reduce_variance: bool = field(metadata=STATIC)
    tune_loss: bool = field(metadata=STATIC)
    intercept: bool = field(metadata=STATIC)
    batch_size: int | None = field(metadata=STATIC)
    seed: int = field(metadata=STATIC)


@record
class State:
    """A point and what is known there. Flags and counts are (..., 1, k)."""

    point: Array
    velocity: Array
    loss: Loss
    value: Array
    gradient: Array
    epoch: Array
    age: Array
    """Epochs since the momentum last restarted."""
    stalled: Array
    """Epochs spent with the gradient at the level of rounding."""
    flatness: Array
    """By what factor the curvature has proved to be less than the gauge has it."""
    ceiling: Array
    converged: Array
    running: Array


def step(
    point: Array,
    velocity: Array,
    gradient: Array,
    rate: Array,
    momentum: Array | None,
    nesterov: bool = False,
) -> tuple[Array, Array]:
    """v = m v + g, then move against v; or, for Nesterov, against g + m v."""
    if momentum is None:
        return point - rate * gradient, velocity
    velocity = momentum * velocity + gradient
    return point - rate * (gradient + momentum * velocity if nesterov else velocity), velocity


def proximal(objective: Objective, point: Array, gradient: Array, rate: Array) -> Array:
    """The gradient with the pull of l1, which stops at zero: a step along it soft-thresholds."""
    if objective.l1 is None:
        return gradient
    return gradient + objective.backend.clamp(point / rate - gradient, objective.l1)


def epoch(objective: Objective, method: Method, state: State) -> State:
    """One pass over the rows."""
    backend = objective.backend
    xp = backend.xp
    point, velocity, rate, age = state.point, state.velocity, method.rate, state.age
    if method.accelerate:
        if method.batch_size is None:
            gradient = proximal(objective, point, state.gradient, rate)
        else:  # a whole epoch of batches counts as one gradient step
            gradient = -_mini_batches(objective, method, state)[0] / rate
        # Restart the momentum when it leads uphill.
        age = xp.where(backend.column_dots(gradient * rate, velocity) < 0, 0.0, age)
        point, velocity = step(point, velocity, gradient, rate, age / (age + 3), nesterov=True)
    elif method.batch_size is None:
        gradient = proximal(objective, point, state.gradient, rate)
        point, velocity = step(point, velocity, gradient, rate, method.momentum)
    else:
        end, velocity = _mini_batches(objective, method, state)
        point = point + end if method.reduce_variance else end

    point = xp.where(state.running, point, state.point)
    moved = evaluate(objective, method, updated(state, point=point, velocity=velocity, age=age + 1))
    if method.accelerate and method.batch_size is not None:  # noise can mislead the restart
        moved = updated(moved, age=xp.where(moved.value > state.value * (1 + 1e-5), 0.0, moved.age))
    count = state.epoch + backend.cast(xp.any(state.running), state.epoch.dtype)
    return updated(moved, epoch=count, running=moved.running & (count < method.max_epochs))


def _mini_batches(objective: Objective, method: Method, state: State) -> tuple[Array, Array]:
    """A step for each batch of shuffled rows. Returns where they end, and the velocity.

    With variance reduction (SVRG), each batch only corrects the full gradient at the start of
    the epoch, so the noise vanishes at the minimum. The result is then the change of the point.
    """
    backend = objective.backend
    start, loss, rate, size = state.point, state.loss, method.rate, method.batch_size
    assert size is not None
    momentum = None if method.accelerate else method.momentum

    def plain(at: _Moving, X: Array, y: Array, weights: Array | None) -> _Moving:
        point, velocity = at
        slope = loss.derivative(objective.residual(point, X, y))
        gradient = objective.gradient(point, X, slope, weights, X.shape[-2])
        return step(point, velocity, proximal(objective, point, gradient, rate), rate, momentum)

    def corrected(at: _Moving, X: Array, y: Array, weights: Array | None) -> _Moving:
        change, velocity = at
        before = objective.residual(start, X, y)
        slope = loss.derivative(objective.residual(change, X, before)) - loss.derivative(before)
        # Over the full size, so that a short last batch cannot overshoot.
        gradient = objective.gradient(change, X, slope, weights, size) + state.gradient
        gradient = proximal(objective, start + change, gradient, rate)
        return step(change, velocity, gradient, rate, momentum)

    def shuffle(epoch: int) -> np.ndarray:
        return np.random.default_rng([method.seed, epoch]).permutation(objective.count)

    order = backend.host_indices(shuffle, state.epoch, objective.count)
    arrays = objective.X, objective.y, objective.weights
    if method.reduce_variance:
        still = backend.xp.zeros_like(start)
        return backend.scan_batches(corrected, (still, state.velocity), arrays, order, size)
    return backend.scan_batches(plain, (start, state.velocity), arrays, order, size)


def evaluate(objective: Objective, method: Method, state: State) -> State:
    """Find the objective and its gradient at the point, and whether to go on."""
    backend, point, loss = objective.backend, state.point, state.loss
    residual = objective.residual(point, objective.X, objective.y)
    if method.tune_loss and isinstance(loss, Huber):
        loss = loss.tuned(residual, objective.weights, backend.eps(point.dtype) * method.y_size)
    value, gradient = objective.value(point, residual, loss), state.gradient
    if method.batch_size is None or method.gauge is not None or method.reduce_variance:
        slope = loss.derivative(residual)
        gradient = objective.gradient(point, objective.X, slope, objective.weights, objective.count)
    running = state.running & (value <= state.ceiling)
    state = updated(state, loss=loss, value=value, gradient=gradient, running=running)
    if method.gauge is None:
        return state
    gradient = proximal(objective, point, gradient, method.rate)
    return _judge(backend, method, method.gauge, state, gradient)


def _judge(backend: Backend, method: Method, gauge: Gauge, state: State, gradient: Array) -> State:
    """Converged means close to the minimum, or as close as rounding lets the steps get."""
    xp, point = backend.xp, state.point

    def norm(values: Array) -> Array:
        return xp.sqrt(backend.column_dots(values, values))

    standard = gradient if gauge.centre is None else gradient - gauge.centre * gradient[..., -1:, :]
    coef = (point / gauge.scale)[..., : -1 if method.intercept else None, :]
    slope, allowed = norm(standard * gauge.scale), method.tol * gauge.curvature * norm(coef)
    reach = norm(point) + method.y_size * xp.max(method.rate, axis=-2, keepdims=True)
    rounding = 8 * backend.eps(point.dtype) * reach
    stalled = state.stalled + backend.cast(norm(gradient * method.rate) <= rounding, point.dtype)

    def is_done(flatness: Array) -> Array:
        slowness = gauge.slowness * flatness
        patience = 4 * (xp.sqrt(slowness) if method.accelerate else slowness)
        return (slope * flatness <= allowed) | (stalled > patience)

    def check(state: State) -> State:
        """With l1, the bound holds only if the columns in play are as curved as was hoped."""
        assert gauge.standard is not None
        least = flattest_in_play(gauge.standard, (point != 0) | (gradient != 0))
        flatness = xp.maximum(gauge.curvature / backend.cast(least, point.dtype), state.flatness)
        resumed = state.converged & ~is_done(flatness)
        running = state.running | resumed
        return updated(
            state, flatness=flatness, converged=state.converged & ~resumed, running=running
        )

    converged = state.converged | (state.running & is_done(state.flatness))
    state = updated(state, stalled=stalled, converged=converged, running=state.running & ~converged)
    if gauge.standard is None:
        return state
    last = ~xp.any(state.running) | (state.epoch + 1 >= method.max_epochs)
    return backend.when(last & converged, check, state)


@kernel
def begin(objective: Objective, method: Method, loss: Loss, point: Array) -> State:
    """The state at the starting point."""
    backend = objective.backend
    xp = backend.xp
    point = point + 0 * method.rate  # a stack of rates starts a stack of points
    zero, still = xp.zeros_like(point[..., :1, :]), xp.zeros_like(point)
    epoch = xp.zeros_like(method.max_epochs)
    state = State(
        point,
        still,
        loss,
        zero,
        still,
        epoch,
        zero,
        zero,
        zero + 1,
        zero + xp.inf,
        zero != 0,
        zero == 0,
    )
    state = evaluate(objective, method, state)
    ceiling = _BLOWN * (state.value + method.y_size * (method.y_size if loss.curvature else 1.0))
    return updated(state, ceiling=ceiling, running=state.running & (method.max_epochs > 0))


@kernel
def run(
    objective: Objective, method: Method, state: State, *, epochs: int, keep_path: bool
) -> tuple[State, tuple[Array, Array | None]]:
    """Up to `epochs` more epochs, with the objective and perhaps the point after each."""
    return objective.backend.iterate(
        lambda state: state.running,
        lambda state: epoch(objective, method, state),
        state,
        epochs,
        lambda state: (state.value, state.point if keep_path else None),
    )
