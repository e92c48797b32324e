"""`compress` and `compress_stream`: reduce rows to statistics that merge."""

from __future__ import annotations

import numbers
from collections.abc import Iterable, Sequence

from .._backends import ArrayLike, public, updated
from .._compress.chunks import ChunkReader
from .._compress.compressed import Compressed
from .._compress.parts import as_folds
from .._compress.sources import as_compressed, compress_problem
from .._compress.stream import Accumulator
from .._errors import NO_ROWS
from .._inputs.options import Missing
from .._inputs.problem import read_problem
from .._progress import progress_bar


@public
def compress(
    X: ArrayLike, y: ArrayLike, weights: ArrayLike | None = None, missing: Missing = "raise"
) -> Compressed:
    """Reduce the rows to about p × (p + k) numbers, as accurately as a QR decomposition.

    Results add, so data can be compressed piece by piece. Dask and sharded arrays are compressed
    where they are.

    Parameters
    ----------
    X, y, weights, missing
        As for `fit`.

    Returns
    -------
    Compressed
        You can pass it to `fit`, `fit_path` and `score` in place of both X and y. With no
        rows or no weight it is empty, and adds nothing to another.

    Raises
    ------
    ValueError, TypeError
        If the input is bad.

    Examples
    --------
    >>> X, y, _ = alr.data.simulate(1000, 3)
    >>> alr.compress(X[:400], y[:400]) + alr.compress(X[400:], y[400:])
    Compressed(n_rows=1000, features=3, targets=1)
    """
    if (compressed := as_compressed(X, y, weights, missing)) is not None:
        return compressed
    return compress_problem(read_problem(X, y, weights, missing, allow_empty=True, all_levels=True))


@public
def compress_stream(
    chunks: Iterable[Sequence[ArrayLike]],
    missing: Missing = "raise",
    *,
    folds: int | None = None,
    progress: bool = False,
) -> Compressed:
    """Compress chunks of rows, in one pass and in constant memory.

    Parameters
    ----------
    chunks : iterable of (X, y) or (X, y, weights)
        Such as a DataLoader. Every chunk has the same columns, and declares the same levels.
    missing : {"raise", "drop"}, default "raise"
        As for `fit`.
    folds : int, optional
        Keep so many folds apart, for `fit_cv`. Chunk i joins fold `i % folds`.
    progress : bool, default False
        Show a bar.

    Returns
    -------
    Compressed
        With `folds`, those are its first axis, and its `sum()` stands for all the rows.

    Raises
    ------
    ValueError, TypeError
        If a chunk is bad, which the message names, or there are no rows. Any exception, the
        source's own too, carries the chunks before the failed one as `.partial`: a `Compressed`,
        or None if there were none.

    Examples
    --------
    >>> alr.compress_stream(alr.data.simulate(100, 3, seed=seed)[:2] for seed in range(5))
    Compressed(n_rows=500, features=3, targets=1)
    """
    if not (folds is None or (isinstance(folds, numbers.Integral) and folds >= 2)):
        raise ValueError(f"folds must be a count of at least 2, or None; got {folds!r}.")
    reader = ChunkReader(missing)
    accumulators = [Accumulator(reader) for _ in range(folds or 1)]

    def so_far() -> Compressed | None:
        parts = [each.total() for each in accumulators]
        return parts[0] if folds is None else as_folds(parts)

    total = len(chunks) if progress and isinstance(chunks, list | tuple) else None
    try:
        with progress_bar(progress, total=total, unit="chunk") as bar:
            for number, chunk in enumerate(chunks):
                accumulators[number % len(accumulators)].add(chunk, number)
                bar.update(1)
        for each in accumulators:
            each.flush()
    except BaseException as error:
        failure = error
        for each in accumulators:
            try:
                each.flush()
            except (TypeError, ValueError) as earlier:  # a buffered chunk is bad too
                failure = earlier
        failure.partial = so_far()  # type: ignore[attr-defined]
        if failure is error:
            raise
        raise failure from None
    compressed = so_far()
    if compressed is None:
        raise ValueError(
            "The stream gave no rows. If it is a generator, it may have been used up: make it anew."
        )
    if not compressed.backend.to_host(compressed.weight).any():
        raise ValueError(NO_ROWS)
    return updated(compressed, _lacks_folds=True) if compressed.batch and not folds else compressed
