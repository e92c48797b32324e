"""Accumulate chunks: small ones wait in a buffer, and results merge in a tree."""

from typing import Any

from .._inputs.problem import Problem
from .._matrix.rows import Rows
from .buffer import Buffer, Bundle, is_large
from .chunks import ChunkReader
from .compressed import Compressed, merge, merge_width
from .sources import compress_problem, require_room


class Accumulator:
    """Of the chunks of one stream, or of one of its folds."""

    def __init__(self, reader: ChunkReader) -> None:
        self._reader, self._rows = reader, 0
        self._buffer: Buffer | None = None
        self._bundle = Bundle()
        self._levels: list[list[Compressed]] = []
        """Results wait at a level until there are enough to merge into one of the next."""

    def add(self, chunk: Any, number: int) -> None:
        kind = Bundle.kind(chunk)
        if kind is None or not self._bundle.accepts(kind):
            self._unbundle()
        if kind is None:
            self._add(chunk, number)
        else:
            self._bundle.append(chunk, kind, number)

    def _unbundle(self) -> None:
        if not self._bundle.chunks:
            return
        bundle, self._bundle = self._bundle, Bundle()
        try:
            self._add(bundle.joined(), bundle.numbers[0])
        except (TypeError, ValueError):  # find the chunk at fault, keeping those before it
            for number, chunk in zip(bundle.numbers, bundle.chunks, strict=True):
                self._add(chunk, number)

    def _add(self, chunk: Any, number: int) -> None:
        try:
            rows = self._reader.read(chunk)
        except (TypeError, ValueError) as error:
            raise type(error)(f"In chunk {number}: {error}") from None
        if rows is None:
            return
        # The factor is dense, and grows to p × p. Small sparse chunks would fill memory slowly.
        self._rows += rows.sizes[0]
        if self._rows - rows.sizes[0] < rows.sizes[1]:
            require_room(rows, rows.sizes[1] if rows.X.is_sparse else self._rows)
        if self._buffer is not None and not self._buffer.accepts(rows):
            self.flush()
        if is_large(rows):
            self.flush()
            self._absorb(rows, number)
            return
        if self._buffer is None or not self._buffer.accepts(rows):
            self._buffer = Buffer(rows)
        self._buffer.append(rows, number)

    def flush(self) -> None:
        """Compress the chunks that are waiting."""
        self._unbundle()
        if self._buffer is None or not self._buffer.chunks:
            return
        rows, chunks = self._buffer.drain()
        try:
            self._absorb(rows, chunks[0][0])
        except ValueError:  # find the chunk at fault, keeping those before it
            for number, span in chunks:
                self._absorb(rows.take(span), number)

    def total(self) -> Compressed | None:
        parts = [part for level in reversed(self._levels) for part in level]
        return parts[0].backend.call(merge, *parts) if parts else None

    def _absorb(self, rows: Rows, number: int) -> None:
        assert self._reader.first is not None
        with rows.sharing():
            try:
                part = compress_problem(Problem(rows, self._reader.first[0]))
            except ValueError as error:
                raise ValueError(f"In chunk {number}: {error}") from None
            for level in self._levels:
                level.append(part)
                if len(level) < merge_width(part):
                    return
                part = rows.backend.call(merge, *level)
                level.clear()
            self._levels.append([part])
