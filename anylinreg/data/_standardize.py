"""Centre and scale columns by the statistics of training rows."""

import math
from collections.abc import Callable
from dataclasses import field
from typing import Any

import numpy as np

from .._backends import STATIC, Array, backend_of, epsilon, kernel, record, surely
from .._errors import counted
from .._inputs.arrays import require_together
from .._inputs.categories import numeric
from .._inputs.frames import Table, read_table
from .._inputs.problem import result_dtype
from .._matrix.elementary import root
from .._matrix.precision import difference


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
        mean, scale = backend.call(_moments, values[:, None] if values.ndim == 1 else values)
        if surely(~backend.xp.isfinite(mean)):
            raise ValueError(
                "X has infinity, or values too large to sum, so it has no mean. Replace them, or "
                "mark them as NaN."
            )
        pick = (0, 0) if values.ndim == 1 else (..., 0, slice(None))
        return cls(mean[pick], scale[pick], table.names if table else None)

    def transform(self, X: Any) -> Any:
        """`(X - mean) / scale`. A frame is matched by name, and comes back as a frame."""
        return self._apply(X, lambda x, mean, scale: _deviations(x, mean) / scale)

    def inverse_transform(self, X: Any) -> Any:
        """`X * scale + mean`."""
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
    return frame if table.labels is None else frame.set_axis(table.labels)


def _deviations(values: Array, mean: Array) -> Array:
    """values - mean in the widest float, which large integers must not be cast to first."""
    backend = backend_of(values)
    kind, bits = backend.kind(values.dtype)
    if kind == "int" and bits >= 32:
        return difference(values, mean)
    return backend.cast(values, backend.wide) - mean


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
        rough, _ = about(backend.full((1, X.shape[-1]), 0.0, backend.wide))
        offset, reach = about(rough)  # the second round makes the mean of a constant exact
    share = 1 - (offset / backend.safe_divisor(reach)) ** 2
    mean, spread = rough + offset, reach * root(share)
    return mean, xp.where(spread > eps * xp.abs(mean), spread, 1.0)
