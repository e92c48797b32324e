"""Data with known coefficients."""

from typing import Any

import numpy as np

from .._backends import Array, backend_for
from .._errors import counted
from .._model.model import LinearModel


def simulate(
    n_rows: int = 100,
    n_features: int | None = None,
    *,
    coef: Any = None,
    intercept: Any = 0.0,
    noise: float = 1.0,
    correlation: float = 0.0,
    seed: int = 0,
    xp: Any = np,
    dtype: Any = None,
    device: Any = None,
) -> tuple[Array, Array, LinearModel]:
    """Normal features, targets with normal noise, and the true model: `X, y, truth`.

    `coef` is a number (for 1-D x), (p,) or (p, k); by default `n_features` values are drawn.
    Each pair of columns has this `correlation`. A seed gives the same data on every backend.
    """
    rng = np.random.default_rng(seed)
    if coef is None:
        coef = rng.normal(size=(() if n_features is None else (n_features,)) + np.shape(intercept))
    truth = LinearModel(coef, intercept).to(np)
    columns = truth._line[0].shape[-2]
    if n_features not in (None, columns):
        raise ValueError(
            f"n_features={n_features}, but coef is for {counted(columns, 'feature')}. Pass only "
            "one of them."
        )
    if not (0 <= correlation <= 1 and noise >= 0):
        raise ValueError(
            f"correlation must be from 0 to 1, and noise not negative; got {correlation} and "
            f"{noise}."
        )
    own, shared = rng.normal(size=(n_rows, columns)), rng.normal(size=(n_rows, 1))
    X = (1 - correlation) ** 0.5 * own + correlation**0.5 * shared
    X = X if truth._layout.feature_axis else X[:, 0]
    y = truth.predict(X)
    y = y + noise * rng.normal(size=y.shape)
    backend = backend_for(xp, device)
    X, y, *line = (backend.from_host(v, dtype) for v in (X, y, truth.coef, truth.intercept))
    return X, y, LinearModel(*line)
