"""Least squares on the dummies of several categories, from tables of their levels alone.

The category with the most levels has a diagonal block, and is eliminated. Conjugate gradients solve
for the others. Where that is slow, the levels are poorly connected, and then factor with little
fill.
"""

import itertools
import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from .._backends import NUMPY
from .._matrix.operator import with_values
from .._progress import log
from .._solvers.iterative.conjugate import Krylov, conjugate_gradients
from .._tolerances import KRYLOV_STEPS

LEVELS_CURVATURE = 0.1, 1e-3
"""Below the first, conjugate gradients take so many steps that the matrix of the levels is formed;
below the second, it is factored. Well-connected panels take about ten."""


class Levels:
    """The weighted cross-tabulations of some categories. Deleted rows have weight 0."""

    def __init__(
        self, codes: Sequence[np.ndarray], sizes: Sequence[int], weights: np.ndarray
    ) -> None:
        from scipy import sparse

        self.codes, self.sizes, self._weights = codes, sizes, weights
        self.totals = [
            np.bincount(code, weights, size) for code, size in zip(codes, sizes, strict=True)
        ]
        self.major = int(np.argmax(sizes))
        self.minors = [i for i in range(len(codes)) if i != self.major]
        self._tables = [self._table(self.major, i) for i in self.minors]
        if self.minors:
            self._links = (
                sparse.hstack(self._tables, format="csr") if self.minors[1:] else self._tables[0]
            )
            blocks = [[None] * len(self.minors) for _ in self.minors]
            for (a, i), (b, j) in itertools.combinations_with_replacement(
                enumerate(self.minors), 2
            ):
                blocks[a][b] = table = (
                    sparse.diags_array(self.totals[i]) if i == j else self._table(i, j)
                )
                blocks[b][a] = table.T
            self._among = sparse.block_array(blocks, format="csr")
            self._components = [_connected(table) for table in self._tables]
            starts = np.cumsum([0, *(parts.max() + 1 for parts in self._components[:-1])])
            self._parts = np.concatenate(
                [parts + start for parts, start in zip(self._components, starts, strict=True)]
            )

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
        shrink = 1 / NUMPY.safe_divisor(self.totals[self.major])[:, None]
        major = sums[self.major] * shrink
        if not self.minors:
            return [major], True
        sides = np.concatenate([sums[i] for i in self.minors]) - self._links.T @ major
        found = self._solve_minors(sides, shrink, enough)
        minors = self._normalised(found.x)
        effects = np.split(minors, np.cumsum([self.sizes[i] for i in self.minors])[:-1])
        effects.insert(self.major, major - shrink * (self._links @ minors))
        return effects, bool(found.done.all())

    def _normalised(self, effects: np.ndarray) -> np.ndarray:
        """With a mean of 0 for each minor category, in each part that is connected to the major."""
        parts, totals = self._parts, self._among.diagonal()[:, None]
        weight = NUMPY.safe_divisor(np.bincount(parts, totals[:, 0]))[:, None]
        return effects - (NUMPY.sum_by_label(effects, totals, parts, len(weight)) / weight)[parts]

    def _solve_minors(self, sides: np.ndarray, shrink: np.ndarray, enough: np.ndarray) -> Krylov:
        from scipy import sparse
        from scipy.sparse.linalg import splu

        links, among, totals = self._links, self._among, self._among.diagonal()[:, None]
        diagonal = totals - with_values(links, links.data**2).T @ shrink
        moves = diagonal > 1e-13 * totals  # else the major category holds the whole level
        inverse = moves / NUMPY.safe_divisor(diagonal)

        def consistent(sums: np.ndarray) -> np.ndarray:
            """Rounding must give no slope to the directions that no row determines."""
            return totals * self._normalised(sums / NUMPY.safe_divisor(totals))

        def allowed(_: np.ndarray, least: np.ndarray) -> np.ndarray:
            return enough * np.sqrt(np.maximum(least, 1e-4))

        def implicitly(x: np.ndarray) -> np.ndarray:
            return among @ x - links.T @ (shrink * (links @ x))

        run = partial(
            conjugate_gradients, sides=consistent(sides), enough=allowed, limit=KRYLOV_STEPS
        )
        found = run(implicitly, precondition=inverse.__mul__, hopeless=LEVELS_CURVATURE[0])
        if found.done.all():
            return found
        schur = (among - links.T.tocsr() @ (links * shrink).tocsr()).tocsr()
        found = run(schur.__matmul__, precondition=inverse.__mul__, hopeless=LEVELS_CURVATURE[1])
        if found.done.all():
            return found
        log.debug("factored levels")
        regular = (schur + sparse.diags_array(1e-10 * NUMPY.safe_divisor(totals[:, 0]))).tocsc()
        factor = splu(
            regular, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True}
        )

        def by_factor(residual: np.ndarray) -> np.ndarray:
            return self._normalised(factor.solve(consistent(residual)))

        return run(schur.__matmul__, precondition=by_factor, limit=100)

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
            parts, links = 2.0 * self._components[0], self._links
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

    def singletons(self) -> np.ndarray:
        """The rows that are alone in a level, or become so once such rows are gone."""
        left = counted = self._weights > 0
        while True:
            weights = None if left.all() else left
            lonely = [
                np.bincount(code, weights, size) == 1
                for code, size in zip(self.codes, self.sizes, strict=True)
            ]
            if not any(map(np.any, lonely)):
                return counted & ~left
            left = left & ~np.any(
                [levels[code] for levels, code in zip(lonely, self.codes, strict=True)], axis=0
            )


def _connected(table: Any) -> np.ndarray:
    """Number the groups of the table's columns that its rows connect."""
    from scipy import sparse
    from scipy.sparse.csgraph import connected_components

    size, lengths = table.shape[1], np.diff(table.indptr)
    if lengths.max() == size:
        return np.zeros(size, int)
    first = np.repeat(table.indices[np.minimum(table.indptr[:-1], table.nnz - 1)], lengths)
    edges = sparse.coo_array((np.ones(table.nnz, bool), (first, table.indices)), (size, size))
    return connected_components(edges, directed=False)[1]
