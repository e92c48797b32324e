"""Losses. Each gives its value and its hand-derived derivative at a residual r = y - prediction."""

import math
import numbers
from dataclasses import dataclass
from typing import ClassVar, TypeAlias

from .._backends import Array, backend_of, record, updated

_DELTA_PER_MEDIAN = 1.345 / 0.6744897501960817
"""1.345 standard deviations of normal noise, over its median size."""
_ROUNDING_MARGIN = 1000
"""Residuals within this many floors of zero may be nothing but rounding."""


@record
@dataclass(frozen=True)
class Squared:
    """The squared error, r²."""

    curvature: ClassVar[float | None] = 2.0
    """A bound on the second derivative; None if the loss has a kink."""

    def value(self, residual: Array) -> Array:
        return residual * residual

    def derivative(self, residual: Array) -> Array:
        return 2 * residual


@record
@dataclass(frozen=True)
class Huber:
    """r² within `delta` of zero, and 2 delta |r| - delta² beyond.

    `delta=None` means 1.345 times a robust scale of the residuals, found along with the fit.
    """

    delta: Array | float | None = None
    curvature: ClassVar[float | None] = 2.0

    def __post_init__(self) -> None:
        if isinstance(self.delta, numbers.Real):
            if not 0 < float(self.delta) < math.inf:
                raise ValueError(
                    f"delta must be positive and finite; got {self.delta}. Use None to estimate it."
                )
            object.__setattr__(self, "delta", float(self.delta))

    def value(self, residual: Array) -> Array:
        inside = self.derivative(residual) / 2
        return inside * (2 * residual - inside)

    def derivative(self, residual: Array) -> Array:
        if self.delta is None:
            raise ValueError(
                "This Huber loss has no delta yet. Give one, or use model.loss of a fit."
            )
        return 2 * backend_of(residual).clamp(residual, self.delta)

    def tuned(self, residual: Array, weights: Array | None, floor: Array) -> "Huber":
        """This loss with the delta that suits these residuals.

        A descent from zero starts on the line of a y that is mostly zero. A first delta of 0
        would hold it there, so the mean residual then takes the place of the median.
        """
        xp = backend_of(residual).xp
        delta = efficient_delta(residual, weights, floor)
        if self.delta is None:
            size = xp.abs(residual if weights is None else residual * weights)
            wide = xp.maximum(_DELTA_PER_MEDIAN * xp.mean(size, axis=-2, keepdims=True), floor)
            delta = xp.where(delta > _ROUNDING_MARGIN * floor, delta, wide)
        return updated(self, delta=delta)


@record
@dataclass(frozen=True)
class Quantile:
    """The pinball loss: q r above zero and (q - 1) r below. `q=0.5` is half the absolute error."""

    q: float = 0.5
    curvature: ClassVar[float | None] = None

    def __post_init__(self) -> None:
        if not (isinstance(self.q, numbers.Real) and 0 < self.q < 1):
            raise ValueError(f"q must be a number strictly between 0 and 1; got {self.q!r}.")
        object.__setattr__(self, "q", float(self.q))

    def value(self, residual: Array) -> Array:
        return self.derivative(residual) * residual

    def derivative(self, residual: Array) -> Array:
        """A subgradient; at the kink, 0."""
        side = backend_of(residual).xp.sign(residual)
        return side / 2 + (self.q - 0.5) * side * side


Loss: TypeAlias = Squared | Huber | Quantile


def efficient_delta(residual: Array, weights: Array | None, floor: Array) -> Array:
    """The Huber delta that is 95% as efficient as least squares on normal noise."""
    xp = backend_of(residual).xp
    return xp.maximum(_DELTA_PER_MEDIAN * weighted_median(xp.abs(residual), weights), floor)


def typical_size(values: Array, weights: Array | None) -> Array:
    """The median size of each column. If that is 0, the median of the rest; if none, 1."""
    backend = backend_of(values)
    xp = backend.xp
    size = xp.abs(values)

    def without_zeros(median: Array) -> Array:
        counted = backend.cast(size > 0, size.dtype)
        rest = weighted_median(size, counted if weights is None else counted * weights)
        return xp.where(median > 0, median, xp.where(xp.isfinite(rest), rest, 1.0))

    median = weighted_median(size, weights)
    return backend.when(median == 0, without_zeros, median)


def weighted_median(values: Array, weights: Array | None) -> Array:
    """The median of each column, as if each row were repeated by its weight."""
    backend = backend_of(values)
    xp = backend.xp
    if weights is None:
        return backend.median(values)
    order = xp.argsort(values, axis=-2, stable=False)
    ranked = xp.take_along_axis(values, order, axis=-2)
    weights = xp.take_along_axis(xp.broadcast_to(weights, values.shape), order, axis=-2)
    below = xp.cumulative_sum(weights, axis=-2)
    # Each row may add a rounding to the sum. In float32 that bound would span many rows.
    rounding = max(8 * backend.eps(values.dtype), values.shape[-2] * math.ulp(1.0))
    half, slack = below[..., -1:, :] / 2, rounding * below[..., -1:, :]
    low, high = (
        xp.min(xp.where(below > half + side, ranked, xp.inf), axis=-2, keepdims=True)
        for side in (-slack, slack)
    )
    return (low + high) / 2
