"""Split rows into a training and a test set."""

import math
import numbers
from typing import Any

import numpy as np

from .._backends import Array, ArrayLike, backend_of, is_array
from .._errors import counted
from .._inputs.arrays import is_plain


def train_test_split(
    *arrays: ArrayLike, test_size: float = 0.2, shuffle: bool = True, seed: int = 0
) -> list[Array]:
    """Split the rows of arrays, lists or frames into a training set and a test set.

    Parameters
    ----------
    *arrays : array_like of shape (n, ...)
        The data to split along the first axis. Each is split at the same rows.
    test_size : float or int, default 0.2
        The share of the rows to test on, rounded up. An integer is their number.
    shuffle : bool, default True
        Whether to pick the test rows at random. If false they are the last rows, as a time
        series needs.
    seed : int, default 0
        The same seed picks the same rows on every backend.

    Returns
    -------
    list
        The training part and then the test part of each input, as an array, list or frame like it.

    Raises
    ------
    ValueError
        If there are no arrays, their numbers of rows differ, or `test_size` leaves a set empty.

    Examples
    --------
    >>> X, y, _ = alr.data.simulate(100, 3)
    >>> X_train, X_test, y_train, y_test = alr.data.train_test_split(X, y)
    >>> X_train.shape, X_test.shape
    ((80, 3), (20, 3))
    """
    lengths = [data.shape[0] if hasattr(data, "shape") else len(data) for data in arrays]  # type: ignore[arg-type]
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
    if hasattr(data, "tocsr"):
        return data.tocsr()[rows]
    if hasattr(data, "take"):
        return data.take(rows)
    import narwhals as nw

    return nw.from_native(data, eager_only=True, allow_series=True)[rows].to_native()
