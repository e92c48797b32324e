"""`QuantileRegressor`."""

from __future__ import annotations

from typing import Self

from .._api.fit import fit
from .._backends import Array
from .._objective.losses import Quantile
from ._base import Linear, keep_parameters, read_alpha, require_choice

_SOLVERS = "highs", "highs-ds", "highs-ipm", "interior-point", "revised simplex"


class QuantileRegressor(Linear):
    """Minimises the mean pinball loss plus `alpha * |coef|₁`.

    Parameters
    ----------
    quantile : float, default 0.5
        Strictly between 0 and 1.
    alpha : float, default 1
        It is `l1`.
    fit_intercept : bool, default True
    solver, solver_options
        Accepted as in scikit-learn. They change nothing, as every fit is exact.

    Attributes
    ----------
    coef_ : array of shape (n_features,)
    intercept_ : float
    model_ : LinearModel

    Examples
    --------
    >>> X = [[0], [1], [2], [3], [4]]
    >>> alr.sklearn.QuantileRegressor(alpha=0).fit(X, [1, 3, 50, 7, 9]).coef_.round(6)
    array([2.])
    """

    _multi_output = False

    def __init__(
        self,
        *,
        quantile: float = 0.5,
        alpha: float = 1.0,
        fit_intercept: bool = True,
        solver: str = "highs",
        solver_options: object = None,
    ) -> None:
        keep_parameters(locals())

    def _fit(self, X: Array, y: Array, weights: Array | None) -> Self:
        require_choice(self.solver, "solver", _SOLVERS)
        loss, l1 = Quantile(self.quantile), read_alpha(self.alpha)
        model = fit(X, y, weights=weights, fit_intercept=self.fit_intercept, l1=l1, loss=loss)
        self.n_iter_ = 1
        return self._present(model)
