"""`RidgeCV`."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import is_regressor
from sklearn.metrics import check_scoring, get_scorer, r2_score

from .._api.fit import fit
from .._api.path import fit_path
from .._backends import Array, ArrayLike, backend_of, is_array
from .._cross_validation.by_row import score_each_row
from .._cross_validation.scores import Tuning, score_grid
from .._cross_validation.splits import read_splits
from .._fitting.request import Options, read_request
from .._matrix.rows import Rows
from .._model.model import LinearModel
from .._objective.penalty import Objective
from .._solvers.solution import Solution
from .._tolerances import PATH_FACTORS
from ._base import Linear, keep_parameters, on_host, read_alpha, require_choice, total_weight
from ._scoring import RidgeForHost, for_rows, score_predictions, takes_weights
from ._search import Search, is_routing

type _Scored = tuple[np.ndarray, Callable[[Objective], Solution]]
"""A score for each alpha, and perhaps for each target; and what fits all rows."""
type _Score = Callable[[Tuning, Rows, Objective], _Scored]


class RidgeSearch(Search):
    """The best score of some alphas: on rows left out one at a time, or over folds."""

    def _search(self, X: Array, y: Array, weights: Array | None, routed: Any) -> Self:
        if self.store_cv_results and self.cv is not None:
            raise ValueError("store_cv_results is for leaving out one row at a time. Use cv=None.")
        alphas, metadata = np.atleast_1d(read_alpha(self.alphas, "alphas")), {}
        if routed is not None:
            metadata = dict(routed["scorer"]["score"])
        elif weights is not None and (self.cv is None or takes_weights(self._scorer())):
            metadata = {"sample_weight": on_host(weights)}
        if self.cv is None:
            score = partial(self._score_left_out, y, weights, metadata)
            return self._present(self._tune(X, y, weights, alphas, score))

        X = X.tocsr() if hasattr(X, "tocsr") else X
        splits = list(self._splits(X, y, routed))
        if not splits:
            raise ValueError("cv gave no splits. If it is a generator, it may have been used up.")
        plain = self.scoring is None and routed is None and is_regressor(self)  # weighted R²
        if plain and not _is_fitted_one_by_one(X, alphas):
            variances = _variances(y, weights, splits)
            if (variances > 0).all():  # else R² is a matter of convention
                return self._present(
                    self._tune(X, y, weights, alphas, partial(_r2, variances), splits)
                )
        scores = [self._score_split(X, y, weights, alphas, metadata, *each) for each in splits]
        l2 = self._choose(alphas, np.mean(scores, axis=0)) / total_weight(X, weights)
        return self._present(fit(X, y, weights=weights, fit_intercept=self.fit_intercept, l2=l2))

    def _consumers(self) -> dict[str, tuple[object, str]]:
        return super()._consumers() | {"scorer": (self._scorer(), "score")}

    def _scorer(self) -> Any:
        if self.scoring is not None:
            return check_scoring(self, self.scoring)
        usual = get_scorer("r2" if is_regressor(self) else "accuracy")
        return usual.set_score_request(sample_weight=True) if is_routing() else usual

    def _by_target(self, y: Array) -> bool:
        return False

    def _score_predictions(self, y: np.ndarray, predicted: np.ndarray, metadata: Any) -> Any:
        return score_predictions(self._scorer(), y, predicted, self._by_target(y), metadata)

    def _choose(self, alphas: np.ndarray, scores: np.ndarray) -> Any:
        """The first alpha with the best score; or, for scores (n_alphas, n_targets), several."""
        best = np.where(np.isnan(scores), -np.inf, scores).argmax(axis=0)
        self.best_score_ = np.take_along_axis(scores, best[None], axis=0)[0]
        self.alpha_ = alphas[best] if best.size > 1 else alphas[best].item()
        return self.alpha_

    def _tune(
        self,
        X: Array,
        y: Array,
        weights: Array | None,
        alphas: np.ndarray,
        score: _Score,
        pairs: Any = None,
    ) -> LinearModel:
        """Choose from one reading of the rows. With no `pairs`, one row is left out at a time."""
        request = read_request(X, y, Options(weights, self.fit_intercept), iterative=True)
        rows, backend = request.require_single("RidgeCV"), request.backend
        splits, total = pairs and read_splits(pairs, rows, False, 0, X, y), total_weight(X, weights)
        # scikit-learn's penalty is on the summed loss, whichever rows are left out.
        search = Tuning(request, "l2", alphas / total, splits, fixed_sum=True)

        def choose(rows: Rows, objective: Objective) -> tuple[Solution, Array]:
            scores, solve = score(search, rows, objective)
            best = self._choose(
                alphas, scores if scores.ndim == 1 or self._by_target(y) else scores.mean(axis=1)
            )
            l2 = backend.from_host(np.reshape(best / total, (1, -1)), backend.widest_float)
            return solve(objective.with_penalty(l2=l2)), l2

        solution, l2 = backend.call_opaque(choose, rows, request.objective, gradient="RidgeCV")
        return request.with_penalty("l2", l2).model(solution)

    def _score_left_out(
        self,
        y: Array,
        weights: Array | None,
        metadata: Any,
        search: Tuning,
        rows: Rows,
        objective: Objective,
    ) -> _Scored:
        if self.scoring is None and not self.store_cv_results:
            _, errors, solve, _ = score_grid(search, rows, objective)
            return -rows.backend.to_host(errors) * (total_weight(y, weights) / y.shape[0]), solve
        _, residuals, solve, _ = score_each_row(search, rows, objective)
        return self._score_rows(rows, residuals, on_host(y), weights, metadata), solve

    def _score_rows(
        self, rows: Rows, residuals: np.ndarray, y: np.ndarray, weights: Array | None, metadata: Any
    ) -> np.ndarray:
        shape, by_target = (len(residuals), *y.shape), self._by_target(y)
        if self.scoring is None:
            results = residuals**2 * (1 if weights is None else on_host(weights).reshape(-1, 1))
            scores = -results.mean(axis=1 if by_target else (1, 2))
        else:
            results = y - residuals.reshape(shape)
            scores = np.array([self._score_predictions(y, each, metadata) for each in results])
        if self.store_cv_results:
            results = np.moveaxis(results.reshape(shape), 0, -1)
            self.cv_results_ = rows.backend.from_host(results, rows.dtype)
        return scores

    def _score_split(
        self,
        X: Array,
        y: Array,
        weights: Array | None,
        alphas: np.ndarray,
        metadata: Any,
        train: np.ndarray,
        test: np.ndarray,
    ) -> list[Any]:
        """The score of each alpha."""
        n = X.shape[0]
        train, test = (np.arange(n)[rows] for rows in (train, test))
        models = self._fit_each(_take(X, train), _take(y, train), _take(weights, train), alphas)
        X, y, metadata = _take(X, test), on_host(_take(y, test)), for_rows(metadata, test, n)
        scorer, by_target = self._scorer(), self._by_target(y)
        if self.scoring is not None and not by_target:  # a scorer may look at the estimator or X
            pairs = zip(alphas.tolist(), models, strict=True)
            return [self._score_estimator(scorer, *pair, X, y, metadata) for pair in pairs]
        predictions = (on_host(model.predict(X)) for model in models)
        if self.scoring is None and by_target:
            return [r2_score(y, each, multioutput="raw_values", **metadata) for each in predictions]
        return [self._score_predictions(y, each, metadata) for each in predictions]

    def _score_estimator(
        self, scorer: Any, alpha: float, model: LinearModel, X: Array, y: np.ndarray, metadata: Any
    ) -> Any:
        ridge = RidgeForHost(alpha, fit_intercept=self.fit_intercept)._present(model)
        return scorer(ridge, X, y, **metadata)

    def _fit_each(
        self, X: Array, y: Array, weights: Array | None, alphas: np.ndarray
    ) -> list[LinearModel]:
        grid = alphas / total_weight(X, weights)
        options: dict[str, Any] = {"weights": weights, "fit_intercept": self.fit_intercept}
        if _is_fitted_one_by_one(X, alphas):
            return [fit(X, y, l2=l2, **options) for l2 in grid]
        path = fit_path(X, y, l2=grid, **options)
        return [path[i] for i in range(len(grid))]


class RidgeCV(RidgeSearch, Linear):
    """Ridge, with `alpha` chosen by leave-one-out error or, given `cv`, by the mean score of folds.

    Parameters
    ----------
    alphas : array of shape (n_alphas,), default (0.1, 1.0, 10.0)
    fit_intercept : bool, default True
    scoring : str or callable, optional
        As for `GridSearchCV`. By default the mean squared error, negated; or with `cv`, R².
    cv : int, splitter or iterable of (train, test) pairs, optional
    alpha_per_target : bool, default False
        Choose an alpha for each target.
    store_cv_results : bool, default False
        Keep `cv_results_`. Not with `cv`.
    gcv_mode
        Accepted as in scikit-learn. It changes nothing, as every fit is exact.

    Attributes
    ----------
    coef_ : array of shape (n_features,) or (n_targets, n_features)
    intercept_ : float or array of shape (n_targets,)
    model_ : LinearModel
    alpha_, best_score_ : float, or array of shape (n_targets,)
    cv_results_ : array of shape (n_samples, n_alphas) or (n_samples, n_targets, n_alphas)
        The leave-one-out squared error of each row, times its weight. With `scoring`, the
        leave-one-out prediction instead.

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
        keep_parameters(locals())

    def _search(self, X: Array, y: Array, weights: Array | None, routed: Any) -> Self:
        require_choice(self.gcv_mode, "gcv_mode", (None, "auto", "svd", "eigen"))
        return super()._search(X, y, weights, routed)

    def _by_target(self, y: Array) -> bool:
        return bool(self.alpha_per_target and y.ndim > 1)


def _is_fitted_one_by_one(X: Array, alphas: np.ndarray) -> bool:
    """A few ridges of a sparse X take less time than one decomposition that serves them all."""
    return hasattr(X, "tocsr") and len(alphas) <= PATH_FACTORS


def _variances(y: Array, weights: Array | None, pairs: list[Any]) -> np.ndarray:
    """Of y in each test set, (splits, 1, k)."""
    y = on_host(y).astype(np.float64).reshape(len(y), -1)
    weights = np.ones(len(y)) if weights is None else on_host(weights).astype(np.float64)

    def variance(test: Any) -> np.ndarray:
        shares, own = weights[test] / (weights[test].sum() or 1), y[test] - y[test][:1]
        return shares @ (own - shares @ own) ** 2

    return np.array([variance(test) for _, test in pairs])[:, None]


def _r2(variances: np.ndarray, search: Tuning, rows: Rows, objective: Objective) -> _Scored:
    _, errors, solve, _ = score_grid(search._replace(unpooled=True), rows, objective)
    return np.mean(1 - rows.backend.to_host(errors) / variances, axis=0), solve


def _take(values: Any, rows: np.ndarray) -> Any:
    if not is_array(values):
        return None if values is None else values[rows]
    backend = backend_of(values)
    if (entries := backend.sparse_to_host(values)) is not None:
        return backend.sparse_from_host(entries.tocsr()[rows])
    return backend.xp.take(values, backend.from_host(rows), axis=0)
