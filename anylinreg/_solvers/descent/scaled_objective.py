"""The objective and its gradient at a point: the chain rule through X, written once."""

from dataclasses import field

from ..._backends import STATIC, Array, Record, backend_of
from ..._objective.losses import AnyLoss
from ..._objective.scaled_penalty import ScaledPenalty


class ScaledObjective(Record):
    """`sum(weights * loss(y - prediction)) / count + offset + penalty`.

    A point is (..., q, k): the coefficients, and then the intercept if there is one. The
    penalty is given for each of its entries, and is 0 for the intercept.
    """

    y: Array
    X: Array
    weights: Array | None
    """Scaled to a mean of 1."""
    penalty: ScaledPenalty
    offset: Array | None = None
    settle: tuple[Array, Array] | None = None
    """Two factors of the map that takes a point to the least penalised one with the same fit.

    Where columns are dependent, only a weak penalty would pull the point there, and slowly.
    Penalising the settled point makes those directions flat, so descent can ignore them.
    """
    count: int = field(default=1, metadata=STATIC)
    implicit_ones: bool = field(default=False, metadata=STATIC)
    """Whether the intercept's column of ones is left out of X."""

    def predict(self, point: Array) -> Array:
        if self.implicit_ones:
            return self.X @ point[..., :-1, :] + point[..., -1:, :]
        return self.X @ point

    def residual(self, point: Array) -> Array:
        """The forward pass."""
        return self.y - self.predict(point)

    def gradient(self, point: Array, slope: Array) -> Array:
        """The backward pass, from the loss's `slope` at each residual.

        The l1 term has no gradient at zero. It is left to the proximal step.
        """
        if self.weights is not None:
            slope = slope * self.weights
        total = self.X.mT @ slope
        if self.implicit_ones:
            xp = backend_of(slope).xp
            total = xp.concat([total, xp.sum(slope, axis=-2, keepdims=True)], axis=-2)
        gradient = total * (-1 / self.count)  # a larger prediction is a smaller residual
        if self.penalty.l2 is None:
            return gradient
        pull = 2 * self.penalty.ridge(self.settled(point))
        if self.settle is not None:  # or rounding would leave a slope along the flat directions
            pull = self.settle[1].mT @ (self.settle[0].mT @ pull)
        return gradient + pull

    def value(self, point: Array, residual: Array, loss: AnyLoss) -> Array:
        """The whole objective, (..., 1, k)."""
        losses = loss.value(residual)
        if self.weights is not None:
            losses = losses * self.weights
        value = backend_of(losses).xp.sum(losses, axis=-2, keepdims=True) / self.count
        if self.penalty.l1 is not None or self.penalty.l2 is not None:
            value = value + self.penalty.value(self.settled(point))
        return value if self.offset is None else value + self.offset

    def bend(self, residual: Array, loss: AnyLoss) -> Array:
        """How curved the loss is between 0 and the residuals, as a share of its bound.

        A mean of roots is swayed neither by a few outliers nor by the few rows on the line.
        """
        backend, bound = backend_of(residual), (loss.curvature or 2.0) * abs(residual)
        xp, slope = backend.xp, abs(loss.derivative(residual))
        roots = xp.sqrt(xp.where(slope < bound, slope / backend.safe_divisor(bound), 1.0))
        if self.weights is not None:
            roots = roots * self.weights
        return (xp.sum(roots, axis=-2, keepdims=True) / self.count) ** 2

    def settled(self, point: Array) -> Array:
        return point if self.settle is None else self.settle[0] @ (self.settle[1] @ point)
