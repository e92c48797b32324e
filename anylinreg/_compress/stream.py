"""Accumulate chunks: small ones wait in a buffer, and results merge in a tree."""

from typing import Any

from .._backends import Array, backend_of, leaves, tree_map
from .._inputs.arrays import is_plain, require_together
from .._inputs.layout import Layout
from .._inputs.problem import Problem, read_problem
from .._matrix.rows import Rows
from .buffer import Buffer, Bundle, is_large
from .compressed import Compressed, merge, merge_width
from .sources import compress_problem, require_room


class Accumulator:
    def __init__(self, missing: str) -> None:
        self._missing = missing
        self._count = self._rows = 0
        self._first: tuple[Layout, tuple[int, ...], Array] | None = None
        self._buffer: Buffer | None = None
        self._bundle = Bundle()
        self._levels: list[list[Compressed]] = []
        """Results wait at a level until there are enough to merge into one of the next."""

    def add(self, chunk: Any) -> None:
        kind = Bundle.kind(chunk)
        if kind is None or not self._bundle.accepts(kind):
            self._unbundle()
        if kind is None:
            self._add(chunk, self._count)
        else:
            self._bundle.append(chunk, kind)
        self._count += 1

    def _unbundle(self) -> None:
        if not self._bundle.chunks:
            return
        bundle, self._bundle = self._bundle, Bundle()
        first = self._count - len(bundle.chunks)
        try:
            self._add(bundle.joined(), first)
        except (TypeError, ValueError):  # find the chunk at fault, keeping those before it
            for number, chunk in enumerate(bundle.chunks, first):
                self._add(chunk, number)

    def _add(self, chunk: Any, number: int) -> None:
        try:
            rows = self._read(chunk)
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

    def _read(self, chunk: Any) -> Rows | None:
        if not (isinstance(chunk, tuple | list) and len(chunk) in (2, 3)):
            raise TypeError(
                f"each chunk must be (X, y) or (X, y, weights); got a {type(chunk).__name__}. "
                "Split it, as in ((c[features], c[target]) for c in chunks)."
            )
        X, y, weights = (*chunk, None)[:3]
        if (isinstance(X, str) or _is_empty(X)) and _is_empty(y):
            return None  # its dtypes may be anything
        known = self._first[0] if self._first and self._first[0].formula else None
        if known and known.formula and known.formula.text != X:
            raise ValueError(
                f"the formula was {known.formula.text!r} before. Give every chunk the same."
            )
        rows, layout = read_problem(
            X, y, weights, self._missing, fitted=known, allow_empty=True, all_levels=True
        )
        if any(map(rows.backend.is_traced, leaves(rows))):
            raise TypeError("a stream cannot be traced or differentiated. Use fit on the arrays.")
        shape = (*rows.batch, *rows.sizes[1:])
        if self._first is None:
            self._first = layout, shape, rows.backend.from_host(0.0)
        first, first_shape, home = self._first
        if layout != first:
            if not first.same_but_for_order(layout):
                raise ValueError(
                    f"{first.difference(layout)}. Give every chunk the same columns, and declare "
                    "all levels of a category up front."
                )
            rows = read_problem(X, y, weights, self._missing, fitted=first, allow_empty=True).rows
        if shape != first_shape:
            raise ValueError(
                f"(..., features, targets) is {shape}, but was {first_shape} before. Give every "
                "chunk the same columns."
            )
        if backend_of(home) is not rows.backend:
            require_together(**{"the first chunk": home, "this one": rows.y.values})
        if not rows.sizes[0]:
            return None
        return rows if rows.backend.compiles else tree_map(rows.backend.detach, rows)

    def _absorb(self, rows: Rows, number: int) -> None:
        assert self._first is not None
        with rows.sharing():
            try:
                part = compress_problem(Problem(rows, self._first[0]))
            except ValueError as error:
                raise ValueError(f"In chunk {number}: {error}") from None
            for level in self._levels:
                level.append(part)
                if len(level) < merge_width(part):
                    return
                part = rows.backend.call(merge, *level)
                level.clear()
            self._levels.append([part])


def _is_empty(values: Any) -> bool:
    shape = getattr(values, "shape", None)
    return tuple(shape[:1]) == (0,) if shape is not None else is_plain(values) and not values
