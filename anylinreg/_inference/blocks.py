"""Robust errors of Dask data, in one pass: each block gives its share of the meat.

For clusters, a block gives the summed scores of each cell: a label, or with two sets a pair.
"""

from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .._backends import NUMPY, updated
from .._backends.dask import reduce_blocks
from .._errors import NO_ROWS
from .._inputs.labels import Labels
from .._inputs.problem import Problem
from .clusters import Clusters, read_clusters
from .counts import require_whole_weights
from .errors import Errors
from .influence import RowTotals, Whitened, whiten_rows
from .nan_causes import warn_of_leverage
from .same_rows import require_finite, require_none, require_same_rows
from .sandwich import heteroskedastic, of_clusters, summed_scores
from .whitening import Whitening


class Blocks(NamedTuple):
    collections: dict[str, Any]
    read: Callable[..., tuple[Problem, Any, Any]]
    """From a block of each collection to its rows, their clusters and their pandas index."""


class _Cells(NamedTuple):
    names: list[Hashable]
    labels: list[np.ndarray]
    """For each set, that of each cell."""
    scores: np.ndarray
    """(cells, k, q)."""


class _Sums(NamedTuple):
    length: int
    totals: RowTotals
    """With its means times the share of the weight that these rows have."""
    cells: _Cells | None = None
    meat: Any = 0.0
    unknown: np.ndarray | np.bool = np.False_
    pinned: np.ndarray = np.empty(0, int)


def errors_of_blocks(errors: Errors, whitening: Whitening, blocks: Blocks) -> Errors:
    on_block = partial(_of_block, errors.kind, whitening, blocks.read)
    (found,) = reduce_blocks(on_block, _add, blocks.collections)
    if found is None:
        raise ValueError(NO_ROWS)
    weight, fitted = found.totals.weight, whitening.compressed
    require_same_rows(found.totals, whitening, whitening.inverse.coef())
    differs = abs(weight - fitted.weight) > fitted.eps**0.5 * fitted.weight
    require_none({"the sum of the weights differs": differs})
    if (cells := found.cells) is None:
        warn_of_leverage(errors.kind, found.pinned, None)
        return errors._replace(meat=found.meat, known=errors.known & ~found.unknown)

    def meat(codes: np.ndarray) -> np.ndarray:
        scores = _summed(cells.scores, codes).swapaxes(0, 1)
        return scores.mT @ scores

    clusters = Clusters(cells.names, list(map(_coded, cells.labels)))
    return of_clusters(errors, meat, np.ones((len(cells.scores), 1)), whitening, clusters)


@np.errstate(all="ignore")
def _of_block(kind: str, whitening: Whitening, read: Any, *blocks: Any) -> _Sums:
    problem, clusters, index = read(*blocks)
    backend, length = problem.rows.backend, problem.rows.sizes[0]
    if whitening.counts:
        require_whole_weights(problem.rows)
    coef = backend.from_host(whitening.inverse.coef(), backend.widest_float)
    rows, totals = whiten_rows(problem.rows, whitening, coef)
    require_finite(totals, whitening, problem)
    part = (totals.weight / whitening.compressed.weight).item()
    share, totals = rows.share * part, RowTotals(*totals[:2], *(v * part for v in totals[2:]))
    rows = updated(rows, share=share, own_share=rows.own_share if whitening.counts else share)
    if not part:
        return _Sums(length, totals)
    if clusters is not None:
        return _Sums(length, totals, _cells_of(rows, read_clusters(clusters, problem.rows, index)))
    meat, unknown, pinned = heteroskedastic(rows, whitening, kind)
    return _Sums(length, totals, None, meat, unknown, np.flatnonzero(pinned))


def _cells_of(rows: Whitened, clusters: Clusters) -> _Cells:
    backend, scale = rows.backend, rows.share * rows.residual
    first, codes = _cells([each.codes for each in clusters.labels])
    columns = (summed_scores(rows, scale[:, j : j + 1], codes) for j in range(scale.shape[1]))
    scores = np.stack([backend.to_host(each[:, :]) for each in columns], axis=1)
    counted = np.bincount(codes, backend.to_host(rows.share)[:, 0]) > 0
    labels = [each.values[each.codes[first[counted]]] for each in clusters.labels]
    return _Cells(clusters.names, labels, scores[counted])


def _add(a: _Sums, b: _Sums) -> _Sums:
    cells = a.cells or b.cells
    if a.cells and b.cells:
        labels = list(map(np.concatenate, zip(a.cells.labels, b.cells.labels, strict=True)))
        first, codes = _cells([_coded(each).codes for each in labels])
        scores = _summed(np.concatenate([a.cells.scores, b.cells.scores]), codes)
        cells = _Cells(a.cells.names, [each[first] for each in labels], scores)
    totals = RowTotals(*map(np.add, a.totals, b.totals))
    pinned = np.append(a.pinned, a.length + b.pinned)
    return _Sums(a.length + b.length, totals, cells, a.meat + b.meat, a.unknown | b.unknown, pinned)


def _coded(labels: np.ndarray) -> Labels:
    return Labels(*np.unique(labels, return_inverse=True))


def _cells(codes: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The first row of each cell, and the cell of each row."""
    pairs = np.ravel_multi_index(codes, [each.max() + 1 for each in codes])
    return np.unique(pairs, return_index=True, return_inverse=True)[1:]


def _summed(scores: np.ndarray, codes: np.ndarray) -> np.ndarray:
    rows, ones = scores.reshape(len(scores), -1), np.ones((len(scores), 1))
    return NUMPY.sum_by_label(rows, ones, codes, codes.max() + 1).reshape(-1, *scores.shape[1:])
