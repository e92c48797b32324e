"""Compress rows from wherever they are: one array, or the blocks of a Dask collection."""

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._backends import NUMPY, is_array, is_dask, read, updated
from .._backends.dask import reduce_blocks
from .._errors import NO_ROWS, UNCHECKED_BYTES, require_memory
from .._inputs.nonfinite import raise_bad_values
from .._inputs.problem import Problem, read_problem
from .._matrix.rows import Rows
from .compressed import Compressed
from .factor import compress_strictly


def require_room(rows: Rows, count: int | None = None) -> None:
    """Refuse a problem whose factor would not fit in memory, or that of `count` such rows."""
    n, p, k = count or rows.sizes[0], *rows.sizes[1:]
    size = 8 * min(n, p) * (p + k) * (6 + 2 * math.prod(rows.batch))
    if size >= UNCHECKED_BYTES:  # the words alone would show in the time of a small fit
        backend, remedy = rows.backend, "Use fewer columns, targets or problems at a time."
        if rows.X.is_sparse:
            backend = NUMPY  # its Gram matrix is formed on the host
            remedy = (
                "Pass a category of many levels to fit as absorb=. Or do without a factor: squared "
                "loss and descent in fit need none, nor do fit_path and fit_cv."
            )
        require_memory(backend, size, f"Factoring {n:,} rows of {p:,} columns", remedy)


def compress_problem(problem: Problem) -> Compressed:
    """Compress rows that are in memory, and name any bad value among them."""
    rows, layout = problem
    require_room(rows)
    compressed = rows.backend.call_opaque(compress_strictly, rows, gradient="compress")
    means = read(compressed.y_mean[1])
    if means is not None and np.isnan(means).any():
        raise_bad_values(rows, layout)
    return updated(compressed, layout=layout)


def as_compressed(X: Any, y: Any, weights: Any, missing: str) -> Compressed | None:
    """The statistics of data whose rows are not all in one place; None for data whose are."""
    if isinstance(X, Compressed):
        if y is not None or weights is not None:
            raise TypeError("A Compressed already holds y and the weights. Pass it alone.")
        return X
    if is_array(X) and is_array(y):
        return None
    if y is None or isinstance(X, str) or not (is_dask(X) or is_dask(y)):
        return None
    on_block = functools.partial(_compress_block, missing=missing)
    compressed = reduce_blocks(on_block, _add_blocks, {"X": X, "y": y, "weights": weights})
    if compressed is None:
        raise ValueError(NO_ROWS)
    return compressed


def _compress_block(number: int, X: Any, y: Any, weights: Any, missing: str) -> Compressed | None:
    try:
        if not (X.shape[0] or y.shape[0]):
            return None
        problem = read_problem(X, y, weights, missing, allow_empty=True, all_levels=True)
        return compress_problem(problem)
    except (TypeError, ValueError) as error:
        raise type(error)(f"In block {number}: {error}") from None


def _add_blocks(parts: Sequence[Compressed | None]) -> Compressed | None:
    filled = [part for part in parts if part is not None]
    return functools.reduce(operator.add, filled) if filled else None
