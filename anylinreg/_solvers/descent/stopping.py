"""When a descent stops: at the minimum, on a flat loss, when it blows up, or out of epochs."""

from collections.abc import Callable
from dataclasses import field
from functools import partial

from ..._backends import STATIC, Array, Record, backend_of, epsilon, updated
from .curvature import flattest_in_play
from .scaled_objective import ScaledObjective

FLAT_LOSS = 0.125
"""If a loss has less than this share of its bound on the curvature, the stop allows for that."""

Bend = Callable[[], Array] | None
"""Gives the curvature of the loss at the residuals, as a share of its bound. None if that is 1."""


class StoppingRule(Record):
    """Bounds the distance to the minimum, |gradient| / curvature, on standardised columns."""

    scale: Array
    """Takes the entries of a gradient to standardised columns."""
    centre: Array | None
    """The means of the columns, if the descent does not centre them itself."""
    curvature: Array
    """The smallest nonzero eigenvalue of the Hessian."""
    tol: Array
    rate: Array
    slowness: Array
    """About how many plain epochs the slowest direction needs to shrink."""
    standard: ScaledObjective | None
    """With l1, the compressed problem on standardised columns, to check `curvature` on."""
    intercept: bool = field(metadata=STATIC)
    accelerated: bool = field(metadata=STATIC)


class Status(Record):
    """On each problem and target, (..., 1, k), at a point."""

    running: Array
    converged: Array
    flat: Array
    """Whether the objective changed by less than `loss_tol`."""
    stalled: Array
    """Epochs spent with the gradient at the level of rounding."""
    flatness: Array
    """By what factor the curvature has proved to be less than the stopping rule has it."""
    epoch: Array
    """One number: how many updates led to the point."""


class Stop(Record):
    max_epochs: Array
    ceiling: Array
    """An objective above this has blown up."""
    floor: Array
    """The rounding of y."""
    criterion: StoppingRule | None
    loss_tol: Array | None

    def begin(self, value: Array) -> Status:
        xp = self.backend.xp
        zero, before = xp.zeros_like(value), xp.zeros_like(self.max_epochs) - 1
        return Status(zero == 0, zero != 0, zero != 0, zero, zero + 1, before)

    def check(
        self, last: Status, point: Array, gradient: Array, values: tuple[Array, Array], bend: Bend
    ) -> Status:
        """`values` are the objective at this point and at the one before."""
        (value, last_value), backend = values, self.backend
        epoch = last.epoch + backend.cast(backend.xp.any(last.running), last.epoch.dtype)
        status = updated(last, epoch=epoch, running=last.running & (value <= self.ceiling))
        if self.criterion is not None:
            status = self._near_the_minimum(self.criterion, status, point, gradient, bend)
        running, flat = status.running, status.flat
        if self.loss_tol is not None:
            flat = flat | (running & (abs(value - last_value) < self.loss_tol) & (epoch > 0))
            running = running & ~flat
        return updated(status, running=running & (epoch < self.max_epochs), flat=flat)

    def _near_the_minimum(
        self, criterion: StoppingRule, status: Status, point: Array, gradient: Array, bend: Bend
    ) -> Status:
        """Converged means close to the minimum, or as close as rounding lets the steps get."""
        backend, eps = self.backend, epsilon(point.dtype)
        xp, (slope, allowed) = backend.xp, _slopes(criterion, point, gradient)
        rounding = eps * _norm(point) + self.floor * xp.max(criterion.rate, axis=-2, keepdims=True)
        step = _norm(gradient * criterion.rate)
        still = backend.cast(step <= 8 * rounding, point.dtype)
        status = updated(status, stalled=status.stalled + still)

        def at_true_curvature(close: Array) -> Array:
            """Both tests took the loss to be as curved as its bound. Far out, it may be flat."""
            share = bend()  # type: ignore[misc]
            near = (slope * status.flatness <= allowed * share) | (step <= 8 * rounding * share)
            return close & (near | (share >= FLAT_LOSS))

        close = status.running & _is_close(criterion, status, slope, allowed)
        close = close if bend is None else backend.unless_none(close, at_true_curvature, close)
        converged = status.converged | close
        status = updated(status, converged=converged, running=status.running & ~converged)
        return status if self.confirms_later else self.confirmed(status, point, gradient)

    @property
    def confirms_later(self) -> bool:
        """Whether that is left until the descent has stopped, as a GPU would wait at each epoch."""
        return not (
            self.backend.on_host or self.backend.compiles or self.backend.is_traced(self.floor)
        )

    def confirmed(self, status: Status, point: Array, gradient: Array) -> Status:
        """When all have stopped: with l1, those that only seemed to converge run again."""
        criterion, backend = self.criterion, self.backend
        if criterion is None or criterion.standard is None:
            return status
        ending = ~backend.xp.any(status.running) | (status.epoch >= self.max_epochs)
        check = partial(_confirm, criterion, point, gradient)
        return backend.when(ending & status.converged, check, status)


def _slopes(criterion: StoppingRule, point: Array, gradient: Array) -> tuple[Array, Array]:
    """The size of the gradient on standardised columns, and the size that is small enough."""
    if criterion.centre is not None:
        gradient = gradient - criterion.centre * gradient[..., -1:, :]
    coef = (point / criterion.scale)[..., : -1 if criterion.intercept else None, :]
    return _norm(gradient * criterion.scale), criterion.tol * criterion.curvature * _norm(coef)


def _is_close(criterion: StoppingRule, status: Status, slope: Array, allowed: Array) -> Array:
    slowness = criterion.slowness * status.flatness
    patience = 4 * (slowness**0.5 if criterion.accelerated else slowness)
    return (slope * status.flatness <= allowed) | (status.stalled > patience)


def _confirm(criterion: StoppingRule, point: Array, gradient: Array, status: Status) -> Status:
    """With l1, the bound holds only if the columns in play are as curved as was hoped."""
    assert criterion.standard is not None
    backend, (slope, allowed) = criterion.backend, _slopes(criterion, point, gradient)
    in_play = (point != 0) | (gradient != 0)
    least = backend.cast(flattest_in_play(criterion.standard, in_play), slope.dtype)
    status = updated(
        status, flatness=backend.xp.maximum(criterion.curvature / least, status.flatness)
    )
    resumed = status.converged & ~_is_close(criterion, status, slope, allowed)
    return updated(status, converged=status.converged & ~resumed, running=status.running | resumed)


def _norm(values: Array) -> Array:
    backend = backend_of(values)
    return backend.xp.sqrt(backend.column_dots(values, values))
