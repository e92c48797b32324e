"""The objective and its gradient: the chain rule through X, written once."""

from dataclasses import field

from ..._backends import STATIC, Array, Backend, backend_of, record
from ..._model.losses import Loss


@record
class Objective:
    """`sum(weights * loss(y - prediction)) / count + offset + sum(l1 |point| + l2 point²)`.

    A point is (..., q, k): the coefficients, and then the intercept if there is one. The
    penalties are given for each of its entries, and are 0 for the intercept.
    """

    X: Array
    y: Array
    weights: Array | None
    """Scaled to a mean of 1."""
    l1: Array | None
    l2: Array | None
    offset: Array | None = None
    settle: tuple[Array, Array] | None = None
    """Two factors of the map that takes a point to the least penalised one with the same fit.

    Where columns are dependent, only a weak penalty would pull the point there, and slowly.
    Penalising the settled point makes those directions flat, so descent can ignore them.
    """
    count: int = field(default=1, metadata=STATIC)
    implicit_ones: bool = field(default=False, metadata=STATIC)
    """Whether the intercept's column of ones is left out of X."""

    @property
    def backend(self) -> Backend:
        return backend_of(self.y)

    def settled(self, point: Array) -> Array:
        return point if self.settle is None else self.settle[0] @ (self.settle[1] @ point)

    def residual(self, point: Array, X: Array, y: Array) -> Array:
        """The forward pass."""
        if self.implicit_ones:
            return y - X @ point[..., :-1, :] - point[..., -1:, :]
        return y - X @ point

    def gradient(
        self, point: Array, X: Array, slope: Array, weights: Array | None, count: int
    ) -> Array:
        """The backward pass, from the loss's `slope` at each of `count` residuals.

        The l1 term has no gradient at zero. It is left to the proximal step.
        """
        if weights is not None:
            slope = slope * weights
        total = X.mT @ slope
        if self.implicit_ones:
            total = self.backend.append_sum(total, slope)
        gradient = total * (-1 / count)  # a larger prediction is a smaller residual
        return gradient if self.l2 is None else gradient + 2 * self.l2 * self.settled(point)

    def value(self, point: Array, residual: Array, loss: Loss) -> Array:
        """The whole objective, (..., 1, k)."""
        xp = self.backend.xp
        losses = loss.value(residual)
        if self.weights is not None:
            losses = losses * self.weights
        value = xp.sum(losses, axis=-2, keepdims=True) / self.count
        if self.l1 is not None:
            value = value + xp.sum(self.l1 * xp.abs(point), axis=-2, keepdims=True)
        if self.l2 is not None:
            value = value + xp.sum(self.l2 * self.settled(point) ** 2, axis=-2, keepdims=True)
        return value if self.offset is None else value + self.offset
