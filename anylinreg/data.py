"""Split, standardise and simulate data, on any backend."""

import math
import numbers
from collections.abc import Callable
from dataclasses import field
from typing import Any

import numpy as np

from ._backends import STATIC, Array, backend_for, backend_of, is_array, kernel, record
from ._core.arrays import is_plain, require_together
from ._core.design import numeric
from ._core.errors import counted
from ._core.frames import Table, read_table
from ._core.model import LinearModel
from ._core.precision import difference
from ._core.problem import result_dtype

__all__ = ["Standardizer", "simulate", "train_test_split"]


def train_test_split(
    *arrays: Any, test_size: float = 0.2, shuffle: bool = True, seed: int = 0
) -> list[Any]:
    """Split each array, list or frame along its first axis: `[train, test, train, test, ...]`.

    `test_size` is a share of the rows (rounded up) or, if an integer, their number. A seed
    picks the same rows on every backend. With `shuffle=False` the test rows are the last
    ones, as a time series needs.
    """
    lengths = [data.shape[0] if hasattr(data, "shape") else len(data) for data in arrays]
    if len(set(lengths)) != 1:
        raise ValueError(f"Pass one or more arrays with the same number of rows; got {lengths}.")
    n = lengths[0]
    held = test_size if isinstance(test_size, numbers.Real) else 0
    if not isinstance(held, numbers.Integral):
        held = math.ceil(round(held * n, 9))  # rounded first: 0.1 * 30 is a hair above 3
    if not 0 < held < n:
        raise ValueError(
            f"test_size={test_size} leaves one side of {counted(n, 'row')} empty. Pass a share "
            f"between 0 and 1, or a count below {n}."
        )
    order = np.random.default_rng(seed).permutation(n) if shuffle else np.arange(n)
    return [_take(data, rows) for data in arrays for rows in np.split(order, [n - int(held)])]


def _take(data: Any, rows: np.ndarray) -> Any:
    if is_plain(data):
        return [data[row] for row in rows]
    if is_array(data):
        backend = backend_of(data)
        return backend.xp.take(data, backend.from_host(rows), axis=0)
    if hasattr(data, "take"):
        return data.take(rows)
    import narwhals as nw

    return nw.from_native(data, eager_only=True, allow_series=True)[rows].to_native()


@record
class Standardizer:
    """The mean and spread of training columns, to apply unchanged to other rows.

    `fit` needs none of this: its solvers scale inside. Missing values are passed over, and
    stay missing. A constant column gets a `scale` of 1.
    """

    mean: Array
    scale: Array
    names: tuple[Any, ...] | None = field(default=None, metadata=STATIC)

    @classmethod
    def fit(cls, X: Any) -> "Standardizer":
        """The `mean` and `scale` of each column of X, which is (n,) or (..., n, p)."""
        values, table = _read(X, None)
        if not values.ndim or 0 in values.shape:
            raise ValueError(f"X has shape {tuple(values.shape)}. Pass at least one row.")
        backend = backend_of(values)
        if backend.surely(backend.xp.isinf(backend.cast(values, backend.wide))):
            raise ValueError("X has infinity, so it has no mean. Replace it, or mark it as NaN.")
        mean, scale = backend.call(_moments, values[:, None] if values.ndim == 1 else values)
        pick = (0, 0) if values.ndim == 1 else (..., 0, slice(None))
        return cls(mean[pick], scale[pick], table.names if table else None)

    def transform(self, X: Any) -> Any:
        """`(X - mean) / scale`. A frame is matched by name, and comes back as a frame."""
        return self._apply(X, lambda values, mean, scale: _deviations(values, mean) / scale)

    def inverse_transform(self, X: Any) -> Any:
        """`X * scale + mean`."""
        return self._apply(
            X, lambda values, mean, scale: _deviations(values, 0 * mean) * scale + mean
        )

    def _apply(self, X: Any, formula: Callable[[Array, Array, Array], Array]) -> Any:
        values, table = _read(X, self.names, backend_of(self.mean))
        require_together(X=values, mean=self.mean)
        backend, mean, scale = backend_of(values), self.mean, self.scale
        if mean.ndim and tuple(values.shape[-1:]) != tuple(mean.shape[-1:]):
            raise ValueError(
                f"X has shape {tuple(values.shape)}, but these statistics are of "
                f"{counted(mean.shape[-1], 'column')}. Pass the same columns."
            )
        if mean.ndim > 1:
            mean, scale = mean[..., None, :], scale[..., None, :]
        result = formula(values, mean, scale)
        result = backend.cast(result, result_dtype(backend, values.dtype, values.dtype))
        return result if table is None or table.is_series else _as_frame(result, table, X)


def _read(X: Any, names: tuple[Any, ...] | None, home: Any = None) -> tuple[Array, Table | None]:
    table = read_table(X, "X", names)
    return numeric(X, table, "X", home), table


def _as_frame(values: np.ndarray, table: Table, like: Any) -> Any:
    import narwhals as nw

    columns = {column.name: values[:, j] for j, column in enumerate(table.columns)}
    frame = nw.from_dict(columns, backend=nw.get_native_namespace(like)).to_native()  # type: ignore[arg-type]
    return frame if table.labels is None else frame.set_axis(table.labels)


def _deviations(values: Array, mean: Array) -> Array:
    """values - mean in the widest float, which large integers must not be cast to first."""
    backend = backend_of(values)
    kind, bits = backend.kind(values.dtype)
    if kind == "int" and bits >= 32:
        return difference(backend, values, mean)
    return backend.cast(values, backend.wide) - mean


@kernel
def _moments(X: Array) -> tuple[Array, Array]:
    backend = backend_of(X)
    xp = backend.xp
    eps = backend.eps(result_dtype(backend, X.dtype, X.dtype))
    missing = xp.isnan(backend.cast(X, backend.wide))
    count = backend.nonzero(xp.sum(backend.cast(~missing, backend.wide), axis=-2, keepdims=True))
    mean = xp.zeros_like(count)
    for _ in range(2):  # the second round makes the mean of a constant exact
        mean = (
            mean
            + xp.sum(xp.where(missing, 0.0, _deviations(X, mean)), axis=-2, keepdims=True) / count
        )
    spread = backend.column_norms(xp.where(missing, 0.0, _deviations(X, mean))) / xp.sqrt(count)
    return mean, xp.where(spread > eps * xp.abs(mean), spread, 1.0)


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
    X = (1 - correlation) ** 0.5 * rng.normal(
        size=(n_rows, columns)
    ) + correlation**0.5 * rng.normal(size=(n_rows, 1))
    X = X if truth._layout.feature_axis else X[:, 0]
    y = truth.predict(X)
    y = y + noise * rng.normal(size=y.shape)
    backend = backend_for(xp, device)
    X, y, *line = (
        backend.from_host(values, dtype) for values in (X, y, truth.coef, truth.intercept)
    )
    return X, y, LinearModel(*line)
