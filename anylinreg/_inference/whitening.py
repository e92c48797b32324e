"""The geometry of a least-squares fit, from its stored factor alone.

These are a few small matrices, worked out in float64 on the host, where p-values are too.
"""

import copy
from typing import Any, NamedTuple

import numpy as np

from .._backends import NUMPY, Array, backend_of, tree_map
from .._model.model import InferenceStatistics
from .._objective.penalty import Objective
from .._solvers.direct.inverse import Inverse, invert
from .._solvers.small import SmallProblem
from .counts import total_count
from .lazy import lazy

_LEAST_SQUARES = Objective(intercept=False), Objective(intercept=True)
"""Index it with whether there is an intercept."""


class FitStatistics(NamedTuple):
    """As statsmodels defines them; and R² within the absorbed effects."""

    r2: np.ndarray
    adj_r2: np.ndarray
    aic: np.ndarray
    bic: np.ndarray
    within_r2: np.ndarray


class Whitening:
    """Whitened coordinates `z = (1, (x - mean) @ basis)`, in which the weighted mean of z zᵀ is I.

    The error of the parameters is `root` times the error of the fit in those coordinates.
    Arrays are canonical: (..., 1, 1) for each problem, and (..., 1, k) for each target.
    """

    def __init__(
        self,
        statistics: InferenceStatistics,
        intercept: bool,
        descended: np.ndarray | None,
        counts: bool,
    ) -> None:
        """`descended` holds the coefficients of a descent, which stops a little short.

        With `counts`, a row stands for as many as its weight.
        """
        backend, compressed = statistics.compressed.backend, statistics.compressed
        if backend is not NUMPY or compressed.factor.dtype != NUMPY.widest_float:
            compressed = compressed.to(np)
        self.compressed, self.absorbed, self.descended = compressed, statistics.absorbed, descended
        self.intercept = intercept = intercept and self.absorbed is None
        self.residual = backend.to_host(statistics.residual).astype(np.float64)
        self.y_spread: Any = statistics.absorbed and backend.to_host(statistics.y_spread)
        self.problem, self.inverse = invert(compressed, _LEAST_SQUARES[intercept], 0.0)
        self.basis, self.rank = self.inverse.ridge.basis, self.inverse.rank
        x_mean = compressed.x_mean
        self.mean, self.mean_low = x_mean if intercept else (0 * x_mean[0], 0 * x_mean[1])
        self.counts, self.n_rows = counts, compressed.count[0] + compressed.count[1]
        self.n = total_count(compressed) if counts else self.n_rows
        self.stored_eps = 2.0 ** (-23 if compressed.single else -52)
        effects, singletons = self.absorbed or (0, 0)
        self.parameters = self.rank + (intercept + effects)
        self.counted = self.n - singletons if singletons else self.n
        """The rows, but for those that an effect of their own fits exactly."""
        self.df_resid = np.maximum(self.n - self.parameters, 0.0)
        spare = self.df_resid > 0.0
        self.df = np.where(spare, self.df_resid, np.nan)
        self.sigma = self.residual * np.sqrt(self.n / self.df)
        self.exact = spare & self._within_rounding()

        self.root, self.identified = self.basis, ~self.inverse.involved.mT
        if intercept:  # the intercept is the prediction at x = 0
            zero = -self.mean
            self.root = bordered(np.concatenate([zero @ self.basis, self.basis], axis=-2), 0.0)
            self.root[..., 0, 0] = 1
            self.identified = np.concatenate([self.determined(zero), self.identified], axis=-2)

    @lazy
    def centred(self) -> tuple[SmallProblem, Inverse]:
        """The problem of the columns about their means, and its inverse."""
        if self.intercept or self.absorbed:
            return self.problem, self.inverse
        return invert(self.compressed, _LEAST_SQUARES[True], 0.0)

    @lazy
    def has_constant(self) -> np.ndarray:
        """Without an intercept, the columns may still hold a constant: ones, or every dummy."""
        return (self.centred[1].rank < self.rank) | self.intercept

    @lazy
    def slopes(self) -> np.ndarray:
        """How many directions the fit has beyond the constant."""
        return self.rank + self.intercept - self.has_constant

    @property
    def unit(self) -> np.ndarray:
        """What the residuals of the rows are measured in. Never 0."""
        return NUMPY.safe_divisor(self.residual)

    def of_problems(self, problems: np.ndarray) -> "Whitening":
        """That of some problems along the one leading axis."""
        part = copy.copy(self)
        for name, value in vars(self).items():
            setattr(part, name, tree_map(lambda v: v[problems] if np.ndim(v) == 3 else v, value))
        return part

    @lazy
    def rounding(self) -> np.ndarray:
        """The root mean square that the residuals of an exact fit may have."""
        compressed, problem, coef = self.compressed, self.problem, self.inverse.coef()
        eps, (spread, level) = self.stored_eps, self._spread_and_level()
        sizes = np.maximum(compressed.rounding, eps) * (problem.spread + abs(self.mean))
        stored = 2 * (sizes @ abs(coef) + eps * level) + 64 * eps * spread
        # Coarser rounding, of values far from zero, is noise like any other.
        bound = np.minimum(stored, 4 * eps**0.5 * spread)
        bound = np.maximum(bound, np.where(level < 2.0**53, 2.0**-51 * level, 0))
        if self.descended is None:
            return bound
        return bound + 2 * NUMPY.column_norms(problem.X @ (self.descended - coef))

    def _spread_and_level(self) -> tuple[np.ndarray, np.ndarray]:
        """Of y."""
        compressed = self.compressed
        spread = np.hypot(NUMPY.column_norms(compressed.targets), compressed.leftover)
        return spread, abs(compressed.y_mean[0])

    def _within_rounding(self) -> np.ndarray:
        """Where the residuals are within `rounding`. Most are above a cheap bound on that."""
        near = self.residual <= 4 * self.stored_eps**0.5 * np.add(*self._spread_and_level())
        return (
            near
            if self.descended is None and not NUMPY.any(near)
            else self.residual <= self.rounding
        )

    def beyond_constant(self) -> tuple[np.ndarray, np.ndarray]:
        """The whitened fit less its constant part, and the map from the q directions to those."""
        used = np.eye(self.basis.shape[-1]) * self.basis.any(axis=-2, keepdims=True)
        if self.intercept:
            return self.inverse.ridge.rotated, bordered(used, 0.0).mT
        compressed = self.compressed
        constant = self.has_constant * compressed.x_mean[0] @ self.basis
        rest = (compressed.factor @ self.basis).mT @ compressed.targets
        whitened = np.where(self.has_constant, rest, self.inverse.ridge.rotated)
        return whitened, used - constant.mT * constant

    def determined(self, centred: np.ndarray) -> np.ndarray:
        """Whether the data determine the prediction at each centred row, as a column."""
        problem, z = self.problem, centred @ self.basis
        if not NUMPY.any(self.rank < self.basis.shape[-1]):
            return NUMPY.full((*z.shape[:-1], 1), True, np.dtype(bool))
        outside = centred - (z @ self.basis.mT) @ problem.X.mT @ problem.X
        # Halfway, on a log scale, between the rounding of a column and its size.
        allowed = np.sqrt(problem.noise) * np.sqrt(problem.spread + abs(self.mean))
        allowed = allowed * (1 + NUMPY.column_norms(z.mT).mT)
        return (abs(outside) <= allowed).all(axis=-1, keepdims=True)

    @lazy
    def fit_statistics(self) -> FitStatistics:
        compressed, n = self.compressed, self.n
        about = (NUMPY.column_norms(i.ridge.rotated) for i in (self.centred[1], self.inverse))
        explained = np.where(self.has_constant, *about)
        total = np.hypot(explained, self.residual)
        constant = total <= np.maximum(
            self.exact * self.rounding, 1e-30 * abs(compressed.y_mean[0])
        )
        total = np.where(constant, np.nan, total)
        log_variance = np.log(compressed.weight / n) + 2 * np.log(self.residual)
        deviance = n * (np.log(2 * np.pi) + log_variance + 1)
        if not self.counts:
            deviance = deviance - compressed.log_weight
        aic, bic = deviance + 2 * self.parameters, deviance + np.log(n) * self.parameters
        r2 = (explained / total) ** 2
        if self.absorbed is None:
            unexplained, free = (self.residual / total) ** 2, n - self.has_constant
            return FitStatistics(r2, 1 - free / self.df * unexplained, aic, bic, r2)
        unexplained = (self.residual / self.y_spread) ** 2
        adjusted = 1 - (self.counted - 1) / self.df * unexplained
        return FitStatistics(1 - unexplained, adjusted, aic, bic, r2)

    def vif(self) -> np.ndarray:
        """(..., p): infinite for a column that the others determine."""

        def factors(problem: SmallProblem, inverse: Inverse) -> np.ndarray:
            inflation = ((inverse.explicit_basis() * problem.spread.mT) ** 2).sum(axis=-1)
            return np.where(inverse.involved[..., 0, :], np.inf, inflation)

        if self.intercept:
            return factors(*self.centred)
        plain = factors(self.problem, self.inverse)
        return np.where(self.has_constant[..., 0], factors(*self.centred), plain)


def whiten(centred: Array, basis: Array, intercept: bool) -> Array:
    """Centred rows in whitened coordinates."""
    return bordered(centred @ basis, 1.0) if intercept else centred @ basis


def bordered(matrix: Array, value: float) -> Array:
    """With a first column of this value, for the intercept."""
    backend = backend_of(matrix)
    column = backend.full((*matrix.shape[:-1], 1), value, matrix.dtype)
    return backend.xp.concat([column, matrix], axis=-1)
