"""`LinearRegression` and `Ridge`."""

import warnings
from typing import Any, Self

import numpy as np

from .._backends import Array, updated
from .._compress.compressed import Compressed
from .._compress.sources import compress_problem
from .._errors import RankWarning
from .._fitting.fit import closed_form
from .._fitting.request import read_request
from .._inputs.problem import read_problem
from .._model.penalty import read_penalty
from .._solvers.small import small_problem
from ._base import Linear, read_alpha, total_weight


class _Exact(Linear):
    """The closed form. It keeps its statistics, so `partial_fit` is exact."""

    _compressed: Compressed
    _held_alpha = 0.0
    """The part of the penalty that those statistics already include."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        X, y, weights = self._read(X, y, sample_weight)
        return self._solve(X, y, weights, total_weight(X, weights), 0.0)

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
        alpha = read_alpha(getattr(self, "alpha", 0))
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
        zeros = backend.full((max(missing, 0),), 0.0, values.dtype)
        return backend.cast(backend.xp.concat([values, zeros]), compressed.dtype)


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
