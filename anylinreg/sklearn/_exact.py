"""`LinearRegression` and `Ridge`."""

from __future__ import annotations

import warnings
from functools import partial
from typing import Any, Self

import numpy as np

from .._api.fit import fit
from .._backends import Array, ArrayLike, updated
from .._compress.sources import compress_problem
from .._errors import RankWarning
from .._fitting.request import Options, read_request
from .._inputs.problem import read_problem
from .._model.model import LinearModel
from .._objective.penalty import Objective
from .._solvers.choose import choose
from .._solvers.small import small_problem
from ._base import Linear, keep_parameters, read_alpha, require_choice, total_weight
from ._statistics import Unfactored, resume, solve_and_keep

_SOLVERS = "auto", "cholesky", "svd", "lsqr", "sparse_cg", "sag", "saga", "lbfgs"


class _Exact(Linear):
    """The closed form. It keeps its statistics, so `partial_fit` is exact."""

    _statistics: Any
    _least_alpha: float
    """That which the statistics are accurate enough for; until they are factored, the fit's."""

    def _fit(self, X: Array, y: Array, weights: Array | None) -> Self:
        alpha = self._alpha()
        options = Options(
            weights, self.fit_intercept, l2=alpha / total_weight(X, weights), bounds=self._bounds()
        )
        request = read_request(X, y, options, iterative=True)
        arguments = request.data, request.objective
        route = choose(*arguments)
        solve = partial(solve_and_keep, route)
        solution = request.backend.call_opaque(solve, *arguments, gradient=route.gradient)
        model, self._statistics = request.model(solution), solution.statistics
        self._least_alpha = (
            float(np.min(alpha)) if isinstance(self._statistics, Unfactored) else 0.0
        )
        return self._present(model)

    def partial_fit(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Add rows. The result is that of one `fit` on all the rows so far.

        Parameters
        ----------
        X, y, sample_weight
            As for `fit`.

        Returns
        -------
        self

        Raises
        ------
        ValueError
            If `alpha` has been lowered so far since `fit` that dependent columns leave the result
            to rounding; or if `fit` had a sparse X of more than 4,096 columns.

        Examples
        --------
        >>> from anylinreg.sklearn import LinearRegression
        >>> LinearRegression().fit([[0], [1]], [1, 3]).partial_fit([[2]], [8]).coef_
        array([3.5])
        """
        first, alpha = not hasattr(self, "_statistics"), self._alpha()
        if not first and self._statistics is None:
            raise ValueError(
                "fit had too many sparse columns to factor, and kept nothing that more rows could "
                "join. "
                "Fit anew on all the rows, or start with partial_fit."
            )
        problem = read_problem(*self._read(X, y, sample_weight, reset=first), allow_empty=not first)
        compressed, least = compress_problem(problem), 0.0
        if not first:
            before, share = resume(self._statistics)
            least = self._least_alpha * (share if before is not self._statistics else 1)
            compressed = updated(before, layout=self.model_._layout) + compressed
        if np.min(alpha) < least:
            raise ValueError(
                f"The columns are too collinear to go on from fit with alpha below {least:.3g}. "
                "Fit anew."
            )
        l2 = alpha / compressed.backend.to_host(compressed.weight).item()
        with warnings.catch_warnings(action="ignore", category=RankWarning):  # more rows may come
            model = fit(compressed, fit_intercept=self.fit_intercept, l2=l2, bounds=self._bounds())
        self._statistics, self._least_alpha = compressed, least
        return self._present(model)

    def _alpha(self) -> Any:
        return 0.0


class LinearRegression(_Exact):
    """Ordinary least squares.

    Parameters
    ----------
    fit_intercept : bool, default True
    positive : bool, default False
        Keep every coefficient at zero or above.
    copy_X, tol, n_jobs
        Accepted as in scikit-learn. They change nothing, as every fit is exact.

    Attributes
    ----------
    coef_ : array of shape (n_features,) or (n_targets, n_features)
    intercept_ : float or array of shape (n_targets,)
    model_ : LinearModel
    rank_ : int
        The rank of the centred X. A fit with `positive`, or of over 4,096 sparse columns, has none.
    singular_ : array of shape (min(n_samples, n_features),)
        Its singular values. A fit of over 4,096 sparse columns has none.

    Examples
    --------
    >>> alr.sklearn.LinearRegression().fit([[0], [1], [2]], [1, 3, 5]).coef_.round(6)
    array([2.])
    """

    _squeezes = False

    def __init__(
        self,
        *,
        fit_intercept: bool = True,
        copy_X: bool = True,
        tol: float = 1e-6,
        n_jobs: int | None = None,
        positive: bool = False,
    ) -> None:
        keep_parameters(locals())

    @property
    def rank_(self) -> int:
        """The rank of the centred X."""
        if self.model_.rank is None:
            raise AttributeError("A fit with positive=True, or by iteration, finds no rank_.")
        return int(self.model_.rank)

    @property
    def singular_(self) -> Array:
        """The singular values of the centred, weighted X."""
        if self._statistics is None:
            raise AttributeError("A fit of so many sparse columns finds no singular_.")
        compressed = resume(self._statistics)[0]
        backend, X = (
            compressed.backend,
            small_problem(compressed, Objective(intercept=self.fit_intercept)).X,
        )
        values = backend.svdvals(X * backend.xp.sqrt(compressed.weight))
        missing = min(int(compressed.n_rows), X.shape[1]) - values.shape[0]  # centring drops a row
        zeros = backend.full((max(missing, 0),), 0.0, values.dtype)
        return backend.cast(backend.xp.concat([values, zeros]), compressed.dtype)


class Ridge(_Exact):
    """Least squares with the penalty `alpha * |coef|²` on the summed loss.

    Parameters
    ----------
    alpha : float or array of shape (n_targets,), default 1
        It is `l2 * sum(sample_weight)`.
    fit_intercept : bool, default True
    solver : str, default "auto"
        Any of scikit-learn's names. All give the same, exact answer.
    positive : bool, default False
        Keep every coefficient at zero or above.
    copy_X, max_iter, tol, random_state
        Accepted as in scikit-learn. They change nothing, as every fit is exact.

    Attributes
    ----------
    coef_ : array of shape (n_features,) or (n_targets, n_features)
    intercept_ : float or array of shape (n_targets,)
    model_ : LinearModel

    Examples
    --------
    >>> alr.sklearn.Ridge(alpha=2).fit([[0], [1], [2]], [1, 3, 5]).coef_.round(6)
    array([1.])
    """

    def __init__(
        self,
        alpha: ArrayLike = 1.0,
        *,
        fit_intercept: bool = True,
        copy_X: bool = True,
        max_iter: int | None = None,
        tol: float = 1e-4,
        solver: str = "auto",
        positive: bool = False,
        random_state: object = None,
    ) -> None:
        keep_parameters(locals())

    def _alpha(self) -> Any:
        require_choice(self.solver, "solver", _SOLVERS)
        return read_alpha(self.alpha)

    def _present(self, model: LinearModel) -> Self:
        self.n_iter_, self.solver_ = 1, "cholesky" if self.solver == "auto" else self.solver
        return super()._present(model)
