"""Centre and scale columns by the statistics of training rows."""

import math
from collections.abc import Callable, Hashable
from dataclasses import field
from typing import Any

import numpy as np

from .._backends import STATIC, Array, ArrayLike, backend_of, epsilon, kernel, record, surely
from .._errors import counted
from .._inputs.arrays import require_together
from .._inputs.categories import numeric
from .._inputs.columns import Table, read_table
from .._inputs.problem import result_dtype
from .._matrix.elementary import root
from .._matrix.precision import difference


@record
class Standardizer:
    """The mean and standard deviation of training columns, to apply unchanged to other rows.

    Make one with `Standardizer.fit`. `anylinreg.fit` needs none of this: its solvers scale inside.
    Missing values are passed over, and stay missing.

    Parameters
    ----------
    mean : array of shape () or (..., p)
        The mean of each column.
    scale : array of shape () or (..., p)
        The standard deviation of each column, with divisor n. It is 1 for a constant column.
    names : tuple, optional
        The column names, if the statistics are of a frame.

    Examples
    --------
    >>> scaler = alr.data.Standardizer.fit([10.0, 30.0])
    >>> scaler.transform([20.0, 50.0])
    array([0., 3.])
    """

    mean: Array
    scale: Array
    names: tuple[Hashable, ...] | None = field(default=None, metadata=STATIC)

    @classmethod
    def fit(cls, X: ArrayLike) -> "Standardizer":
        """Measure the mean and standard deviation of each column.

        Parameters
        ----------
        X : array_like of shape (n,) or (..., n, p)
            The training rows. Leading axes are separate problems.

        Returns
        -------
        Standardizer
            The statistics, in the array library of `X`.

        Raises
        ------
        ValueError
            If `X` is empty or holds infinity.
        TypeError
            If a column is not numeric.

        Examples
        --------
        >>> scaler = alr.data.Standardizer.fit([[1.0, 10.0], [3.0, 30.0]])
        >>> scaler.mean, scaler.scale
        (array([ 2., 20.]), array([ 1., 10.]))
        """
        values, table = _read(X, None)
        if not values.ndim or 0 in values.shape:
            raise ValueError(f"X has shape {tuple(values.shape)}. Pass at least one row.")
        backend = backend_of(values)
        mean, scale = backend.call(_moments, values[:, None] if values.ndim == 1 else values)
        if surely(~backend.xp.isfinite(mean)):
            raise ValueError(
                "X has infinity, or values too large to sum, so it has no mean. Replace them, or "
                "mark them as NaN."
            )
        pick = (0, 0) if values.ndim == 1 else (..., 0, slice(None))
        return cls(mean[pick], scale[pick], table.names if table else None)

    def transform(self, X: ArrayLike) -> Array:
        """Standardise rows: `(X - mean) / scale`.

        Parameters
        ----------
        X : array_like of shape (m,) or (..., m, p)
            Rows with the training columns. The columns of a frame are matched by name.

        Returns
        -------
        array or frame
            The standardised rows, in the shape of `X`. A frame comes back as a frame.

        Raises
        ------
        ValueError
            If `X` lacks the training columns, or is on another device.
        TypeError
            If a column is not numeric, or `X` is of another array library.

        Examples
        --------
        >>> scaler = alr.data.Standardizer.fit([[1.0, 10.0], [3.0, 30.0]])
        >>> scaler.transform([[4.0, 10.0]])
        array([[ 2., -1.]])
        """
        return self._apply(X, lambda x, mean, scale: _deviations(x, mean) / scale)

    def inverse_transform(self, X: ArrayLike) -> Array:
        """Undo `transform`: `X * scale + mean`.

        Parameters
        ----------
        X : array_like of shape (m,) or (..., m, p)
            Standardised rows. The columns of a frame are matched by name.

        Returns
        -------
        array or frame
            The rows in their original units, in the shape of `X`. A frame comes back as a frame.

        Raises
        ------
        ValueError
            If `X` lacks the training columns, or is on another device.
        TypeError
            If a column is not numeric, or `X` is of another array library.

        Examples
        --------
        >>> scaler = alr.data.Standardizer.fit([[1.0, 10.0], [3.0, 30.0]])
        >>> scaler.inverse_transform([[2.0, -1.0]])
        array([[ 4., 10.]])
        """
        return self._apply(X, lambda z, mean, scale: _deviations(z, 0 * mean) * scale + mean)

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
    return frame if table.pandas_index is None else frame.set_axis(table.pandas_index)


def _deviations(values: Array, mean: Array) -> Array:
    """values - mean in the widest float, which large integers must not be cast to first."""
    backend = backend_of(values)
    kind, bits = backend.kind(values.dtype)
    if kind == "int" and bits >= 32:
        return difference(values, mean)
    return backend.cast(values, backend.widest_float) - mean


@kernel
def _moments(X: Array) -> tuple[Array, Array]:
    backend = backend_of(X)
    xp, eps = backend.xp, epsilon(result_dtype(backend, X.dtype, X.dtype))
    rows = max(64, backend.block_bytes // 16 * X.shape[-2] // math.prod(X.shape))

    def about(centre: Array) -> tuple[Array, Array]:
        """The mean and the root mean square of the deviations that are not missing."""

        def on_block(block: Array) -> tuple[Array, Array, Array]:
            deviations = _deviations(block, centre)
            missing = xp.isnan(deviations)
            deviations = xp.where(missing, 0.0, deviations)
            ones = xp.ones_like(deviations[..., :1])
            sums = (
                backend.inner(ones, v) for v in (backend.cast(~missing, ones.dtype), deviations)
            )
            return *sums, backend.column_norms(deviations)

        def combine(a: tuple[Array, ...], b: tuple[Array, ...]) -> tuple[Array, Array, Array]:
            return a[0] + b[0], a[1] + b[1], xp.hypot(a[2], b[2])

        count, total, norm = backend.fold_rows(on_block, combine, [X], rows)
        return total / backend.safe_divisor(count), norm / xp.sqrt(backend.safe_divisor(count))

    with backend.sharing(math.prod(X.shape), X.shape[-1]):
        rough, _ = about(backend.full((1, X.shape[-1]), 0.0, backend.widest_float))
        offset, reach = about(rough)  # the second round makes the mean of a constant exact
    share = 1 - (offset / backend.safe_divisor(reach)) ** 2
    mean, spread = rough + offset, reach * root(share)
    return mean, xp.where(spread > eps * xp.abs(mean), spread, 1.0)
