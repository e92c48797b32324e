"""Read `folds`, and cut the rows into parts from which every training set can be put together."""

import itertools
import numbers
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from .._backends import NUMPY, backend_of, is_array
from .._compress.compressed import Compressed
from .._compress.factor import compress_strictly
from .._compress.parts import stacked
from .._compress.wide import keep_rows
from .._errors import counted
from .._inputs.frames import pandas_index
from .._inputs.labels import factorize, require_clean_text
from .._matrix.batches import in_chunks
from .._matrix.rows import Rows

TOO_FEW = (
    "Fewer than two folds have usable rows, so none can be held out. Use other folds, or "
    "shuffle=True."
)


class Splitter(Protocol):
    def split(self, X: Any, y: Any) -> Iterable[Any]: ...


class Splits(NamedTuple):
    parts: list[np.ndarray]
    """Sets of rows. The first `size` are the test sets."""
    size: int
    train: np.ndarray | None
    """(size, parts): how often each training set has each part. None for all parts but its own."""
    whole: np.ndarray
    """(parts,): 1 for the parts that make up all rows."""

    @property
    def leaves_one_out(self) -> bool:
        return self.train is None and all(len(part) == 1 for part in self.parts)

    def counts(self, splits: np.ndarray) -> np.ndarray:
        """Those rows of `train`."""
        return splits[:, None] != np.arange(self.size) if self.train is None else self.train[splits]

    def growth(self, weights: np.ndarray) -> np.ndarray:
        """The weight of all rows over that of each training set, from that of each part."""
        total = self.whole @ weights
        return total / (total - weights if self.train is None else self.train @ weights)

    def require_rows(self, weights: np.ndarray) -> None:
        """Refuse splits that leave nothing to train or to test on. `weights` is (..., parts)."""
        held = weights[..., : self.size]
        if self.train is None and ((held > 0).sum(axis=-1) < 2).any():
            raise ValueError(TOO_FEW)
        if self.train is not None and not (
            (weights @ self.train.T > 0).all() and held.any(-1).all()
        ):
            raise ValueError(
                "A training set, or every test set, has no usable rows: each has a missing value "
                "or zero weight. Use other folds."
            )

    def train_rows(self, split: int) -> np.ndarray:
        counts = self.counts(np.array([split]))[0]
        return np.concatenate([self.parts[i] for i in np.repeat(range(len(counts)), counts)])


def read_splits(folds: Any, rows: Rows, shuffle: bool, seed: int, X: Any, y: Any) -> Splits:
    """X and y are the caller's own, for a splitter to look at."""
    n = rows.sizes[0]
    if isinstance(folds, str | float):
        raise ValueError(
            'folds must be a count, an array of labels, a splitter, (train, test) pairs or "loo"; '
            f"got {folds!r}."
        )
    if isinstance(folds, numbers.Integral):
        if not 2 <= int(folds) <= n:
            raise ValueError(
                f"folds={folds} does not suit {counted(n, 'row')}. Use at least 2, and at most one "
                "for each row."
            )
        dealt = np.random.default_rng(seed).permutation(n) if shuffle else np.arange(n)
        return _partition([np.sort(fold) for fold in np.array_split(dealt, int(folds))])
    if is_leave_one_out(folds):
        return _partition(list(np.arange(n)[:, None]))
    if hasattr(folds, "split") and not is_array(folds):
        if is_array(X) and (rows.backend is not NUMPY or rows.batch):  # it may know only NumPy
            X, y = (
                np.empty((n, 1)),
                None if rows.batch else rows.backend.to_host(y if is_array(y) else rows.y.values),
            )
        folds = folds.split(*((y, None) if isinstance(X, str) else (X, y)))
    if isinstance(folds, Iterator):
        first = list(itertools.islice(folds, 1))
        folds = itertools.chain(first, folds) if all(map(_is_pair, first)) else [*first, *folds]
    if isinstance(folds, Iterator) or (
        isinstance(folds, list | tuple) and all(map(_is_pair, folds))
    ):
        return _from_pairs([_read_pair(i, pair, n) for i, pair in enumerate(folds)], n)
    labels = factorize(folds, "folds", rows, pandas_index(X, y))
    require_clean_text(folds, labels, "folds", rows, by_name=False)
    order, sizes = labels.members()
    return _partition(np.split(order, np.cumsum(sizes)[:-1]))


def is_leave_one_out(folds: Any) -> bool:
    """Whether it is scikit-learn's splitter, which would take quadratic time to list its splits."""
    kind = type(folds)
    return kind.__name__ == "LeaveOneOut" and kind.__module__.startswith("sklearn.")


def each_left_out(count: int) -> Splits:
    """For so many folds whose rows are gone."""
    return _partition([np.empty(0, np.intp)] * count)


def _partition(folds: list[np.ndarray]) -> Splits:
    return Splits(folds, len(folds), None, np.ones(len(folds)))


def _is_pair(item: Any) -> bool:
    return isinstance(item, list | tuple) and len(item) == 2 and not np.isscalar(item[0])


def _read_pair(number: int, pair: Any, n: int) -> tuple[np.ndarray | None, np.ndarray]:
    """The training rows, or None for all the others; and the test rows."""
    found = []
    for name, given in zip(("training", "test"), pair, strict=True):
        index = backend_of(given).to_host(given) if is_array(given) else np.asarray(given)
        index = np.flatnonzero(index) if index.dtype == bool and index.shape == (n,) else index
        if not index.size:
            raise ValueError(f"Split {number} of folds has no {name} rows. Give it some.")
        if (
            index.ndim != 1
            or index.dtype.kind not in "iu"
            or not -n <= index.min() <= index.max() < n
        ):
            raise ValueError(
                f"The {name} rows of split {number} of folds must be positions from 0 to {n - 1}, "
                f"or a mask of the {n} rows; got {index}."
            )
        found.append(index.astype(np.intp) % n if index.min() < 0 else index.astype(np.intp))
    complete = (np.bincount(np.concatenate(found), minlength=n) == 1).all()
    return None if complete else np.sort(found[0]), np.sort(found[1])


def _from_pairs(pairs: list[tuple[np.ndarray | None, np.ndarray]], n: int) -> Splits:
    """Rows that are in the same training sets form a part, unless that makes too many."""
    if not pairs:
        raise ValueError("folds gave no splits. If it is a generator, it may have been used up.")
    tests, count, codes = [test for _, test in pairs], len(pairs), np.zeros(n, np.intp)
    disjoint = (np.bincount(np.concatenate(tests), minlength=n) == 1).all()
    if disjoint and all(train is None for train, _ in pairs):
        return _partition(tests)
    trains = [np.delete(np.arange(n), test) if train is None else train for train, test in pairs]
    for train in trains:
        codes = np.unique(
            codes * (len(train) + 1) + np.bincount(train, minlength=n), return_inverse=True
        )[1]
    if codes.max() > 2 * count:
        train = np.eye(count, 2 * count + 1, count, int)
        return Splits(
            [*tests, *trains, np.arange(n)], count, train, np.arange(2 * count + 1) == 2 * count
        )
    parts = [np.flatnonzero(codes == code) for code in range(codes.max() + 1)]
    train = np.array(
        [np.bincount(rows, minlength=n)[[part[0] for part in parts]] for rows in trains]
    )
    whole = np.arange(count + len(parts)) >= count
    return Splits([*tests, *parts], count, np.pad(train, ((0, 0), (count, 0))), whole)


def rows_of(rows: Rows, index: np.ndarray) -> Rows:
    """Those at sorted positions. A run of them is not copied."""
    run = (np.diff(index) == 1).all()
    return rows.take(slice(int(index[0]), int(index[-1]) + 1)) if run else rows.gather(index)


def compress_parts(rows: Rows, parts: list[np.ndarray], *, square: bool = True) -> Compressed:
    """Along a new, last leading axis. Unless the factors must be `square`, parts with few more rows
    than columns keep their rows, which is quicker than to factor them."""
    backend, sizes = rows.backend, np.array([len(part) for part in parts])
    compress: Callable[[Rows], Compressed] = compress_strictly
    if not square and sizes.max() <= 2 * rows.sizes[1]:
        compress = partial(in_chunks, partial(keep_rows, reduce=False))
    copies = len(parts) * sizes.max() / rows.sizes[0]
    if 8 * rows.values * copies > backend.batch_bytes:
        with rows.sharing():
            return stacked(*(compress(rows_of(rows, part)) for part in parts))
    index = np.array([np.resize(part, sizes.max()) for part in parts])
    even = sizes.min() == sizes.max()
    return compress(rows.gather(index, None if even else np.arange(sizes.max()) < sizes[:, None]))
