"""`RidgeCV`."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
from sklearn.metrics import r2_score
from sklearn.model_selection import GridSearchCV

from .._backends import NUMPY, Array, ArrayLike, backend_of
from .._fitting.cross_validation.scores import Tuning, score_grid
from .._fitting.request import read_request
from .._matrix.rows import Rows
from .._model.penalty import Objective
from .._solvers.solution import Solution
from ._base import Linear, read_alpha, total_weight
from ._exact import Ridge


class _RidgeForHost(Ridge):
    """scikit-learn's scorers work on NumPy, so its predictions go there. X stays on its device."""

    def predict(self, X: ArrayLike) -> Array:
        return backend_of(X).to_host(super().predict(X))

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        return r2_score(y, self.predict(X), sample_weight=sample_weight)


class RidgeCV(Linear):
    """Ridge, with `alpha` chosen by leave-one-out error or, given `cv`, by a grid search.

    Parameters
    ----------
    alphas : array of shape (n_alphas,), default (0.1, 1.0, 10.0)
    fit_intercept : bool, default True
    scoring, cv : optional
        As for `GridSearchCV`. `scoring` needs `cv`.
    alpha_per_target : bool, default False
        Choose an alpha for each target. Not with `cv`.
    store_cv_results : bool, default False
        True is not supported.
    gcv_mode
        Accepted as in scikit-learn. They change nothing, as every fit is exact.

    Attributes
    ----------
    coef_ : array of shape (n_features,) or (n_targets, n_features)
    intercept_ : float or array of shape (n_targets,)
    model_ : LinearModel
    alpha_, best_score_ : float, or array of shape (n_targets,)

    Examples
    --------
    >>> alr.sklearn.RidgeCV([0.01, 100]).fit([[0], [1], [2], [3]], [1, 3, 5, 8]).alpha_
    0.01
    """

    def __init__(
        self,
        alphas: ArrayLike = (0.1, 1.0, 10.0),
        *,
        fit_intercept: bool = True,
        scoring: object = None,
        cv: object = None,
        gcv_mode: str | None = None,
        store_cv_results: bool = False,
        alpha_per_target: bool = False,
    ) -> None:
        self.alphas = alphas
        self.fit_intercept = fit_intercept
        self.scoring = scoring
        self.cv = cv
        self.gcv_mode = gcv_mode
        self.store_cv_results = store_cv_results
        self.alpha_per_target = alpha_per_target

    def _fit(self, X: Array, y: Array, weights: Array | None) -> Self:
        refused = {
            "store_cv_results": self.store_cv_results,
            "scoring without cv": self.cv is None and self.scoring is not None,
            "alpha_per_target with cv": self.cv is not None and self.alpha_per_target,
        }
        for setting in filter(refused.get, refused):
            raise ValueError(f"{setting} is not supported. anylinreg.fit_cv reports every error.")
        if X.shape[0] < 2:
            raise ValueError("RidgeCV cannot hold out any of 1 sample. Use Ridge.")
        alphas, total = np.atleast_1d(read_alpha(self.alphas, "alphas")), total_weight(X, weights)
        if self.cv is None:
            return self._leave_one_out(X, y, weights, alphas, total)
        backend, grid = backend_of(X), {"alpha": alphas}
        ridge = (Ridge if backend is NUMPY else _RidgeForHost)(fit_intercept=self.fit_intercept)
        search = GridSearchCV(ridge, grid, cv=self.cv, scoring=self.scoring, error_score="raise")
        options = {} if weights is None else {"sample_weight": backend.to_host(weights)}
        search.fit(X, backend.to_host(y), **options)
        self.alpha_, self.best_score_ = search.best_estimator_.alpha, search.best_score_
        return self._present(search.best_estimator_.model_)

    def _leave_one_out(self, X: Any, y: Any, weights: Any, alphas: Array, total: float) -> Self:
        request = read_request(X, y, weights, self.fit_intercept, 0, 0, False, "raise")
        rows, backend = request.require_single("RidgeCV"), request.backend
        # scikit-learn keeps the penalty of the summed loss when it leaves a row out.
        search = Tuning(request, "l2", alphas / total, None, fixed_sum=True)

        def choose(rows: Rows, objective: Objective) -> tuple[Solution, Array]:
            _, errors, solve = score_grid(search, rows, objective)
            scores = -backend.to_host(errors) * (total / X.shape[0])
            scores = scores if self.alpha_per_target and y.ndim > 1 else scores.mean(axis=1)
            best, self.best_score_ = alphas[scores.argmax(axis=0)], scores.max(axis=0)
            self.alpha_ = best.item() if best.size == 1 else best
            l2 = backend.from_host(np.reshape(best / total, (1, -1)), backend.wide)
            return solve(objective.with_penalty(l2=l2)), l2

        solution, l2 = backend.call_opaque(choose, rows, request.objective, gradient="RidgeCV")
        return self._present(request.with_penalty("l2", l2).model(solution))
