"""What the estimators share: reading data as scikit-learn does, and its shapes."""

from __future__ import annotations

import math
import numbers
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.utils.metadata_routing import AutoRequestMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from .._backends import NUMPY, Array, ArrayLike, backend_of, is_array, updated
from .._inputs.arrays import as_array, moved_to
from .._inputs.options import read_grid, require_flag
from .._model.model import LinearModel

_UNCHECKED = {"ensure_all_finite": False}
"""NaN and infinity show in the results, so X need not be read for them first."""
_FORMATS = {"accept_sparse": ["csr", "csc", "coo"]}


class Estimator(AutoRequestMixin, MultiOutputMixin, BaseEstimator):  # type: ignore[misc]
    """Reads data as scikit-learn does, and presents a `LinearModel` in its shapes."""

    _multi_output = True
    _squeezes = True
    """Whether a y of one column gives a `coef_` of shape (p,), and not (1, p)."""

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the model. Tensors and JAX arrays stay in their library and on their device.

        Parameters
        ----------
        X : array, sparse matrix or frame of shape (n_samples, n_features)
        y : array of shape (n_samples,) or (n_samples, n_targets)
        sample_weight : float or array of shape (n_samples,), optional

        Returns
        -------
        self

        Raises
        ------
        ValueError, TypeError
            If the input or a parameter is bad.

        Warns
        -----
        RankWarning
            If the columns are dependent and there is no penalty.

        Examples
        --------
        >>> alr.sklearn.LinearRegression().fit([[0], [1], [2]], [1, 3, 5]).coef_
        array([2.])
        """
        return self._fit(*self._read(X, y, sample_weight))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse, tags.target_tags.multi_output = True, self._multi_output
        return tags

    def _fit(self, X: Array, y: Array, weights: Array | None) -> Self:
        raise NotImplementedError

    def _predict(self, X: ArrayLike) -> Array:
        check_is_fitted(self)
        if is_foreign(X):
            return self._line().predict(X)
        checked = validate_data(self, X, reset=False, **_FORMATS, **_UNCHECKED)
        prediction = self._line().predict(checked)
        if not np.isfinite(prediction).all():
            validate_data(self, X, reset=False, **_FORMATS)
        return prediction

    def _bounds(self) -> tuple[float, None] | None:
        return (0, None) if require_flag(self.positive, "positive") else None

    def _line(self) -> LinearModel:
        """From the attributes, which a caller may have set."""
        model: Any = getattr(self, "model_", None)
        if model and self.coef_ is model.coef and self.intercept_ is model.intercept:
            return model
        coef = as_array(self.coef_, "coef_")
        intercept: Array = self.intercept_
        if coef.ndim == 1 and getattr(intercept, "ndim", 0):
            intercept = intercept[0]
        line = LinearModel(coef.mT if coef.ndim == 2 else coef, intercept)
        alike = model and type(line._line[0]) is type(model._line[0])
        if alike and line._line[0].shape == model._line[0].shape:
            return updated(line, _anchor=model._anchor)
        return line

    def _read(
        self, X: Any, y: Any, sample_weight: Any, reset: bool = True
    ) -> tuple[Array, Array, Any]:
        if is_foreign(X):
            if X.ndim != 2:
                raise ValueError(
                    f"X must have shape (n_samples, n_features); got {tuple(X.shape)}."
                )
            validate_data(self, X, reset=reset, skip_check_array=True)
            y = beside(X, y, "y")
            if y.ndim > 1 and not self._multi_output:
                if y.shape[1] > 1:
                    raise ValueError(
                        f"{type(self).__name__} takes one target, but y has shape "
                        f"{tuple(y.shape)}. Fit one estimator for each."
                    )
                y = y[:, 0]
        elif _are_plain(X, y, self._multi_output):
            validate_data(self, X, reset=reset, skip_check_array=True)
        else:
            checks = {"multi_output": self._multi_output, "y_numeric": True}
            X, y = validate_data(
                self, X, on_host(y), reset=reset, **checks, **_FORMATS, **_UNCHECKED
            )
        return X, y, _weights_beside(y, sample_weight)

    def _present(self, model: LinearModel) -> Self:
        """Set the attributes. scikit-learn's `coef_` is (k, p)."""
        self.model_, coef = model, model.coef
        if coef.ndim == 2:
            coef = coef[:, 0] if self._squeezes and coef.shape[1] == 1 else coef.mT
        self.coef_ = coef
        self.intercept_ = model.intercept if self.fit_intercept else 0.0
        return self


class Linear(RegressorMixin, Estimator):  # type: ignore[misc]
    """A regressor."""

    def predict(self, X: ArrayLike) -> Array:
        """Predict the targets of some rows.

        Parameters
        ----------
        X : array, sparse matrix or frame of shape (n_samples, n_features)

        Returns
        -------
        array of shape (n_samples,) or (n_samples, n_targets)

        Raises
        ------
        ValueError
            If X has other columns than in the fit, or NaN.

        Examples
        --------
        >>> alr.sklearn.LinearRegression().fit([[0], [1], [2]], [1, 3, 5]).predict([[10]])
        array([21.])
        """
        return self._predict(X)

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """R² of the predictions for some rows, averaged over the targets.

        Parameters
        ----------
        X, y, sample_weight
            As for `fit`.

        Returns
        -------
        float

        Examples
        --------
        >>> alr.sklearn.LinearRegression().fit([[0], [1]], [1, 3]).score([[2], [3]], [5, 7])
        1.0
        """
        if not is_foreign(X):
            y, sample_weight = (on_host(values) for values in (y, sample_weight))
            return super().score(X, y, sample_weight)
        check_is_fitted(self)
        y = beside(X, y, "y")
        scores = self._line().score(X, y, _weights_beside(X, sample_weight))
        return float(backend_of(scores).to_host(scores).mean())


def is_foreign(values: Any) -> bool:
    """Whether this is an array that scikit-learn's checks would turn into NumPy."""
    return is_array(values) and backend_of(values) is not NUMPY


def on_host(values: Array) -> Any:
    return backend_of(values).to_host(values) if is_array(values) else values


def beside(X: Array, values: Any, name: str) -> Array:
    """As in scikit-learn, everything follows X into its library and onto its device."""
    home, array = backend_of(X), as_array(values, name)
    source = backend_of(array)
    if source is NUMPY:
        return array if home is NUMPY else moved_to(home, array, name)
    return array if source.describe(array) == home.describe(X) else home.receive(array, source)


def _weights_beside(rows: Array, weights: Any) -> Array | None:
    if isinstance(weights, numbers.Real):
        weights = np.full(rows.shape[0], weights)
    return None if weights is None else beside(rows, weights, "sample_weight")


def _are_plain(X: Any, y: Any, multi_output: bool) -> bool:
    """Whether scikit-learn's checks, a third of the time of a small fit, would pass these as they
    are. The fit itself finds NaN and infinity."""
    return (
        type(X) is type(y) is np.ndarray
        and X.dtype.kind == "f"
        and y.dtype.kind in "fi"
        and (X.ndim, y.ndim) in ((2, 1), (2, 1 + multi_output))
        and len(X) == len(y)
        and min(X.size, y.size) > 0
    )


def total_weight(X: Array, weights: Array | None) -> float:
    if weights is None:
        return X.shape[0]
    if backend_of(weights).is_watched(weights):
        raise NotImplementedError("sample_weight cannot be differentiated here. Use anylinreg.fit.")
    total = float(backend_of(weights).to_host(weights).sum(dtype=np.float64))
    return total if 0 < total < math.inf else 1.0  # the fit will say what is wrong with them


def require_choice(value: Any, name: str, choices: tuple[str | None, ...]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}.")


def read_alpha(alpha: Any, name: str = "alpha") -> Any:
    values = read_grid(alpha.reshape(-1) if is_foreign(alpha) else np.ravel(alpha), name)
    return values if len(values) > 1 else float(values[0])


def keep_parameters(arguments: dict[str, Any]) -> None:
    """Store the `locals()` of an `__init__` as attributes, unchanged, as `clone` needs them."""
    for name, value in arguments.items():
        if name != "self":
            setattr(arguments["self"], name, value)
