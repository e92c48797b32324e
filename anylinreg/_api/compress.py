"""`compress` and `compress_stream`: reduce rows to statistics that merge."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from .._backends import ArrayLike, public
from .._compress.compressed import Compressed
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
        You can pass it to `fit`, `fit_path` and `score` in place of both X and y.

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
    return compress_problem(read_problem(X, y, weights, missing, all_levels=True))


@public
def compress_stream(
    chunks: Iterable[Sequence[ArrayLike]], missing: Missing = "raise", *, progress: bool = False
) -> Compressed:
    """Compress chunks of rows, in one pass and in constant memory.

    Parameters
    ----------
    chunks : iterable of (X, y) or (X, y, weights)
        Such as a DataLoader. Every chunk has the same columns, and declares the same levels.
    missing : {"raise", "drop"}, default "raise"
        As for `fit`.
    progress : bool, default False
        Show a bar.

    Returns
    -------
    Compressed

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
        except (TypeError, ValueError) as earlier:  # a buffered chunk is the first bad one
            earlier.partial = accumulator.total()  # type: ignore[union-attr]
            raise earlier from None
        error.partial = accumulator.total()  # type: ignore[attr-defined]
        raise
    compressed = accumulator.total()
    if compressed is None:
        raise ValueError(
            "The stream gave no rows. If it is a generator, it may have been used up: make it anew."
        )
    if not compressed.backend.to_host(compressed.weight).any():
        raise ValueError(NO_ROWS)
    return compressed
