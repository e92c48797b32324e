"""`compress` and `compress_stream`: reduce rows to statistics that merge."""

from collections.abc import Iterable
from typing import Any

from .._backends import public
from .._compress.compressed import Compressed
from .._compress.sources import as_compressed, compress_problem
from .._compress.stream import Accumulator
from .._errors import NO_ROWS
from .._inputs.problem import read_problem
from .._progress import progress_bar


@public
def compress(X: Any, y: Any, weights: Any = None, missing: str = "raise") -> Compressed:
    """Reduce the rows to p × (p + k) numbers that `fit` and `score` accept in their place.

    The result is as accurate as a QR decomposition of the rows. Results add, so data can be
    compressed piece by piece. Dask and sharded arrays are compressed where they are.
    """
    if (compressed := as_compressed(X, y, weights, missing)) is not None:
        return compressed
    return compress_problem(read_problem(X, y, weights, missing, all_levels=True))


@public
def compress_stream(
    chunks: Iterable[Any], missing: str = "raise", *, progress: bool = False
) -> Compressed:
    """Compress an iterable of `(X, y)` or `(X, y, weights)` in one pass and in constant memory.

    Any exception on the way, the source's own too, carries the chunks before the failed one
    as `.partial`: a `Compressed`, or None if there were none.
    """
    accumulator = Accumulator(missing)
    total = len(chunks) if progress and isinstance(chunks, list | tuple) else None
    try:
        with progress_bar(progress, total=total, unit="chunk") as bar:
            for chunk in chunks:
                accumulator.add(chunk)
                bar.update(1)
        accumulator.flush()
    except BaseException as error:
        try:
            accumulator.flush()
        except ValueError as earlier:  # a chunk that was still waiting is the first bad one
            earlier.partial = accumulator.total()  # type: ignore[attr-defined]
            raise earlier from None
        error.partial = accumulator.total()  # type: ignore[attr-defined]
        raise
    compressed = accumulator.total()
    if compressed is None:
        raise ValueError(
            "The stream gave no rows. If it is a generator, it may have been used up: make it anew."
        )
    if not compressed.backend.surely(compressed.weight > 0):
        raise ValueError(NO_ROWS)
    return compressed
