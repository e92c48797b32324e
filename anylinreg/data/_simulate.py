"""Data with known coefficients."""

from types import ModuleType

import numpy as np

from .._backends import Array, ArrayLike, DType, backend_for
from .._errors import counted
from .._model.model import LinearModel


def simulate(
    n_rows: int = 100,
    n_features: int | None = None,
    *,
    coef: ArrayLike | None = None,
    intercept: ArrayLike = 0.0,
    noise: float = 1.0,
    correlation: float = 0.0,
    seed: int = 0,
    xp: ModuleType = np,
    dtype: DType | None = None,
    device: object = None,
) -> tuple[Array, Array, LinearModel]:
    """Draw normal features, and targets from a known line plus normal noise.

    Parameters
    ----------
    n_rows : int, default 100
        The number of rows, n.
    n_features : int, optional
        The number of features, p. By default that of `coef`. With neither, X is 1-D.
    coef : float or array_like of shape (p,) or (p, k), optional
        The true coefficients. A number gives a 1-D X. By default they are drawn from a standard
        normal distribution.
    intercept : float or array_like of shape (k,), default 0.0
        The true intercept, or one for each of k targets.
    noise : float, default 1.0
        The standard deviation of the noise.
    correlation : float, default 0.0
        The correlation of each pair of columns, from 0 to 1.
    seed : int, default 0
        The same seed gives the same data on every backend.
    xp : module, default numpy
        The array library of the results, such as `torch` or `jax.numpy`.
    dtype : dtype, optional
        A floating type of that library. By default float64, where the library allows it.
    device : device, optional
        A device of that library. By default, its default one.

    Returns
    -------
    X : array of shape (n, p) or (n,)
        The features. Each is drawn with mean 0 and standard deviation 1.
    y : array of shape (n,) or (n, k)
        The targets.
    truth : LinearModel
        The model that made them.

    Raises
    ------
    ValueError
        If `coef` disagrees with `n_features` or `intercept`, `correlation` is not from 0 to 1, or
        `noise` is negative.
    TypeError
        If `xp` is not an array library.

    Examples
    --------
    >>> X, y, truth = alr.data.simulate(200, coef=[3, -2], noise=0.01)
    >>> X.shape, y.shape
    ((200, 2), (200,))
    >>> alr.fit(X, y).coef.round(1)
    array([ 3., -2.])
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
