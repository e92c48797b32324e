"""scikit-learn estimators over `fit`. For the first five, changing the import line is enough.

Penalties are on scikit-learn's scale: Ridge's `alpha` is `l2 * sum(weights)`, and Lasso's is
`l1 / 2`. Tensors and JAX arrays stay in their library and on their device. Parameters that only
tune scikit-learn's solvers are accepted, and results are at least as accurate as they ask for.
"""

import functools
import math
import numbers
import warnings
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.model_selection import GridSearchCV
from sklearn.utils.validation import check_is_fitted, validate_data

from ._analysis.leave_one_out import leave_one_out
from ._backends import NUMPY, Array, backend_of, is_array, updated
from ._core.arrays import as_array
from ._core.compressed import Compressed
from ._core.errors import RankWarning
from ._core.losses import Squared
from ._core.model import LinearModel
from ._core.options import read_penalty
from ._core.problem import Problem, read_problem
from ._core.sources import compress_problem
from ._fitting.fit import closed_form, fit
from ._fitting.path import read_grid
from ._fitting.request import read_request
from ._solvers.descent.settings import GradientDescent
from ._solvers.small import small_problem

__all__ = [
    "ElasticNet",
    "GradientDescentRegressor",
    "Lasso",
    "LinearRegression",
    "Ridge",
    "RidgeCV",
]

_UNCHECKED = {"ensure_all_finite": False}
"""NaN and infinity show in the results, so X need not be read for them first."""


class _Linear(MultiOutputMixin, RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """Reads data as scikit-learn does, and presents a `LinearModel` in its shapes."""

    def predict(self, X: Any) -> Array:
        check_is_fitted(self)
        if _is_foreign(X):
            return self._line().predict(X)
        prediction = self._line().predict(validate_data(self, X, reset=False, **_UNCHECKED))
        if not np.isfinite(prediction).all():
            validate_data(self, X, reset=False)
        return prediction

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R², averaged over the targets."""
        if not _is_foreign(X):
            return super().score(X, y, sample_weight)
        check_is_fitted(self)
        scores = self._line().score(X, y, sample_weight)
        return float(backend_of(scores).to_host(scores).mean())

    def _line(self) -> LinearModel:
        """From the attributes, which a caller may have set."""
        model = getattr(self, "model_", None)
        if model and self.coef_ is model.coef and self.intercept_ is model.intercept:
            return model
        coef = as_array(self.coef_, "coef_")
        intercept: Array = self.intercept_
        if coef.ndim == 1 and getattr(intercept, "ndim", 0):
            intercept = intercept[0]
        return LinearModel(coef.mT if coef.ndim == 2 else coef, intercept)

    def _read(
        self, X: Any, y: Any, sample_weight: Any, reset: bool = True
    ) -> tuple[Array, Array, Any]:
        if getattr(self, "positive", False):
            raise ValueError(
                "positive=True is not supported. Use scikit-learn's own estimator for it."
            )
        if _is_foreign(X):
            if X.ndim != 2:
                raise ValueError(
                    f"X must have shape (n_samples, n_features); got {tuple(X.shape)}."
                )
            validate_data(self, X, reset=reset, skip_check_array=True)
            y = y if _is_foreign(y) else backend_of(X).from_host(y)
        else:
            checks = {"multi_output": True, "y_numeric": True} | _UNCHECKED
            X, y = validate_data(self, X, y, reset=reset, **checks)
            y = y.astype(np.float32, copy=False) if X.dtype == np.float32 else y
        if isinstance(sample_weight, numbers.Real):
            sample_weight = np.full(X.shape[0], sample_weight)
        if sample_weight is not None and not _is_foreign(sample_weight):
            sample_weight = backend_of(X).from_host(as_array(sample_weight, "sample_weight"))
        return X, y, sample_weight

    def _present(self, model: LinearModel, *, squeeze: bool = True) -> Self:
        """Set `coef_` as (k, p); with `squeeze`, as (p,) for a y of one column."""
        self.model_, coef = model, model.coef
        self.coef_ = (
            coef if coef.ndim == 1 else coef[:, 0] if squeeze and coef.shape[1] == 1 else coef.mT
        )
        self.intercept_ = model.intercept if self.fit_intercept else 0.0
        return self


def _is_foreign(values: Any) -> bool:
    """Whether this is an array that scikit-learn's checks would turn into NumPy."""
    return is_array(values) and backend_of(values) is not NUMPY


def _total_weight(X: Array, weights: Array | None) -> float:
    if weights is None:
        return X.shape[0]
    if backend_of(weights).is_watched(weights):
        raise NotImplementedError("sample_weight cannot be differentiated here. Use anylinreg.fit.")
    total = float(backend_of(weights).to_host(weights).sum(dtype=np.float64))
    return total if 0 < total < math.inf else 1.0  # the fit will say what is wrong with them


def _penalty(alpha: Any, name: str = "alpha") -> Any:
    values = read_grid(alpha.reshape(-1) if _is_foreign(alpha) else np.ravel(alpha), name)
    return values if len(values) > 1 else float(values[0])


class _Exact(_Linear):
    """The closed form. It keeps its statistics, so `partial_fit` is exact."""

    _compressed: Compressed
    _held_alpha = 0.0
    """The part of the penalty that those statistics already include."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        X, y, weights = self._read(X, y, sample_weight)
        return self._solve(X, y, weights, _total_weight(X, weights), 0.0)

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Add rows. The result is that of one `fit` on all the rows so far."""
        first = not hasattr(self, "_compressed")
        data = self._read(X, y, sample_weight, reset=first)
        compressed = compress_problem(read_problem(*data, allow_empty=not first))
        compressed = compressed if first else self._compressed + compressed
        total = compressed.backend.to_host(compressed.weight).item()
        with warnings.catch_warnings(action="ignore", category=RankWarning):  # more rows may come
            return self._solve(compressed, None, None, total, self._held_alpha)

    def _solve(self, X: Any, y: Any, weights: Any, total: float, held: float) -> Self:
        alpha = _penalty(getattr(self, "alpha", 0))
        if held and np.min(alpha) < held:
            raise ValueError(f"alpha was {held} in fit, and partial_fit cannot lower it. Fit anew.")
        l2 = (alpha - held) / total
        request = read_request(X, y, weights, self.fit_intercept, 0, l2, False, "raise")
        solution = closed_form(request, lasting=True)
        evidence = solution.evidence
        assert evidence is not None
        if held:
            request = request.with_penalty(
                "l2", read_penalty(alpha / total, "alpha", solution.coef)
            )
            solution = updated(solution, rank=None, involved=None)
        model = request.model(solution)
        self._compressed = updated(evidence.compressed, layout=request.layout)
        self._held_alpha = alpha if evidence.holds_penalty else held
        return self._present(model, squeeze=hasattr(self, "alpha"))


class LinearRegression(_Exact):
    """Ordinary least squares."""

    def __init__(
        self,
        *,
        fit_intercept: bool = True,
        copy_X: bool = True,
        tol: float = 1e-6,
        n_jobs: int | None = None,
        positive: bool = False,
    ) -> None:
        self.fit_intercept = fit_intercept
        self.copy_X = copy_X
        self.tol = tol
        self.n_jobs = n_jobs
        self.positive = positive

    @property
    def rank_(self) -> int:
        return int(self.model_.rank or 0)

    @property
    def singular_(self) -> Array:
        """The singular values of the centred, weighted X."""
        compressed = self._compressed
        backend, X = compressed.backend, small_problem(compressed, self.fit_intercept).X
        values = backend.singular_values(X * backend.xp.sqrt(compressed.weight))
        missing = min(int(compressed.n_rows), X.shape[1]) - values.shape[0]  # centring drops a row
        return backend.cast(
            backend.xp.concat([values, backend.full((max(missing, 0),), 0.0, values.dtype)]),
            compressed.dtype,
        )


class Ridge(_Exact):
    """Least squares with the penalty `alpha * |coef|²` on the summed loss."""

    def __init__(
        self,
        alpha: Any = 1.0,
        *,
        fit_intercept: bool = True,
        copy_X: bool = True,
        max_iter: int | None = None,
        tol: float = 1e-4,
        solver: str = "auto",
        positive: bool = False,
        random_state: Any = None,
    ) -> None:
        self.alpha = alpha
        self.fit_intercept = fit_intercept
        self.copy_X = copy_X
        self.max_iter = max_iter
        self.tol = tol
        self.solver = solver
        self.positive = positive
        self.random_state = random_state

    def _solve(self, X: Any, y: Any, weights: Any, total: float, held: float) -> Self:
        if self.solver not in ("auto", "cholesky", "svd"):
            raise ValueError(
                f'solver={self.solver!r} is not supported: this Ridge is always exact. Use "auto".'
            )
        super()._solve(X, y, weights, total, held)
        self.n_iter_, self.solver_ = 1, "cholesky"
        return self


class RidgeCV(_Linear):
    """Ridge, with `alpha` chosen by leave-one-out error or, given `cv`, by a grid search."""

    def __init__(
        self,
        alphas: Any = (0.1, 1.0, 10.0),
        *,
        fit_intercept: bool = True,
        scoring: Any = None,
        cv: Any = None,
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

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        refused = {
            "store_cv_results": self.store_cv_results,
            "scoring without cv": self.cv is None and self.scoring is not None,
            "alpha_per_target with cv": self.cv is not None and self.alpha_per_target,
        }
        for setting in filter(refused.get, refused):
            raise ValueError(f"{setting} is not supported. anylinreg.fit_cv reports every error.")
        X, y, weights = self._read(X, y, sample_weight)
        alphas, total = np.atleast_1d(_penalty(self.alphas, "alphas")), _total_weight(X, weights)
        if self.cv is None:
            request = read_request(X, y, weights, self.fit_intercept, 0, 0, False, "raise")
            rows, backend = request.require_single("RidgeCV"), request.backend
            compressed = compress_problem(Problem(rows, request.layout))
            # scikit-learn keeps the penalty of the summed loss when it leaves a row out.
            solver = functools.partial(leave_one_out, grid=alphas / total, fixed_sum=True)
            errors = backend.solve(solver, rows, compressed, request.options, gradient="RidgeCV")
            scores = -backend.to_host(errors)[:, 0] * (total / X.shape[0])
            scores = scores if self.alpha_per_target and y.ndim > 1 else scores.mean(axis=1)
            self.alpha_, self.best_score_ = alphas[scores.argmax(axis=0)], scores.max(axis=0)
            self.alpha_ = self.alpha_.item() if self.alpha_.size == 1 else self.alpha_
            model = fit(compressed, l2=self.alpha_ / total, fit_intercept=self.fit_intercept)
        else:
            search = GridSearchCV(
                Ridge(fit_intercept=self.fit_intercept),
                {"alpha": alphas},
                cv=self.cv,
                scoring=self.scoring,
                error_score="raise",
            )
            search.fit(X, y, **({} if weights is None else {"sample_weight": weights}))
            self.alpha_, self.best_score_, model = (
                search.best_estimator_.alpha,
                search.best_score_,
                search.best_estimator_.model_,
            )
        return self._present(model)


class ElasticNet(_Linear):
    """Minimises `mse / 2 + alpha * (l1_ratio * |coef|₁ + (1 - l1_ratio) * |coef|² / 2)`."""

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        l1_ratio: float = 0.5,
        fit_intercept: bool = True,
        precompute: Any = False,
        max_iter: int = 1000,
        copy_X: bool = True,
        tol: float = 1e-4,
        warm_start: bool = False,
        positive: bool = False,
        random_state: Any = None,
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

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        if not 0 <= self.l1_ratio <= 1:
            raise ValueError(f"l1_ratio must be from 0 to 1; got {self.l1_ratio!r}.")
        X, y, weights = self._read(X, y, sample_weight)
        alpha = _penalty(self.alpha)
        l1, l2 = 2 * alpha * self.l1_ratio, alpha * (1 - self.l1_ratio)
        model = fit(X, y, weights=weights, fit_intercept=self.fit_intercept, l1=l1, l2=l2)
        self.n_iter_ = [1] * y.shape[1] if y.ndim > 1 and y.shape[1] > 1 else 1
        return self._present(model)

    @property
    def sparse_coef_(self) -> Any:
        from scipy.sparse import csr_matrix

        return csr_matrix(np.atleast_2d(backend_of(self.coef_).to_host(self.coef_)))


class Lasso(ElasticNet):
    """Minimises `mse / 2 + alpha * |coef|₁`."""

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        fit_intercept: bool = True,
        precompute: Any = False,
        copy_X: bool = True,
        max_iter: int = 1000,
        tol: float = 1e-4,
        warm_start: bool = False,
        positive: bool = False,
        random_state: Any = None,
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


class GradientDescentRegressor(_Linear):
    """`fit` with a `GradientDescent` of these settings. `l1` and `l2` are on `fit`'s scale."""

    def __init__(
        self,
        *,
        learning_rate: float | None = None,
        momentum: float | None = None,
        batch_size: int | None = None,
        max_epochs: int | None = None,
        tol: float | None = None,
        standardize: bool | None = None,
        seed: int = 0,
        loss: Any = None,
        l1: float = 0.0,
        l2: float = 0.0,
        fit_intercept: bool = True,
    ) -> None:
        self.learning_rate = learning_rate
        self.momentum = momentum
        self.batch_size = batch_size
        self.max_epochs = max_epochs
        self.tol = tol
        self.standardize = standardize
        self.seed = seed
        self.loss = loss
        self.l1 = l1
        self.l2 = l2
        self.fit_intercept = fit_intercept

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        X, y, weights = self._read(X, y, sample_weight)
        solver = GradientDescent(
            self.learning_rate,
            self.momentum,
            self.batch_size,
            self.max_epochs,
            self.tol,
            self.standardize,
            seed=self.seed,
        )
        model = fit(
            X,
            y,
            weights=weights,
            fit_intercept=self.fit_intercept,
            l1=self.l1,
            l2=self.l2,
            loss=self.loss or Squared(),
            solver=solver,
        )
        assert model.history is not None
        self.n_iter_, self.loss_curve_ = model.history.n_epochs, model.history.loss
        return self._present(model, squeeze=False)
