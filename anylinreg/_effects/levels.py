"""Least squares on the dummies of several categories, from tables of their levels alone.

The major category, which has the most levels, has a diagonal block, and is eliminated.
"""

import itertools
import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from .._backends import NUMPY, Backend
from .schur import Schur


class Levels:
    """The weighted cross-tabulations of some categories. Deleted rows have weight 0."""

    def __init__(
        self,
        codes: Sequence[np.ndarray],
        sizes: Sequence[int],
        weights: np.ndarray,
        backend: Backend,
    ) -> None:
        """The tables are made on the host, and the iteration runs on the `backend`."""
        self.codes, self.sizes, self._weights, self._backend = codes, sizes, weights, backend
        self.totals = [
            np.bincount(code, weights, size) for code, size in zip(codes, sizes, strict=True)
        ]
        self.major = int(np.argmax(sizes))
        self.minors = [i for i in range(len(codes)) if i != self.major]
        self._shrink = 1 / NUMPY.safe_divisor(self.totals[self.major])[:, None]
        self._tables = [self._table(self.major, i) for i in self.minors]
        self._components = [_connected(table) for table in self._tables]

    @cached_property
    def _schur(self) -> Schur:
        from scipy import sparse

        links = sparse.hstack(self._tables, format="csr") if self.minors[1:] else self._tables[0]
        blocks = [[None] * len(self.minors) for _ in self.minors]
        for (a, i), (b, j) in itertools.combinations_with_replacement(enumerate(self.minors), 2):
            table = sparse.diags_array(self.totals[i]) if i == j else self._table(i, j)
            blocks[a][b], blocks[b][a] = table, table.T
        starts = np.cumsum([0, *(parts.max() + 1 for parts in self._components[:-1])])
        parts = np.concatenate(list(map(np.add, self._components, starts)))
        among, sizes = (
            sparse.block_array(blocks, format="csr"),
            [self.sizes[i] for i in self.minors],
        )
        return Schur(among, links, self._shrink, sizes, parts, self._backend)

    def _table(self, i: int, j: int) -> Any:
        from scipy import sparse

        shape = self.sizes[i], self.sizes[j]
        if math.prod(shape) <= 4 * len(self._weights):  # counting is quicker than sorting
            cells = np.bincount(
                self.codes[i] * shape[1] + self.codes[j], self._weights, math.prod(shape)
            )
            table = sparse.csr_array(
                (
                    cells,
                    np.tile(np.arange(shape[1], dtype=np.int32), shape[0]),
                    np.arange(0, cells.size + 1, shape[1], dtype=np.int32),
                ),
                shape,
            )
        else:
            table = sparse.csr_array(
                (self._weights, (self.codes[i].astype(np.int32), self.codes[j].astype(np.int32))),
                shape,
            )
        table.eliminate_zeros()
        return table

    def solve(
        self, sums: Sequence[np.ndarray], enough: np.ndarray
    ) -> tuple[list[np.ndarray], bool]:
        """The effects of each category on some columns, and whether they converged.

        `sums` has the weighted sums of those columns by level. It is `enough` to leave that norm
        of each along the dummies.
        """
        major = sums[self.major] * self._shrink
        if not self.minors:
            return [major], True
        links = self._schur.links
        sides = np.concatenate([sums[i] for i in self.minors]) - links.T @ major
        minors, converged = self._schur.solve(sides, enough)
        effects = np.split(minors, np.cumsum([self.sizes[i] for i in self.minors])[:-1])
        effects.insert(self.major, major - self._shrink * (links @ minors))
        return effects, converged

    def parameters(self) -> int:
        """How many the effects spend, with the constant. Beyond two categories, at most so many."""
        spent = sum(np.count_nonzero(totals) for totals in self.totals)
        if not self.minors:
            return int(spent)
        pairs = zip(self.minors, self._components, strict=True)
        groups = max(len(np.unique(parts[self.totals[i] > 0])) for i, parts in pairs)
        return int(spent - groups - (len(self.minors) - 1))

    def null_direction(self) -> list[np.ndarray] | None:
        """A value for each level, whose sum over some levels is within ±1 only if the data
        identify the sum of their effects. None if they identify every such sum."""
        if not self.minors:
            return None
        if not self.minors[1:]:  # the two levels must be in one connected group
            parts, links = 2.0 * self._components[0], self._tables[0]
            first = links.indices[np.minimum(links.indptr[:-1], links.nnz - 1)]
            found = [parts]
            found.insert(self.major, -parts[first])
        else:
            found = self._random_null_vector()
        spans = (np.ptp(null[totals > 0]) for null, totals in zip(found, self.totals, strict=True))
        return found if sum(spans) > 0.5 else None

    def _random_null_vector(self) -> list[np.ndarray]:
        """Random effects, less those that are fitted to their sums."""

        def on_rows(effects: list[np.ndarray]) -> np.ndarray:
            return sum(values[codes] for values, codes in zip(effects, self.codes, strict=True))  # type: ignore[return-value]

        random = list(map(np.random.default_rng(0).standard_normal, self.sizes))
        weighted = self._weights * on_rows(random)
        sums = [
            np.bincount(codes, weighted, size)[:, None]
            for codes, size in zip(self.codes, self.sizes, strict=True)
        ]
        fitted, _ = self.solve(sums, np.full((1, 1), 1e-11 * self._weights.sum() ** 0.5))
        null = [values - fit[:, 0] for values, fit in zip(random, fitted, strict=True)]
        unit = max(1e-5, 100 * abs(on_rows(null)[self._weights > 0]).max())
        return [values / unit for values in null]


def _connected(table: Any) -> np.ndarray:
    """Number the groups of the table's columns that its rows connect."""
    from scipy import sparse
    from scipy.sparse.csgraph import connected_components

    size, lengths = table.shape[1], np.diff(table.indptr)
    if lengths.max() == size:
        return np.zeros(size, int)
    # A graph of the columns and then the rows, which shares the table's memory.
    nodes = sum(table.shape)
    graph = sparse.csr_array(
        (table.data, table.indices, np.pad(table.indptr, (size, 0))), (nodes, nodes)
    )
    return connected_components(graph, directed=False)[1][:size]
