"""`RidgeClassifier` and `RidgeClassifierCV`."""

from __future__ import annotations

import numbers
from collections.abc import Hashable, Mapping
from typing import Any, Self

import numpy as np
from sklearn.utils import check_scalar

from .._backends import Array, ArrayLike
from .._model.model import LinearModel
from ._base import keep_parameters, on_host
from ._exact import Ridge
from ._labels import Classifier
from ._ridge_cv import RidgeSearch


class RidgeClassifier(Classifier):
    """A ridge for each class, on targets of -1 and 1.

    Parameters
    ----------
    alpha : float, default 1
        It is `l2 * sum(sample_weight)`.
    class_weight : dict or "balanced", optional
        A factor on the weight of each class's rows. "balanced" gives each class the same in all.
    fit_intercept, positive, solver, copy_X, max_iter, tol, random_state
        As for `Ridge`.

    Attributes
    ----------
    classes_ : array of shape (n_classes,)
    coef_ : array of shape (n_classes, n_features), or for two classes (n_features,)
    intercept_ : float or array of shape (n_classes,)
    model_ : LinearModel

    Examples
    --------
    >>> alr.sklearn.RidgeClassifier().fit([[0], [1], [5], [6]], [7, 7, 9, 9]).predict([[2], [4]])
    array([7, 9])
    """

    def __init__(
        self,
        alpha: ArrayLike = 1.0,
        *,
        fit_intercept: bool = True,
        copy_X: bool = True,
        max_iter: int | None = None,
        tol: float = 1e-4,
        class_weight: Mapping[Hashable, float] | str | None = None,
        solver: str = "auto",
        positive: bool = False,
        random_state: object = None,
    ) -> None:
        keep_parameters(locals())

    def _fit(self, X: Array, y: Array, weights: Array | None) -> Self:
        options = {name: getattr(self, name) for name in ("fit_intercept", "solver", "positive")}
        ridge = Ridge(self.alpha, **options)._fit(X, y, weights)
        self.n_iter_, self.solver_ = ridge.n_iter_, ridge.solver_
        return self._present(ridge.model_)


class _ForHost(RidgeClassifier):
    """For scikit-learn's scorers. With no `model_`, its X holds the scores."""

    def decision_function(self, X: ArrayLike) -> Array:
        scores = on_host(self._predict(X) if hasattr(self, "model_") else X)
        return scores[:, 0] if scores.shape[1:] == (1,) else scores


class RidgeClassifierCV(RidgeSearch, Classifier):
    """`RidgeClassifier`, with `alpha` chosen by leaving out one row at a time, or by folds.

    Parameters
    ----------
    alphas : array of shape (n_alphas,), default (0.1, 1.0, 10.0)
    scoring : str or callable, optional
        As for `GridSearchCV`. By default the mean squared error, negated; or with `cv`, accuracy.
    cv : int, splitter or iterable of (train, test) pairs, optional
        A number gives stratified folds.
    class_weight
        As for `RidgeClassifier`.
    fit_intercept, store_cv_results
        As for `RidgeCV`.

    Attributes
    ----------
    classes_, coef_, intercept_, model_
        As for `RidgeClassifier`.
    alpha_, best_score_ : float
    cv_results_ : array of shape (n_samples, n_targets, n_alphas)

    Examples
    --------
    >>> X, y, _ = alr.data.simulate(100, 3)
    >>> alr.sklearn.RidgeClassifierCV([1, 1e6]).fit(X, y > y.mean()).alpha_
    1.0
    """

    def __init__(
        self,
        alphas: ArrayLike = (0.1, 1.0, 10.0),
        *,
        fit_intercept: bool = True,
        scoring: object = None,
        cv: object = None,
        class_weight: Mapping[Hashable, float] | str | None = None,
        store_cv_results: bool = False,
    ) -> None:
        keep_parameters(locals())

    def _search(self, X: Array, y: Array, weights: Array | None, routed: Any) -> Self:
        zero = "neither" if self.cv is None else "left"
        for i, alpha in enumerate(np.array(on_host(self.alphas), object).flat):
            check_scalar(alpha, f"alphas[{i}]", numbers.Real, min_val=0.0, include_boundaries=zero)
        return super()._search(X, y, weights, routed)

    def _splits(self, X: Array, y: Array, routed: Any) -> Any:
        return super()._splits(X, self._labels(on_host(y)), routed)

    def _score_predictions(self, y: np.ndarray, predicted: np.ndarray, metadata: Any) -> Any:
        return self._scorer()(self._for_host(), predicted, self._labels(y), **metadata)

    def _score_estimator(
        self, scorer: Any, alpha: float, model: LinearModel, X: Array, y: np.ndarray, metadata: Any
    ) -> Any:
        return scorer(self._for_host(alpha)._present(model), X, self._labels(y), **metadata)

    def _labels(self, targets: np.ndarray) -> np.ndarray:
        return self._for_host().predict(targets)

    def _for_host(self, alpha: float = 1.0) -> _ForHost:
        classifier = _ForHost(alpha, fit_intercept=self.fit_intercept)
        classifier.classes_, classifier._multilabel = on_host(self.classes_), self._multilabel
        return classifier
