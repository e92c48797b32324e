"""Split rows into a training and a test set."""

import math
import numbers
from typing import Any

import numpy as np

from .._backends import backend_of, is_array
from .._errors import counted
from .._inputs.arrays import is_plain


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
