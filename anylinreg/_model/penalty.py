"""`Penalty` and `Objective`: what a fit minimises. No solver works a penalty out for itself."""

from dataclasses import field
from typing import Any

import numpy as np

from .._backends import STATIC, Array, backend_of, read, record, updated
from .._matrix.elementary import clamp
from .losses import AnyLoss, Squared


@record
class Penalty:
    """`l1 * sum(|metric * coef|) + l2 * sum((metric * coef)²)`, for coef of shape (..., p, k).

    `l1` and `l2` are None where they are zero. Otherwise they are in the widest float, and
    broadcast against coef. A stack of them along a new first axis is a path.
    """

    l1: Array | None = None
    l2: Array | None = None
    scaled: bool = field(default=False, metadata=STATIC)
    """Whether the metric is the spread of the columns."""
    metric: Array | None = None
    """(..., 1, p): the units in which coefficients are penalised, or else kept small."""

    def resolved(self, spread: Array, constant: Array) -> "Penalty":
        """With the metric that these columns give it, unless it has one."""
        if self.metric is not None:
            return self
        xp = backend_of(spread).xp
        scaled = self.scaled and (self.l1 is not None or self.l2 is not None)
        metric = xp.where(constant, 1.0, spread) if scaled else xp.ones_like(spread)
        return Penalty(self.l1, self.l2, self.scaled, metric)

    def in_units(self, x_shrink: Array, y_unit: Array) -> "Penalty":
        """The same penalty for the columns `X * x_shrink` and the targets `y / y_unit`.

        It has an `l1` and an `l2` for each coefficient, and needs no metric.
        """
        metric = (x_shrink if self.metric is None else self.metric * x_shrink).mT
        l1 = None if self.l1 is None else self.l1 * metric / y_unit
        return Penalty(l1, None if self.l2 is None else self.l2 * metric * metric)

    def reach(self, name: str) -> Array:
        """(..., 1, p): the factors that give each column a metric of 1 for "l1" or "l2"."""
        return 1 / self.metric

    def holds_every_target(self) -> bool:
        """Whether each has some penalty, as far as a transform lets that be seen."""
        known = [read(strength) for strength in (self.l1, self.l2) if strength is not None]
        return any(values is None for values in known) or bool(np.all(sum(known)))

    def value(self, coef: Array) -> Array | float:
        """(..., 1, k)."""
        if self.l1 is None and self.l2 is None:
            return 0.0
        xp = backend_of(coef).xp
        size = xp.abs(coef if self.metric is None else self.metric.mT * coef)
        price = self.l1 if self.l2 is None else self.l2 * size
        price = price if self.l1 is None or self.l2 is None else price + self.l1
        return xp.sum(price * size, axis=-2, keepdims=True)

    def ridge(self, coef: Array) -> Array:
        """`l2 * metric² * coef`: half the gradient of the l2 term."""
        if self.metric is None:
            return self.l2 * coef
        return self.l2 * self.metric.mT * (self.metric.mT * coef)

    def ridge_diagonal(self) -> Array:
        """(..., 1, p): what one `l2` for all targets adds to the diagonal of the covariance."""
        return self.l2 * self.metric * self.metric

    def ridge_rows(self, subspace: Array | None) -> Array:
        """Rows that, times √l2 and with targets of 0, add the l2 term to the squared error of X;
        or to that of `X @ subspace`."""
        metric: Array = self.metric
        if subspace is not None:
            return metric.mT * subspace
        return backend_of(metric).eye(metric.shape[-1], metric.dtype) * metric

    def proximal(self, coef: Array, gradient: Array, rate: Array) -> Array:
        """The gradient with the pull of l1, which stops at zero: a soft threshold."""
        if self.l1 is None:
            return gradient
        l1 = self.l1 if self.metric is None else self.l1 * self.metric.mT
        return gradient + clamp(coef / rate - gradient, l1)


@record
class Objective:
    """The weighted mean of the loss of `y - X @ coef - intercept`, plus the penalty."""

    loss: AnyLoss = field(default_factory=Squared)
    penalty: Penalty = field(default_factory=Penalty)
    intercept: bool = field(default=True, metadata=STATIC)

    def with_penalty(self, **changes: Any) -> "Objective":
        return updated(self, penalty=updated(self.penalty, **changes))
