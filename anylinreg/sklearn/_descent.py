"""`GradientDescentRegressor`."""

from __future__ import annotations

from typing import Any, Self

from .._api.fit import fit
from .._backends import Array
from .._objective.losses import Loss, Squared
from .._solvers.descent.settings import GradientDescent
from ._base import Linear, keep_parameters

_SETTINGS = (
    "learning_rate",
    "momentum",
    "batch_size",
    "max_epochs",
    "tol",
    "standardize",
    "seed",
    "loss_tol",
)


class GradientDescentRegressor(Linear):
    """A linear model fitted by gradient descent.

    Parameters
    ----------
    learning_rate, momentum, batch_size, max_epochs, tol, standardize, seed, loss_tol
        As for `anylinreg.GradientDescent`.
    loss, l1, l2, fit_intercept
        As for `anylinreg.fit`, and on its scale.

    Attributes
    ----------
    coef_ : array of shape (n_features,) or (n_targets, n_features)
    intercept_ : float or array of shape (n_targets,)
    model_ : LinearModel
    n_iter_ : int
    loss_curve_ : array of shape (n_iter_ + 1,) or (n_iter_ + 1, n_targets)

    Examples
    --------
    >>> alr.sklearn.GradientDescentRegressor().fit([[0], [1], [2]], [1, 3, 5]).coef_.round(6)
    array([2.])
    """

    _squeezes = False

    def __init__(
        self,
        *,
        learning_rate: float | None = None,
        momentum: float | None = None,
        batch_size: int | None = None,
        max_epochs: int | None = None,
        tol: float | None = None,
        standardize: bool | None = None,
        seed: int = 0,
        loss: Loss | None = None,
        l1: float = 0.0,
        l2: float = 0.0,
        fit_intercept: bool = True,
        loss_tol: float | None = None,
    ) -> None:
        keep_parameters(locals())

    def _fit(self, X: Array, y: Array, weights: Array | None) -> Self:
        solver = GradientDescent(**{name: getattr(self, name) for name in _SETTINGS})
        options: dict[str, Any] = {
            "fit_intercept": self.fit_intercept,
            "l1": self.l1,
            "l2": self.l2,
        }
        model = fit(X, y, weights=weights, loss=self.loss or Squared(), solver=solver, **options)
        assert model.history is not None
        self.n_iter_, self.loss_curve_ = model.history.n_epochs, model.history.loss
        return self._present(model)
