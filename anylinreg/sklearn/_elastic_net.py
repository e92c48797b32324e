"""`ElasticNet` and `Lasso`."""

from __future__ import annotations

import numbers
from typing import Any, ClassVar, Self

import numpy as np
from scipy.sparse import csr_array, csr_matrix
from sklearn import get_config
from sklearn.utils.metadata_routing import UNUSED

from .._api.fit import fit_request
from .._backends import Array, ArrayLike, backend_of
from .._fitting.duality import duality_gap
from .._fitting.request import Options, read_request
from ._base import Linear, keep_parameters, read_alpha


def penalties(alpha: Any, l1_ratio: float) -> tuple[Any, Any]:
    """`l1` and `l2`, of an objective that is twice scikit-learn's."""
    return 2 * alpha * l1_ratio, alpha * (1 - l1_ratio)


def read_l1_ratio(l1_ratio: Any) -> float:
    if not (isinstance(l1_ratio, numbers.Real) and 0 <= float(l1_ratio) <= 1):
        raise ValueError(f"l1_ratio must be from 0 to 1; got {l1_ratio!r}.")
    return float(l1_ratio)


class ElasticNet(Linear):
    """Minimises `mse / 2 + alpha * (l1_ratio * |coef|₁ + (1 - l1_ratio) * |coef|² / 2)`.

    Parameters
    ----------
    alpha : float, default 1
    l1_ratio : float, default 0.5
        From 0, a ridge, to 1, a lasso.
    fit_intercept : bool, default True
    positive : bool, default False
        Keep every coefficient at zero or above.
    precompute, copy_X, max_iter, tol, warm_start, random_state, selection
        Accepted as in scikit-learn. They change nothing, as every fit is exact.

    Attributes
    ----------
    coef_ : array of shape (n_features,) or (n_targets, n_features)
    intercept_ : float or array of shape (n_targets,)
    model_ : LinearModel
    dual_gap_ : float or array of shape (n_targets,)
        A bound on how far the objective is above its minimum.

    Examples
    --------
    >>> alr.sklearn.ElasticNet(alpha=1).fit([[0], [1], [2]], [1, 3, 5]).coef_.round(6)
    array([0.714286])
    """

    __metadata_request__fit: ClassVar = {"check_input": UNUSED}

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        l1_ratio: float = 0.5,
        fit_intercept: bool = True,
        precompute: object = False,
        max_iter: int = 1000,
        copy_X: bool = True,
        tol: float = 1e-4,
        warm_start: bool = False,
        positive: bool = False,
        random_state: object = None,
        selection: str = "cyclic",
    ) -> None:
        keep_parameters(locals())

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        check_input: bool = True,
    ) -> Self:
        """Fit the model.

        Parameters
        ----------
        X, y, sample_weight
            As for `LinearRegression.fit`.
        check_input : bool, default True
            Accepted as in scikit-learn. The checks do not read X, so they always run.

        Returns
        -------
        self

        Examples
        --------
        >>> print(alr.sklearn.Lasso().fit([[0], [1], [2]], [1, 3, 5]).dual_gap_ < 1e-12)
        True
        """
        return super().fit(X, y, sample_weight)

    def _fit(self, X: Array, y: Array, weights: Array | None) -> Self:
        l1, l2 = penalties(read_alpha(self.alpha), read_l1_ratio(self.l1_ratio))
        options = Options(weights, self.fit_intercept, l1, l2, bounds=self._bounds())
        request = read_request(X, y, options, iterative=True)
        model = fit_request(request)
        gap = duality_gap(request, model) / 2
        k = gap.shape[-1]
        self.dual_gap_ = gap[0, :] if k > 1 else gap[0, 0]
        self.n_iter_ = [1] * k if k > 1 else 1
        return self._present(model)

    @property
    def sparse_coef_(self) -> object:
        """`coef_` as a SciPy CSR matrix or array, by scikit-learn's setting `sparse_interface`."""
        kind = csr_array if get_config()["sparse_interface"] == "sparray" else csr_matrix
        return kind(np.atleast_2d(backend_of(self.coef_).to_host(self.coef_)))


class Lasso(ElasticNet):
    """Minimises `mse / 2 + alpha * |coef|₁`.

    Parameters
    ----------
    alpha : float, default 1
        It is `l1 / 2`.
    fit_intercept : bool, default True
    positive : bool, default False
        Keep every coefficient at zero or above.
    precompute, copy_X, max_iter, tol, warm_start, random_state, selection
        Accepted as in scikit-learn. They change nothing, as every fit is exact.

    Attributes
    ----------
    coef_ : array of shape (n_features,) or (n_targets, n_features)
    intercept_ : float or array of shape (n_targets,)
    model_ : LinearModel
    dual_gap_ : float or array of shape (n_targets,)
        A bound on how far the objective is above its minimum.

    Examples
    --------
    >>> alr.sklearn.Lasso(alpha=1).fit([[0], [1], [2]], [1, 3, 5]).coef_.round(6)
    array([0.5])
    """

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        fit_intercept: bool = True,
        precompute: object = False,
        copy_X: bool = True,
        max_iter: int = 1000,
        tol: float = 1e-4,
        warm_start: bool = False,
        positive: bool = False,
        random_state: object = None,
        selection: str = "cyclic",
    ) -> None:
        super().__init__(
            alpha,
            l1_ratio=1.0,
            fit_intercept=fit_intercept,
            precompute=precompute,
            max_iter=max_iter,
            copy_X=copy_X,
            tol=tol,
            warm_start=warm_start,
            positive=positive,
            random_state=random_state,
            selection=selection,
        )
