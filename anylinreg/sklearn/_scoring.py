"""Score held-out predictions with scikit-learn's scorers, which work on NumPy."""

from __future__ import annotations

import inspect
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.metrics import r2_score

from .._backends import Array, ArrayLike
from ._base import on_host
from ._exact import Ridge


class RidgeForHost(Ridge):
    """Its predictions go to the host. X stays on its device."""

    def predict(self, X: ArrayLike) -> Array:
        return on_host(super().predict(X))

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        return r2_score(y, self.predict(X), sample_weight=sample_weight)


class _Predicted(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """An estimator whose X holds the predictions."""

    def predict(self, X: np.ndarray) -> np.ndarray:
        return X


def score_predictions(
    scorer: Any, y: np.ndarray, predicted: np.ndarray, by_target: bool, metadata: dict[str, Any]
) -> Any:
    """One score, or a list of one for each target."""
    if not by_target:
        return scorer(_Predicted(), predicted, y, **metadata)
    return [scorer(_Predicted(), *each, **metadata) for each in zip(predicted.T, y.T, strict=True)]


def takes_weights(scorer: Any) -> bool:
    """A scorer that wraps a metric takes `sample_weight` only if the metric does."""
    return "sample_weight" in inspect.signature(getattr(scorer, "_score_func", scorer)).parameters


def for_rows(metadata: dict[str, Any], rows: np.ndarray, n: int) -> dict[str, Any]:
    """With each that has a value for all n rows cut down to these."""
    return {
        name: np.asarray(value)[rows] if np.shape(value)[:1] == (n,) else value
        for name, value in metadata.items()
    }
