"""`ElasticNetCV` and `LassoCV`."""

from __future__ import annotations

import numbers
from functools import partial
from typing import Any, Self

import numpy as np

from .._backends import Array, ArrayLike
from .._cross_validation.scores import Tuning, read_folds, score_folds
from .._cross_validation.splits import Splits, is_leave_one_out, read_splits
from .._fitting.duality import duality_gap
from .._fitting.request import Options, Request, read_request
from .._matrix.rows import Rows
from .._objective.penalty import Objective
from .._solvers.solution import Solution
from ._base import Linear, keep_parameters, read_alpha
from ._elastic_net import penalties, read_l1_ratio
from ._search import Search

_LEAST_ALPHA = float(np.finfo(np.float64).resolution)
"""scikit-learn's whole grid, where no feature would enter the fit at any alpha."""


class _PathSearch(Search, Linear):
    """The least mean error over the folds, along a path for each ratio of l1 to l2."""

    _multi_output = False

    def _search(self, X: Array, y: Array, weights: Array | None, routed: Any) -> Self:
        options = Options(weights, self.fit_intercept, bounds=self._bounds())
        request = read_request(X, y, options, iterative=True)
        name, cv = type(self).__name__, 5 if self.cv is None else self.cv
        rows = request.require_single(name)
        request.require_values(name)
        counted = isinstance(cv, numbers.Integral) and 2 <= int(cv) <= X.shape[0]
        splits = read_splits(
            cv if counted or is_leave_one_out(cv) else self._splits(X, y, routed),
            rows,
            False,
            0,
            X,
            y,
        )
        solution = request.backend.call_opaque(
            partial(self._choose, request, splits), rows, request.objective, gradient=name
        )
        request = self._at_best(request)
        model = request.model(solution)
        self.dual_gap_, self.n_iter_ = duality_gap(request, model)[0, 0] / 2, 1
        return self._present(model)

    def _choose(
        self, request: Request, splits: Splits, rows: Rows, objective: Objective
    ) -> Solution:
        ratios = self._ratios()
        search, backend = Tuning(request, "l1", None, splits, unpooled=True), rows.backend
        folds = read_folds(search, rows, objective)
        # The least l1 at which every coefficient is zero.
        slopes = 2 * backend.to_host(folds.cross(objective))
        heaviest = float((slopes if self.positive else abs(slopes)).max(initial=0))
        grids = np.array([self._grid(heaviest, ratio) for ratio in ratios])

        def path_errors(alphas: np.ndarray, ratio: float) -> np.ndarray:
            l1, l2 = penalties(1, ratio)
            both = objective
            if l1 and l2:
                share = backend.from_host([[l1 / l2]], backend.widest_float)
                both = objective.with_penalty(l1=share, tied=True)
            path = search._replace(name="l2" if l2 else "l1", grid=(l2 or l1) * alphas)
            errors = score_folds(folds, both, path).errors
            return backend.to_host(errors)[..., 0].T

        errors = np.array(list(map(path_errors, grids, ratios)))
        ratio, place = np.unravel_index(np.nanmean(errors, axis=-1).argmin(), grids.shape)
        self.alpha_, self._best_ratio = grids[ratio, place], ratios[ratio]
        self.alphas_ = grids if len(ratios) > 1 and self._count() else grids[0]
        self.mse_path_ = errors.squeeze()
        return folds.solve(self._at_best(request).objective)

    def _at_best(self, request: Request) -> Request:
        return request.with_strengths(*penalties(float(self.alpha_), self._best_ratio))

    def _ratios(self) -> list[float]:
        return [1.0]

    def _count(self) -> int | None:
        """The length of an automatic grid."""
        if not isinstance(self.alphas, numbers.Integral):
            return 100 if self.alphas is None else None
        if int(self.alphas) < 1:
            raise ValueError(f"alphas must be a list, or a count from 1; got {self.alphas!r}.")
        return int(self.alphas)

    def _grid(self, heaviest_l1: float, ratio: float) -> np.ndarray:
        """Descending."""
        if (count := self._count()) is None:
            return -np.sort(-np.atleast_1d(read_alpha(self.alphas, "alphas")))
        if not ratio:
            raise ValueError(
                "No alpha zeroes every coefficient at l1_ratio=0, so no grid can start there. Pass "
                "a list as alphas."
            )
        if not (isinstance(self.eps, numbers.Real) and 0 < float(self.eps) < np.inf):
            raise ValueError(f"eps must be a positive number; got {self.eps!r}.")
        largest = heaviest_l1 / penalties(1, ratio)[0]
        if largest <= _LEAST_ALPHA:
            return np.full(count, _LEAST_ALPHA)
        return np.geomspace(largest, largest * float(self.eps), count)


class LassoCV(_PathSearch):
    """`Lasso`, with the `alpha` that has the least mean squared error, on average over the folds.

    Parameters
    ----------
    eps : float, default 1e-3
        The smallest alpha of an automatic grid, as a share of its largest.
    alphas : int or array of shape (n_alphas,), default 100
        The grid; or the length of one that starts where every coefficient is zero.
    fit_intercept : bool, default True
    cv : int, splitter or iterable of (train, test) pairs, optional
        By default, 5 contiguous folds.
    positive : bool, default False
        Keep every coefficient at zero or above.
    precompute, max_iter, tol, copy_X, verbose, n_jobs, random_state, selection
        Accepted as in scikit-learn. They change nothing, as every fit is exact.

    Attributes
    ----------
    coef_ : array of shape (n_features,)
    intercept_, alpha_, dual_gap_ : float
    model_ : LinearModel
    alphas_ : array of shape (n_alphas,)
        Descending.
    mse_path_ : array of shape (n_alphas, n_folds)

    Examples
    --------
    >>> X, y, _ = alr.data.simulate(200, coef=[3, 0, 0, -2])
    >>> alr.sklearn.LassoCV().fit(X, y).coef_.round().tolist()[::3]
    [3.0, -2.0]
    """

    def __init__(
        self,
        *,
        eps: float = 1e-3,
        alphas: int | ArrayLike = 100,
        fit_intercept: bool = True,
        precompute: object = "auto",
        max_iter: int = 1000,
        tol: float = 1e-4,
        copy_X: bool = True,
        cv: object = None,
        verbose: int = False,
        n_jobs: int | None = None,
        positive: bool = False,
        random_state: object = None,
        selection: str = "cyclic",
    ) -> None:
        keep_parameters(locals())


class ElasticNetCV(_PathSearch):
    """`ElasticNet`, with `alpha` and `l1_ratio` chosen as `LassoCV` chooses its `alpha`.

    Parameters
    ----------
    l1_ratio : float or list of floats, default 0.5
        Each gets an automatic grid of its own.
    eps, alphas, fit_intercept, cv, positive
        As for `LassoCV`.
    precompute, max_iter, tol, copy_X, verbose, n_jobs, random_state, selection
        Accepted as in scikit-learn. They change nothing, as every fit is exact.

    Attributes
    ----------
    coef_ : array of shape (n_features,)
    intercept_, alpha_, l1_ratio_, dual_gap_ : float
    model_ : LinearModel
    alphas_ : array of shape (n_alphas,) or (n_l1_ratio, n_alphas)
    mse_path_ : array of shape (n_alphas, n_folds) or (n_l1_ratio, n_alphas, n_folds)

    Examples
    --------
    >>> X, y, _ = alr.data.simulate(200, coef=[3, 0, 0, -2])
    >>> alr.sklearn.ElasticNetCV(l1_ratio=[0.1, 0.9]).fit(X, y).l1_ratio_
    0.9
    """

    def __init__(
        self,
        *,
        l1_ratio: float | ArrayLike = 0.5,
        eps: float = 1e-3,
        alphas: int | ArrayLike = 100,
        fit_intercept: bool = True,
        precompute: object = "auto",
        max_iter: int = 1000,
        tol: float = 1e-4,
        cv: object = None,
        copy_X: bool = True,
        verbose: int = 0,
        n_jobs: int | None = None,
        positive: bool = False,
        random_state: object = None,
        selection: str = "cyclic",
    ) -> None:
        keep_parameters(locals())

    @property
    def l1_ratio_(self) -> float:
        """The `l1_ratio` that cross-validation chose."""
        return self._best_ratio

    def _ratios(self) -> list[float]:
        ratios = [read_l1_ratio(ratio) for ratio in np.ravel(self.l1_ratio).tolist()]
        if not ratios:
            raise ValueError("l1_ratio is empty. Pass a number from 0 to 1, or a list of them.")
        return ratios
