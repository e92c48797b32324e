"""Read folds that come without their rows: from a stream, as a list, or as Dask blocks."""

import numbers
from typing import Any

from .._compress.compressed import Compressed, is_empty
from .._compress.parts import as_folds
from .._compress.sources import are_blocks, compress_blocks
from .._errors import NO_ROWS
from .._fitting.request import Options

DEFAULT_FOLDS = 5


def read_compressed_folds(
    X: Any, y: Any, options: Options, folds: Any, shuffle: bool
) -> Compressed | None:
    """With the folds as its first axis. None for rows in memory."""
    is_count = isinstance(folds, numbers.Integral) and int(folds) >= 2 and not shuffle
    if are_blocks(X, y):
        if not is_count:
            raise ValueError(
                "On Dask data each fold is a run of blocks. Pass a count of at least 2 as folds, "
                "and leave shuffle out."
            )
        return as_folds(compress_blocks(X, y, options.weights, options.missing, folds))
    listed = isinstance(X, list | tuple) and X and all(isinstance(v, Compressed) for v in X)
    if not (listed or isinstance(X, Compressed)):
        return None
    if y is not None or options.weights is not None:
        raise TypeError("A Compressed already holds y and the weights. Pass it alone.")
    stack = as_folds([None if is_empty(part) else part for part in X]) if listed else X
    if stack is None:
        raise ValueError(NO_ROWS)
    if not stack.batch or stack._lacks_folds:
        raise ValueError(
            "fit_cv needs folds, and this Compressed holds all its rows as one. Pass "
            "compress_stream(chunks, folds=5), or a list with a Compressed for each fold."
        )
    if not (is_count and folds in (DEFAULT_FOLDS, stack.batch[0])):
        raise ValueError(
            f"These rows are already in {stack.batch[0]} folds. Leave out folds and shuffle."
        )
    return stack
