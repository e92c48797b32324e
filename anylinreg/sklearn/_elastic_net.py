"""`ElasticNet` and `Lasso`."""

from __future__ import annotations

from typing import Self

import numpy as np

from .._backends import Array, backend_of
from .._fitting.fit import fit
from ._base import Linear, read_alpha


class ElasticNet(Linear):
    """Minimises `mse / 2 + alpha * (l1_ratio * |coef|₁ + (1 - l1_ratio) * |coef|² / 2)`.

    Parameters
    ----------
    alpha : float, default 1
    l1_ratio : float, default 0.5
        From 0, a ridge, to 1, a lasso.
    fit_intercept : bool, default True
    positive : bool, default False
        True is not supported.
    precompute, copy_X, max_iter, tol, warm_start, random_state, selection
        Accepted as in scikit-learn. They change nothing, as every fit is exact.

    Attributes
    ----------
    coef_ : array of shape (n_features,) or (n_targets, n_features)
    intercept_ : float or array of shape (n_targets,)
    model_ : LinearModel

    Examples
    --------
    >>> alr.sklearn.ElasticNet(alpha=1).fit([[0], [1], [2]], [1, 3, 5]).coef_.round(6)
    array([0.714286])
    """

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
        self.alpha = alpha
        self.l1_ratio = l1_ratio
        self.fit_intercept = fit_intercept
        self.precompute = precompute
        self.max_iter = max_iter
        self.copy_X = copy_X
        self.tol = tol
        self.warm_start = warm_start
        self.positive = positive
        self.random_state = random_state
        self.selection = selection

    def _fit(self, X: Array, y: Array, weights: Array | None) -> Self:
        if not 0 <= self.l1_ratio <= 1:
            raise ValueError(f"l1_ratio must be from 0 to 1; got {self.l1_ratio!r}.")
        alpha = read_alpha(self.alpha)
        l1, l2 = 2 * alpha * self.l1_ratio, alpha * (1 - self.l1_ratio)
        model = fit(X, y, weights=weights, fit_intercept=self.fit_intercept, l1=l1, l2=l2)
        self.n_iter_ = [1] * y.shape[1] if y.ndim > 1 and y.shape[1] > 1 else 1
        return self._present(model)

    @property
    def sparse_coef_(self) -> object:
        """`coef_` as a SciPy CSR matrix."""
        from scipy.sparse import csr_matrix

        return csr_matrix(np.atleast_2d(backend_of(self.coef_).to_host(self.coef_)))


class Lasso(ElasticNet):
    """Minimises `mse / 2 + alpha * |coef|₁`.

    Parameters
    ----------
    alpha : float, default 1
        It is `l1 / 2`.
    fit_intercept : bool, default True
    positive : bool, default False
        True is not supported.
    precompute, copy_X, max_iter, tol, warm_start, random_state, selection
        Accepted as in scikit-learn. They change nothing, as every fit is exact.

    Attributes
    ----------
    coef_ : array of shape (n_features,) or (n_targets, n_features)
    intercept_ : float or array of shape (n_targets,)
    model_ : LinearModel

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
