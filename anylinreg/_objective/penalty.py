"""`Penalty` and `Objective`: what a fit minimises. No solver works a penalty out for itself."""

from dataclasses import field
from typing import Any

import numpy as np

from .._backends import STATIC, Array, backend_of, read, record, tree_map, updated
from .._matrix.elementary import within
from .._tolerances import ByDtype
from .losses import AnyLoss, Squared
from .scaled_penalty import ScaledPenalty

FAINT_METRIC = ByDtype(1e-12, 1e-6)
"""The tiny ridge given to an unpenalised column, so that the Hessian stays invertible. The bias
that it causes is its square."""


@record
class Penalty:
    """`l1 * sum(weights * |m * coef|) + l2 * sum(weights * (m * coef)²)`, for coef of shape
    (..., p, k) within the `bounds`. m is 1, or if `scaled` the spread of each column.

    `l1` and `l2` are None where they are zero. Otherwise they are in the widest float, and
    broadcast against coef. A stack of them along a new first axis is a path.
    """

    l1: Array | None = None
    l2: Array | None = None
    scaled: bool = field(default=False, metadata=STATIC)
    weights: Array | None = None
    """(1, p). Above the solvers, it may have a row for each target."""
    bounds: tuple[Array, Array] | None = None
    """The lower and the upper, each (p, 1). They may be infinite."""
    spread: Array | None = None
    """That to scale by, if it is not the spread of the columns which the solver sees."""
    metric: Array = None
    """(..., 1, p): the units in which l2 holds the coefficients, or else they are kept small."""
    l1_metric: Array = None
    """Those of l1."""
    tied: bool = field(default=False, metadata=STATIC)
    """Whether `l1` counts in units of `l2`, so that a path of l2 moves both."""

    @property
    def kinked(self) -> bool:
        """Whether some coefficients may be held at zero or at a bound."""
        return self.l1 is not None or self.bounds is not None

    @property
    def by_target(self) -> bool:
        return self.weights is not None and self.weights.shape[-2] > 1

    def untied(self) -> "Penalty":
        """With `l1` in its own units."""
        if not self.tied:
            return self
        return updated(self, l1=None if self.l2 is None else self.l1 * self.l2, tied=False)

    def resolved(self, spread: Array, constant: Array) -> "Penalty":
        """With the metrics that these columns give it, unless it has them."""
        if self.metric is not None:
            return self
        xp = backend_of(spread).xp
        scaled = self.scaled and (self.l1 is not None or self.l2 is not None)
        metric = xp.where(constant, 1.0, spread) if scaled else xp.ones_like(spread)
        metric = self.spread if scaled and self.spread is not None else metric
        if self.weights is None:
            return updated(self, metric=metric, l1_metric=metric)
        ridge = (
            metric
            if self.l2 is None
            else self._never_zero(metric * self.weights**0.5, spread, constant)
        )
        return updated(self, metric=ridge, l1_metric=metric * self.weights)

    def _never_zero(self, metric: Array, spread: Array, constant: Array) -> Array:
        """A column that is not penalised gets a ridge far below rounding. That moves nothing that
        the data determine, and gives the rest the least norm."""
        xp, free = backend_of(spread).xp, metric == 0
        lightest = xp.min(
            xp.where(free | constant, xp.inf, metric / spread), axis=-1, keepdims=True
        )
        narrowest = xp.min(xp.where(free & ~constant, spread, xp.inf), axis=-1, keepdims=True)
        unit = narrowest * xp.minimum(lightest, xp.max(self.l2) ** -0.5)
        faint = FAINT_METRIC[metric.dtype == xp.float32]
        return xp.where(free, xp.where(xp.isfinite(unit), faint * unit, 1.0), metric)

    def in_units(self, x_shrink: Array, y_unit: Array) -> ScaledPenalty:
        """The same penalty for the columns `X * x_shrink` and the targets `y / y_unit`.

        Where `x_shrink` is 0, so are the bounds.
        """
        backend, shrink = backend_of(x_shrink), x_shrink.mT
        whole = self.resolved(x_shrink[..., :1, :], x_shrink[..., :1, :] == 0)
        metric, l1_metric = (each.mT * shrink for each in (whole.metric, whole.l1_metric))
        l1 = self.untied().l1
        l1 = None if l1 is None else l1 * l1_metric / y_unit
        metric = metric if self.weights is None else backend.xp.where(l1_metric == 0, 0.0, metric)
        bounds = tree_map(
            lambda b: backend.xp.where(shrink == 0, 0.0, b / y_unit / shrink), self.bounds
        )
        return ScaledPenalty(l1, None if self.l2 is None else self.l2 * metric * metric, bounds)

    def reach(self, name: str) -> Array:
        """(..., 1, p): what gives a column a metric of 1 for "l1" or "l2"; 0 if it is free."""
        metric = self.l1_metric if name == "l1" else self.metric
        return backend_of(metric).xp.where(self.l1_metric == 0, 0.0, 1 / metric)

    def least_l2(self, ndim: int) -> Array:
        """(..., 1, 1): over the targets and over a path, for problems with `ndim` axes in all."""
        l2: Array = self.l2
        xp = backend_of(l2).xp
        least = xp.min(l2, axis=(-2, -1), keepdims=True)
        return xp.min(least, axis=0) if l2.ndim > ndim else least

    def holds_every_target(self) -> bool:
        """Whether each has some penalty, as far as a transform lets that be seen."""
        known: list[Any] = [
            read(strength) for strength in (self.l1, self.l2) if strength is not None
        ]
        return any(values is None for values in known) or bool(np.all(sum(known)))

    def ridge(self, coef: Array) -> Array:
        """`l2 * metric² * coef`: half the gradient of the l2 term."""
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

    def from_units(self, scaled: Array, coef: Array, units: ScaledPenalty, varies: Array) -> Array:
        """`coef`, exactly at each bound that its `scaled` form is at `in_units`, and within all."""
        xp, p = backend_of(coef).xp, coef.shape[-2]
        for bound, same in zip(self.bounds or (), units.bounds or (), strict=True):
            coef = xp.where((scaled == same)[..., :p, :] & varies.mT, bound, coef)
        return self.clipped(coef)

    def clipped(self, coef: Array) -> Array:
        return coef if self.bounds is None else within(coef, *self.bounds)


@record
class Objective:
    """The weighted mean of the loss of `y - X @ coef - intercept`, plus the penalty."""

    loss: AnyLoss = field(default_factory=Squared)
    penalty: Penalty = field(default_factory=Penalty)
    intercept: bool = field(default=True, metadata=STATIC)

    def of_problems(self, index: np.ndarray) -> "Objective":
        """For some of the problems along a single leading axis."""

        def own(strength: Array) -> Array:
            backend = backend_of(strength)
            return (
                backend.xp.take(strength, backend.from_host(index), axis=0)
                if strength.ndim > 2
                else strength
            )

        l1, l2 = tree_map(own, (self.penalty.l1, self.penalty.l2))
        return self.with_penalty(l1=l1, l2=l2)

    def with_penalty(self, **changes: Any) -> "Objective":
        return updated(self, penalty=updated(self.penalty, **changes))
