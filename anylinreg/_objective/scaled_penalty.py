"""The penalty as an iterative solver sees it: a strength and bounds for each coefficient."""

from .._backends import Array, backend_of, record
from .._matrix.elementary import clamp, within


@record
class ScaledPenalty:
    """`sum(l1 * |coef|) + sum(l2 * coef²)`, for coef of shape (..., p, k) within the `bounds`.

    `Penalty.in_units` makes one. Each part broadcasts against coef, or is None.
    """

    l1: Array | None
    l2: Array | None
    bounds: tuple[Array, Array] | None

    @property
    def kinked(self) -> bool:
        """Whether some coefficients may be held at zero or at a bound."""
        return self.l1 is not None or self.bounds is not None

    def value(self, coef: Array) -> Array | float:
        """(..., 1, k)."""
        if self.l1 is None and self.l2 is None:
            return 0.0
        xp = backend_of(coef).xp
        size = xp.abs(coef)
        price = self.l1 if self.l2 is None else self.l2 * size
        price = price if self.l1 is None or self.l2 is None else price + self.l1
        return xp.sum(price * size, axis=-2, keepdims=True)

    def ridge(self, coef: Array) -> Array:
        """Half the gradient of the l2 term."""
        return self.l2 * coef

    def clipped(self, coef: Array) -> Array:
        return coef if self.bounds is None else within(coef, *self.bounds)

    def prox(self, coef: Array, rate: Array) -> Array:
        """The proximal operator of l1 and the bounds: a soft threshold, and then a clip."""
        return self.clipped(coef if self.l1 is None else coef - clamp(coef, rate * self.l1))

    def gradient_mapping(self, coef: Array, gradient: Array, rate: Array) -> Array:
        """`(coef - prox(coef - rate * gradient)) / rate`, in a form that does not cancel."""
        if self.l1 is not None:
            gradient = gradient + clamp(coef / rate - gradient, self.l1)
        if self.bounds is None:
            return gradient
        return within(gradient, (coef - self.bounds[1]) / rate, (coef - self.bounds[0]) / rate)
