"""Losses. Each gives its value and its hand-derived derivative at a residual r = y - prediction."""

import math
import numbers
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import ClassVar, Protocol, Self, runtime_checkable

from .._backends import STATIC, Array, backend_of, record, updated
from .._matrix.elementary import clamp
from .scale import DELTA_PER_MEDIAN, efficient_delta

_ROUNDING_MARGIN = 1000
"""Residuals within this many floors of zero may be nothing but rounding."""


@runtime_checkable
class Loss(Protocol):
    """What `fit` needs of a loss. Any object with these members is one, and descent fits it.

    Before the run, `fit` checks `derivative` against a finite difference of `value`.

    Attributes
    ----------
    curvature : float or None
        A bound on the second derivative, from which descent takes its step. With None, as for a
        loss with a kink, `GradientDescent` needs a `learning_rate` and runs all its epochs.

    Examples
    --------
    >>> class LogCosh:
    ...     curvature = 1.0
    ...
    ...     def value(self, r):
    ...         return np.logaddexp(r, -r) - np.log(2)
    ...
    ...     def derivative(self, r):
    ...         return np.tanh(r)
    >>> alr.fit([0, 1, 2, 3, 4], [1, 3, 50, 7, 9], loss=LogCosh()).coef.round(3).item()
    2.0
    """

    @property
    def curvature(self) -> float | None: ...

    def value(self, residual: Array) -> Array:
        """The loss of each residual.

        Parameters
        ----------
        residual : array of any shape
            `y - prediction`, in the library and on the device of the data.

        Returns
        -------
        array of the same shape

        Examples
        --------
        >>> alr.Huber(1.0).value(np.array([0.5, -3.0]))
        array([0.25, 5.  ])
        """

    def derivative(self, residual: Array) -> Array:
        """The derivative of `value` with respect to the residual. At a kink, any subgradient.

        Parameters
        ----------
        residual : array of any shape
            `y - prediction`, in the library and on the device of the data.

        Returns
        -------
        array of the same shape

        Examples
        --------
        >>> alr.Huber(1.0).derivative(np.array([0.5, -3.0]))
        array([ 1., -2.])
        """


class _SolverLoss:
    """What solvers ask of a loss, beyond the public protocol."""

    _quadratic: ClassVar[bool] = False
    """Whether its mean depends on the rows only through their means and covariances."""
    _rescales: ClassVar[bool] = False
    """Whether `_in_units` can give the same loss for y in any unit. Otherwise that must be 1."""

    def __init_subclass__(cls) -> None:
        for name in {"value", "derivative"} & vars(cls).keys():
            vars(cls)[name].__doc__ = vars(cls)[name].__doc__ or vars(Loss)[name].__doc__

    @property
    def _name(self) -> str:
        return type(self).__name__

    @property
    def _needs_tuning(self) -> bool:
        """Whether it has parameters that are to be found along with the fit."""
        return False

    def _in_units(self, unit: Array) -> Self:
        return self

    def _tuned(
        self, residual: Array, weights: Array | None, floor: Array, first: Array | bool
    ) -> Self:
        return self


@record
@dataclass(frozen=True)
class Squared(_SolverLoss):
    """The squared error, r²: the loss of least squares, and the default of `fit`.

    Examples
    --------
    >>> alr.Squared().value(np.array([-3.0, 2.0]))
    array([9., 4.])
    """

    curvature: ClassVar[float | None] = 2.0
    _quadratic: ClassVar[bool] = True
    _rescales: ClassVar[bool] = True

    def value(self, residual: Array) -> Array:
        return residual * residual

    def derivative(self, residual: Array) -> Array:
        return 2 * residual


@record
@dataclass(frozen=True)
class Huber(_SolverLoss):
    """r² within `delta` of zero, and `2 * delta * |r| - delta²` beyond. Outliers in y pull less.

    Parameters
    ----------
    delta : float or array of shape (k,), optional
        The residual, in the units of y, from which the loss grows linearly. By default 1.345 times
        a robust scale of the residuals, which is found along with the fit: see `model.loss.delta`.

    Raises
    ------
    ValueError
        If `delta` is not positive and finite.

    Examples
    --------
    >>> x, y = [0, 1, 2, 3, 4], [1, 3, 5, 7, 90]
    >>> print(alr.fit(x, y).coef.round(2), alr.fit(x, y, loss=alr.Huber(1.0)).coef.round(2))
    18.2 2.5
    """

    delta: Array | float | None = None
    curvature: ClassVar[float | None] = 2.0
    _rescales: ClassVar[bool] = True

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
        return 2 * clamp(residual, self.delta)

    @property
    def _needs_tuning(self) -> bool:
        return self.delta is None

    def _in_units(self, unit: Array) -> Self:
        return self if self.delta is None else updated(self, delta=self.delta / unit)

    def _tuned(
        self, residual: Array, weights: Array | None, floor: Array, first: Array | bool
    ) -> Self:
        """With the delta that suits these residuals.

        A descent from zero starts on the line of a y that is mostly zero. A `first` delta of 0
        would hold it there, so the mean residual then takes the place of the median.
        """
        xp, delta = backend_of(residual).xp, efficient_delta(residual, weights, floor)
        size = xp.abs(residual if weights is None else residual * weights)
        wide = xp.maximum(DELTA_PER_MEDIAN * xp.mean(size, axis=-2, keepdims=True), floor)
        return updated(
            self, delta=xp.where((delta <= _ROUNDING_MARGIN * floor) & first, wide, delta)
        )


@record
@dataclass(frozen=True)
class Quantile(_SolverLoss):
    """The pinball loss: `q * r` above zero and `(q - 1) * r` below.

    Parameters
    ----------
    q : float, default 0.5
        The share of the rows that lie beneath the fitted line. 0.5 is least absolute error.

    Raises
    ------
    ValueError
        If `q` is not strictly between 0 and 1.

    Examples
    --------
    >>> alr.fit([0, 1, 2, 3, 4], [1, 3, 50, 7, 9], loss=alr.Quantile()).coef.round(6).item()
    2.0
    """

    q: float = 0.5
    curvature: ClassVar[float | None] = None

    def __post_init__(self) -> None:
        if not (isinstance(self.q, numbers.Real) and 0 < self.q < 1):
            raise ValueError(f"q must be a number strictly between 0 and 1; got {self.q!r}.")
        object.__setattr__(self, "q", float(self.q))

    def value(self, residual: Array) -> Array:
        return self.derivative(residual) * residual

    def derivative(self, residual: Array) -> Array:
        side = backend_of(residual).xp.sign(residual)
        return side / 2 + (self.q - 0.5) * side * side


@record
class Custom(_SolverLoss):
    """A caller's own loss, as a record with no arrays."""

    given: Callable[[], Loss] = field(metadata=STATIC)
    """A new function for each fit, so that code compiled for a loss is not reused once it has
    been changed."""
    curvature: float | None = field(metadata=STATIC)

    @property
    def _name(self) -> str:
        return type(self.given()).__name__

    def value(self, residual: Array) -> Array:
        return self.given().value(residual)

    def derivative(self, residual: Array) -> Array:
        return self.given().derivative(residual)


type AnyLoss = Squared | Huber | Quantile | Custom
