"""An additive multigrid preconditioner for poorly connected levels, in memory like their matrix's.

Each round reduces the matrix to fewer levels. Those in chains and trees have few neighbours, and
are eliminated exactly. Where that would fill the matrix in, neighbours are merged instead. This is
the outline of Livne and Brandt's (2012) lean algebraic multigrid.
"""

from typing import Any

import numpy as np

from .._backends import Array, Backend
from .._solvers.iterative.conjugate import Operation

_MOST_NEIGHBOURS = 24
"""Eliminating a level links all its neighbours with each other."""
_LEAST_SHARE, _MOST_FILL = 0.1, 0.75
"""An elimination must remove this share of the levels, and may add this share of the entries."""

type _Round = tuple[np.ndarray, Any]
"""Which levels it solves for by their diagonal, and the matrix that restricts to the next round."""


def multilevel_inverse(matrix: Any, backend: Backend) -> Operation:
    """About `matrix⁻¹ sides`, for a positive definite `csr_array`, by products on the backend."""
    rounds = []
    while found := _elimination(matrix) or _aggregation(matrix):
        solved, restrict = found
        inverse = backend.from_host((solved / matrix.diagonal())[:, None])
        rounds.append((inverse, *map(backend.sparse_from_host, (restrict, restrict.T))))
        matrix = (restrict @ matrix @ restrict.T.tocsr()).tocsr()
    last = backend.from_host(1 / matrix.diagonal()[:, None])

    def solve(sides: Array) -> Array:
        own = []
        for inverse, restrict, _ in rounds:
            own.append(inverse * sides)
            sides = restrict @ sides
        x = last * sides
        for _, _, prolong in reversed(rounds):
            x = own.pop() + prolong @ x
        return x

    return solve


def _elimination(matrix: Any) -> _Round | None:
    """Gaussian elimination of some levels from the equations of the others."""
    from scipy import sparse

    gone = _unlinked_levels(matrix)
    neighbours = np.diff(matrix.indptr)[gone] - 1
    if (
        gone.mean() < _LEAST_SHARE
        or gone.all()
        or neighbours @ neighbours > _MOST_FILL * matrix.nnz
    ):
        return None
    identity = sparse.eye_array(len(gone), format="csr")
    return gone, identity[~gone] - matrix[~gone] @ sparse.diags_array(gone / matrix.diagonal())


def _aggregation(matrix: Any) -> _Round | None:
    """Each level joins the neighbour that it is most correlated with."""
    from scipy import sparse
    from scipy.sparse.csgraph import connected_components

    size, scale = matrix.shape[0], matrix.diagonal() ** -0.5
    rows = np.repeat(np.arange(size), np.diff(matrix.indptr))
    ties = 1 + np.random.default_rng(0).random(size) / 100
    pull = -matrix.data * scale[rows] * (scale * ties)[matrix.indices]
    best = (pull == np.maximum.reduceat(pull, matrix.indptr[:-1])[rows]) & (pull > 0)
    pairs = sparse.coo_array((pull[best], (rows[best], matrix.indices[best])), matrix.shape)
    linked = np.flatnonzero(np.bincount(np.concatenate(pairs.coords), minlength=size))
    if not len(linked):
        return None
    groups = np.unique(connected_components(pairs, directed=False)[1][linked], return_inverse=True)[
        1
    ]
    shape = groups.max() + 1, size
    return np.ones(size), sparse.csr_array((np.ones(len(linked)), (groups, linked)), shape)


def _unlinked_levels(matrix: Any) -> np.ndarray:
    """Flags levels with few neighbours, no two of which are neighbours, by Luby's method."""
    degrees = np.diff(matrix.indptr)
    ranks = degrees + np.random.default_rng(0).random(len(degrees))
    free, chosen = degrees <= _MOST_NEIGHBOURS, np.zeros(len(degrees), bool)
    for _ in range(2):
        own = np.where(free, ranks, np.inf)
        chosen |= free & (own == np.minimum.reduceat(own[matrix.indices], matrix.indptr[:-1]))
        free &= ~np.logical_or.reduceat(chosen[matrix.indices], matrix.indptr[:-1])
    return chosen
