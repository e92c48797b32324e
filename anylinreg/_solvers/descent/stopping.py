"""When a descent stops: at the minimum, on a flat loss, when it blows up, or out of epochs."""

from collections.abc import Callable
from dataclasses import field
from functools import partial

from ..._backends import STATIC, Array, Record, backend_of, epsilon, updated
from ..._tolerances import FLAT_LOSS
from .curvature import flattest_in_play
from .scaled_objective import Landscape

Bend = Callable[[], Array] | None
"""Gives the curvature of the loss at the residuals, as a share of its bound. None if that is 1."""


class Gauge(Record):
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
    standard: Landscape | None
    """With l1, the compressed problem on standardised columns, to check `curvature` on."""
    intercept: bool = field(metadata=STATIC)
    accelerated: bool = field(metadata=STATIC)


class Verdict(Record):
    """On each problem and target, (..., 1, k), at a point."""

    running: Array
    converged: Array
    flat: Array
    """Whether the objective changed by less than `loss_tol`."""
    stalled: Array
    """Epochs spent with the gradient at the level of rounding."""
    flatness: Array
    """By what factor the curvature has proved to be less than the gauge has it."""
    epoch: Array
    """One number: how many updates led to the point."""


class Stop(Record):
    max_epochs: Array
    ceiling: Array
    """An objective above this has blown up."""
    floor: Array
    """The rounding of y."""
    gauge: Gauge | None
    loss_tol: Array | None

    def begin(self, value: Array) -> Verdict:
        xp = self.backend.xp
        zero, before = xp.zeros_like(value), xp.zeros_like(self.max_epochs) - 1
        return Verdict(zero == 0, zero != 0, zero != 0, zero, zero + 1, before)

    def check(
        self, last: Verdict, point: Array, gradient: Array, values: tuple[Array, Array], bend: Bend
    ) -> Verdict:
        """`values` are the objective at this point and at the one before."""
        (value, last_value), backend = values, self.backend
        epoch = last.epoch + backend.cast(backend.xp.any(last.running), last.epoch.dtype)
        verdict = updated(last, epoch=epoch, running=last.running & (value <= self.ceiling))
        if self.gauge is not None:
            verdict = self._near_the_minimum(self.gauge, verdict, point, gradient, bend)
        running, flat = verdict.running, verdict.flat
        if self.loss_tol is not None:
            flat = flat | (running & (abs(value - last_value) < self.loss_tol) & (epoch > 0))
            running = running & ~flat
        return updated(verdict, running=running & (epoch < self.max_epochs), flat=flat)

    def _near_the_minimum(
        self, gauge: Gauge, verdict: Verdict, point: Array, gradient: Array, bend: Bend
    ) -> Verdict:
        """Converged means close to the minimum, or as close as rounding lets the steps get."""
        backend, eps = self.backend, epsilon(point.dtype)
        xp, standard = backend.xp, gradient
        if gauge.centre is not None:
            standard = gradient - gauge.centre * gradient[..., -1:, :]
        coef = (point / gauge.scale)[..., : -1 if gauge.intercept else None, :]
        slope, allowed = _norm(standard * gauge.scale), gauge.tol * gauge.curvature * _norm(coef)
        rounding = eps * _norm(point) + self.floor * xp.max(gauge.rate, axis=-2, keepdims=True)
        step = _norm(gradient * gauge.rate)
        still = backend.cast(step <= 8 * rounding, point.dtype)
        verdict = updated(verdict, stalled=verdict.stalled + still)

        def at_true_curvature(close: Array) -> Array:
            """Both tests took the loss to be as curved as its bound. Far out, it may be flat."""
            share = bend()  # type: ignore[misc]
            near = (slope * verdict.flatness <= allowed * share) | (step <= 8 * rounding * share)
            return close & (near | (share >= FLAT_LOSS))

        close = verdict.running & _is_close(gauge, verdict, slope, allowed)
        close = close if bend is None else backend.when(close, at_true_curvature, close)
        converged = verdict.converged | close
        verdict = updated(verdict, converged=converged, running=verdict.running & ~converged)
        if gauge.standard is None:
            return verdict
        ending = ~xp.any(verdict.running) | (verdict.epoch >= self.max_epochs)
        check = partial(_confirm, gauge, (point != 0) | (gradient != 0), slope, allowed)
        return backend.when(ending & converged, check, verdict)


def _is_close(gauge: Gauge, verdict: Verdict, slope: Array, allowed: Array) -> Array:
    slowness = gauge.slowness * verdict.flatness
    patience = 4 * (slowness**0.5 if gauge.accelerated else slowness)
    return (slope * verdict.flatness <= allowed) | (verdict.stalled > patience)


def _confirm(
    gauge: Gauge, in_play: Array, slope: Array, allowed: Array, verdict: Verdict
) -> Verdict:
    """With l1, the bound holds only if the columns in play are as curved as was hoped."""
    assert gauge.standard is not None
    backend = gauge.backend
    least = backend.cast(flattest_in_play(gauge.standard, in_play), slope.dtype)
    verdict = updated(
        verdict, flatness=backend.xp.maximum(gauge.curvature / least, verdict.flatness)
    )
    resumed = verdict.converged & ~_is_close(gauge, verdict, slope, allowed)
    return updated(
        verdict, converged=verdict.converged & ~resumed, running=verdict.running | resumed
    )


def _norm(values: Array) -> Array:
    backend = backend_of(values)
    return backend.xp.sqrt(backend.column_dots(values, values))
