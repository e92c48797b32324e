"""What the classifiers share: classes as targets of -1 and 1, and back."""

from __future__ import annotations

from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from .._backends import Array, ArrayLike, backend_of
from ._base import Estimator, beside, is_foreign, on_host


class Classifier(ClassifierMixin, Estimator):  # type: ignore[misc]
    """A regression for each class. The largest prediction wins."""

    _multilabel: bool

    def decision_function(self, X: ArrayLike) -> Array:
        """The score of each class for some rows.

        Parameters
        ----------
        X : array, sparse matrix or frame of shape (n_samples, n_features)

        Returns
        -------
        array of shape (n_samples, n_classes)
            With two classes, the score of the second alone, of shape (n_samples,).

        Examples
        --------
        >>> alr.sklearn.RidgeClassifier().fit([[0], [2]], ["a", "b"]).decision_function([[4]])
        array([2.])
        """
        return self._predict(X)

    def predict(self, X: ArrayLike) -> Array:
        """The class of each row.

        Parameters
        ----------
        X : array, sparse matrix or frame of shape (n_samples, n_features)

        Returns
        -------
        array of shape (n_samples,), or (n_samples, n_labels) after a fit of several labels
            Numbers are in the library of X and on its device. Text is in NumPy.

        Examples
        --------
        >>> alr.sklearn.RidgeClassifier().fit([[0], [2]], ["a", "b"]).predict([[4]])
        array(['b'], dtype='<U1')
        """
        check_is_fitted(self)
        return self._decided(self.decision_function(X))

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The share of some rows whose class is predicted rightly.

        Parameters
        ----------
        X, y, sample_weight
            As for `fit`.

        Returns
        -------
        float

        Examples
        --------
        >>> alr.sklearn.RidgeClassifier().fit([[0], [2]], [0, 1]).score([[4], [5]], [1, 0])
        0.5
        """
        y, predicted, weights = map(on_host, (y, self.predict(X), sample_weight))
        return accuracy_score(y, predicted, sample_weight=weights)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label, tags.target_tags.multi_output = True, False
        return tags

    def _decided(self, scores: Array) -> Array:
        backend, classes = backend_of(scores), on_host(self.classes_)
        if self._multilabel:
            return backend.cast(scores > 0, backend.index)
        best = backend.xp.argmax(scores, axis=1) if scores.ndim > 1 else scores > 0
        best = backend.cast(best, backend.index)
        if not is_foreign(scores) or classes.dtype.kind not in "biuf":
            return classes[on_host(best)]
        return backend.xp.take(beside(scores, self.classes_, "classes_"), best)

    def _read(
        self, X: Any, y: Any, sample_weight: Any, reset: bool = True
    ) -> tuple[Array, Array, Any]:
        """With a target for each class, and the weights of the classes."""
        labels = validate_data(self, y=on_host(y), multi_output=True, reset=reset)
        kind = type_of_target(labels, "y", raise_unknown=True)
        self._multilabel = kind == "multilabel-indicator"
        if self._multilabel:
            labels = labels.toarray() if hasattr(labels, "toarray") else labels
            classes, members = np.arange(labels.shape[1]), labels > 0
        elif kind in ("binary", "multiclass"):
            classes, codes = np.unique(
                labels := column_or_1d(labels, warn=True), return_inverse=True
            )
            members = codes[:, None] == (np.arange(len(classes)) if classes[2:].size else 1)
        else:
            raise ValueError(
                f"Unknown label type: y is {kind}. Pass a class for each row, or a column of 0 "
                "and 1 for each label; or fit a regressor."
            )
        # As integers, they leave the dtype of the results to X.
        X, targets, weights = super()._read(
            X, 2 * members.astype(np.int32) - 1, sample_weight, reset
        )
        self.classes_ = classes
        if is_foreign(y) and is_foreign(X):
            self.classes_ = beside(X, self.classes_, "y")
        if self.class_weight:
            by_class = compute_sample_weight(self.class_weight, labels)
            weights = beside(targets, by_class * (1 if weights is None else on_host(weights)), "y")
        return X, targets, weights
