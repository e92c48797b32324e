"""The geometry of a least-squares fit, from its stored factor alone.

These are a few small matrices, worked out in float64 on the host, where p-values are too.
"""

import numpy as np

from .._backends import NUMPY, Array, Backend
from .._core.model import Evidence
from .._core.options import Options
from .._solvers.inverse import invert


class Geometry:
    """Whitened coordinates `z = (1, (x - mean) @ basis)`, in which the weighted mean of z zᵀ is I.

    The error of the parameters is `root` times the error of the fit in those coordinates.
    Arrays are canonical: (..., 1, 1) for each problem, and (..., 1, k) for each target.
    """

    def __init__(self, evidence: Evidence, intercept: bool) -> None:
        self.compressed = compressed = evidence.compressed.to(np)
        self.intercept = intercept
        self.residual = evidence.compressed.backend.to_host(evidence.residual).astype(np.float64)
        self.problem, self.inverse = invert(compressed, Options(intercept=intercept), 0.0)
        self.basis = self.inverse.ridge.basis
        self.mean = compressed.x_mean[0] * intercept
        self.n = compressed.count[0] + compressed.count[1]
        self.rank = self.inverse.rank
        self.df_resid = np.maximum(self.n - self.rank - intercept, 0)
        self.df = np.where(self.df_resid > 0, self.df_resid, np.nan)
        self.sigma = self.residual * np.sqrt(self.n / self.df)

        self.root, self.identified = self.basis, ~self.inverse.involved.mT
        if intercept:  # the intercept is the prediction at x = 0
            slopes = np.concatenate([np.zeros_like(self.basis[..., :1]), self.basis], axis=-1)
            at_zero = whiten(NUMPY, -self.mean, self.basis, True)
            self.root = np.concatenate([at_zero, slopes], axis=-2)
            known = self.determined(-self.mean), self.identified
            self.identified = np.concatenate(known, axis=-2)

    def determined(self, centred: np.ndarray) -> np.ndarray:
        """Whether the data determine the prediction at each centred row, as a column."""
        problem, z = self.problem, centred @ self.basis
        if (self.rank == self.basis.shape[-1]).all():
            return np.ones((*z.shape[:-1], 1), dtype=bool)
        outside = centred - (z @ self.basis.mT) @ problem.X.mT @ problem.X
        # Halfway, on a log scale, between the rounding of a column and its size.
        allowed = np.sqrt(problem.noise) * np.sqrt(problem.spread + abs(self.mean))
        allowed = allowed * (1 + NUMPY.column_norms(z.mT).mT)
        return (abs(outside) <= allowed).all(axis=-1, keepdims=True)

    def fit_statistics(self) -> tuple[np.ndarray, ...]:
        """R², adjusted R², AIC and BIC, as statsmodels defines them."""
        compressed, n = self.compressed, self.n
        explained = NUMPY.column_norms(self.inverse.ridge.rotated)
        total = np.hypot(explained, self.residual)
        constant = total <= 1e-30 * abs(compressed.y_mean[0])
        total = np.where(constant, np.nan, total)
        log_variance = np.log(compressed.weight / n) + 2 * np.log(self.residual)
        deviance = n * (np.log(2 * np.pi) + log_variance + 1) - compressed.log_weight
        parameters = self.rank + self.intercept
        adjusted = 1 - (n - self.intercept) / self.df * (self.residual / total) ** 2
        aic, bic = deviance + 2 * parameters, deviance + np.log(n) * parameters
        return (explained / total) ** 2, adjusted, aic, bic

    def vif(self) -> np.ndarray:
        """(..., p): infinite for a column that the others determine."""
        inflation = ((self.basis * self.problem.spread.mT) ** 2).sum(axis=-1)
        return np.where(self.inverse.involved[..., 0, :], np.inf, inflation)


def whiten(backend: Backend, centred: Array, basis: Array, intercept: bool) -> Array:
    """Centred rows in whitened coordinates."""
    xp, z = backend.xp, centred @ basis
    return xp.concat([xp.ones_like(z[..., :1]), z], axis=-1) if intercept else z
