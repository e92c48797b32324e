"""Grids of penalties that suit the data."""

import math

import numpy as np

from ..._backends import epsilon
from ..._compress.compressed import Compressed
from ..._model.penalty import Objective
from ..._solvers.small import small_problem


def automatic_grid(compressed: Compressed, objective: Objective, name: str) -> np.ndarray:
    """An ascending grid, from too light to matter to heavy enough to zero every coefficient."""
    backend = compressed.backend
    xp = backend.xp
    problem = small_problem(compressed, objective.with_penalty(**{name: compressed.eps}))
    metric = problem.metric
    X, varies = problem.X / metric, ~backend.to_host(problem.constant)
    if not varies.any():
        return np.ones(1)
    narrowest = backend.to_host(problem.spread / metric)[varies].astype(np.float64).min()
    wide = X.shape[-2] < X.shape[-1]
    if name == "l1":
        heaviest = 2 * float(xp.max(xp.abs(backend.inner(X, problem.y)))) or 1.0
        # The lightest must let the narrowest column into the fit of the narrowest target.
        sizes = backend.to_host(backend.column_norms(problem.y)).astype(np.float64)
        reach = 2 * narrowest * sizes[sizes > 1e-12 * sizes.max()].min(initial=np.inf)
        lightest = min(heaviest, reach) * (1e-2 if wide else 1e-4)
        count = np.clip(round(8 * math.log10(heaviest / lightest)), 48, 128)
        return np.geomspace(lightest, heaviest, count)
    # l2 halves the part of the fit along a direction whose variance it equals.
    variances = backend.to_host(xp.linalg.eigvalsh(X @ X.mT)).astype(np.float64)
    real = variances[variances > 100 * epsilon(backend.wide) * variances.max()]
    low, high = 1e-6 * min(real.min(), narrowest**2), 1e3 * real.max()
    return np.geomspace(low, high, min(64, math.ceil(3 * math.log10(high / low))))
