"""The update rules of descent in mini-batches. One update takes a step for each batch of rows."""

import math
from collections.abc import Callable
from dataclasses import field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..._backends import STATIC, Array, Record, updated
from ..._matrix.precision import Pair
from ..._objective.losses import AnyLoss
from .rules import Momentum, Nesterov, Plain
from .scaled_objective import ScaledObjective

RESTART_RISE = 1e-5
"""In mini-batches, momentum restarts if the objective rises by this share. Less may be rounding."""

_Moving = tuple[Array, Any]
"""A point, and the memory of the rule that moves it."""


class Epoch(NamedTuple):
    """What is known at the point where an epoch starts."""

    scaled: ScaledObjective
    loss: AnyLoss
    value: Array
    gradient: Array
    """On all rows, without the pull of l1."""
    previous: Array
    """The number of the epoch before."""
    limit: Array


class MiniBatches(Record):
    """Stochastic gradient descent: each batch of shuffled rows stands for all of them."""

    rule: Plain | Momentum
    size: int = field(metadata=STATIC)
    seed: int = field(metadata=STATIC)

    def init(self, point: Array) -> Any:
        return self.rule.init(point)

    def update(self, point: Array, gradient: Array, memory: Any, epoch: Epoch) -> _Moving:
        return self.sweep(partial(self._step, epoch), (point, memory), epoch)

    def _step(
        self, epoch: Epoch, at: _Moving, X: Array, y: Array, weights: Array | None
    ) -> _Moving:
        batch, point = updated(epoch.scaled, X=X, y=y, weights=weights, count=X.shape[-2]), at[0]
        gradient = batch.gradient(point, epoch.loss.derivative(batch.residual(point)))
        direction = batch.penalty.gradient_mapping(point, gradient, self.rule.rate)
        return self.rule.update(point, direction, at[1], None)

    def sweep(self, step: Callable[..., _Moving], start: _Moving, epoch: Epoch) -> _Moving:
        """A step for each batch, unless the epochs are used up."""
        number = epoch.previous + 1
        return self.backend.when(
            number < epoch.limit, partial(self._scan, step, epoch, number), start
        )

    def _scan(
        self, step: Callable[..., _Moving], epoch: Epoch, number: Array, start: _Moving
    ) -> _Moving:
        backend, whole = self.backend, epoch.scaled
        order = backend.host_indices(partial(_shuffle, self.seed, whole.count), number, whole.count)
        return backend.scan_batches(
            step, start, (whole.X, whole.y, whole.weights), order, self.size
        )


class VarianceReduced(MiniBatches):
    """SVRG: each batch only corrects the gradient on all rows, so the noise dies at the minimum."""

    def update(self, point: Array, gradient: Array, memory: Any, epoch: Epoch) -> _Moving:
        change, memory = self.change(point, memory, epoch)
        return point + change, memory

    def change(self, point: Array, memory: Any, epoch: Epoch) -> _Moving:
        """It is summed apart from the point, beside which its small steps would round away."""
        return self.sweep(partial(self._correct, epoch, point), (0 * point, memory), epoch)

    def _correct(
        self, epoch: Epoch, start: Array, at: _Moving, X: Array, y: Array, weights: Array | None
    ) -> _Moving:
        # Over the full size, so that a short last batch cannot overshoot.
        batch = updated(epoch.scaled, X=X, y=y, weights=weights, count=self.size)
        (change, memory), before = at, batch.residual(start)
        after = before - batch.predict(change)
        slope = epoch.loss.derivative(after) - epoch.loss.derivative(before)
        gradient = epoch.gradient + batch.gradient(change, slope)
        direction = batch.penalty.gradient_mapping(start + change, gradient, self.rule.rate)
        return self.rule.update(change, direction, memory, None)


class AcceleratedBatches(Record):
    """Nesterov's momentum, for which a whole epoch of SVRG counts as one gradient step."""

    outer: Nesterov
    inner: VarianceReduced

    def init(self, point: Array) -> tuple[Pair, Array]:
        return self.outer.init(point), 0 * point[..., :1, :] + math.inf

    def update(self, point: Array, gradient: Array, memory: Any, epoch: Epoch) -> _Moving:
        (velocity, age), last_value = memory
        # Noise can hide that the momentum leads uphill, but the objective shows it.
        rose = epoch.value - last_value > RESTART_RISE * abs(last_value)
        age = self.backend.xp.where(rose, 0.0, age)
        gradient = -self.inner.change(point, None, epoch)[0] / self.outer.rate
        point, memory = self.outer.update(point, gradient, (velocity, age), None)
        return point, (memory, epoch.value)


Rule = Plain | Momentum | Nesterov | MiniBatches | AcceleratedBatches


def _shuffle(seed: int, count: int, epoch: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch]).permutation(count)
