"""The update rules of full-batch descent.

Each has `init(point)`, which gives its memory, and `update(point, gradient, memory, epoch)`, which
gives the next point and memory. Only the rules in `batches.py` look at the epoch.
"""

from ..._backends import Array, Record
from ..._matrix.precision import Pair


class Plain(Record):
    """Step against the gradient."""

    rate: Array

    def init(self, point: Array) -> None:
        return None

    def update(self, point: Array, gradient: Array, memory: None, _: object) -> tuple[Array, None]:
        return point - self.rate * gradient, memory


class Momentum(Record):
    """The heavy ball: keep a share of the last step."""

    rate: Array
    momentum: Array

    def init(self, point: Array) -> Array:
        return 0 * point

    def update(self, point: Array, gradient: Array, velocity: Array, _: object) -> Pair:
        velocity = self.momentum * velocity + gradient
        return point - self.rate * velocity, velocity


class Nesterov(Record):
    """Momentum that looks ahead. It grows with its age, and restarts when it leads uphill."""

    rate: Array

    def init(self, point: Array) -> Pair:
        return 0 * point, 0 * point[..., :1, :]

    def update(self, point: Array, gradient: Array, memory: Pair, _: object) -> tuple[Array, Pair]:
        backend, (velocity, age) = self.backend, memory
        uphill = backend.column_dots(self.rate * gradient, velocity) < 0
        age = backend.xp.where(uphill, 0.0, age)
        momentum = age / (age + 3)
        velocity = momentum * velocity + gradient
        return point - self.rate * (gradient + momentum * velocity), (velocity, age + 1)
