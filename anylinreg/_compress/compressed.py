"""A data set reduced to a size that does not depend on its rows, and how two of them merge."""

import math
from collections.abc import Sequence
from dataclasses import field
from types import ModuleType
from typing import Any

import numpy as np

from .._backends import (
    STATIC,
    Array,
    backend_for,
    epsilon,
    kernel,
    read,
    tree_map,
    updated,
)
from .._inputs.arrays import require_together
from .._inputs.layout import per_problem
from .._matrix.elementary import either
from .._matrix.factoring import triangular
from .._matrix.precision import Pair, add_pairs, moved_pair, two_sum
from .totals import Totals


class Compressed(Totals, frozen=True):
    """Sufficient statistics for least squares, whose size does not grow with the number of rows.

    `compress` and `compress_stream` make one. You can pass it to `fit`, `fit_path` and `score` in
    place of both X and y. `a + b` stands for the rows of both, and `compressed[i]` picks problems
    along the leading axis.

    Attributes
    ----------
    factor : array of shape (..., m, p)
        `factor.T @ factor` is the covariance of X. It is upper triangular if m == p.
    targets : array of shape (..., m, k)
        `factor.T @ targets` is the covariance of X with y.
    leftover : array of shape (..., 1, k)
        The root mean square of the part of y that X cannot explain.
    n_rows : array of shape (...)
        The number of rows of positive weight.

    Notes
    -----
    It is itself a small regression problem. For any `coef`, with the best intercept, the weighted
    mean squared error on the rows is `|targets - factor @ coef|² + leftover²`.

    Examples
    --------
    >>> both = alr.compress([0, 1], [1, 3]) + alr.compress([2, 3], [5, 7])
    >>> print(both, alr.fit(both).coef.round(6))
    Compressed(n_rows=4, features=1, targets=1) 2.0
    """

    factor: Array
    targets: Array
    leftover: Array
    error: Array
    """(..., 1, 1): an estimate of the relative error of the covariance, in any direction."""
    _lacks_folds: bool = field(default=False, metadata=STATIC, kw_only=True)
    """Whether it is of a stream without folds, whose leading axes are all problems."""

    @property
    def n_rows(self) -> Array:
        """The number of rows of positive weight, for each problem."""
        backend = self.backend
        if backend.widest_float == backend.xp.float32:
            high = read(self.count[0])
            if high is not None and high.max(initial=0) >= 2**31:  # too many for int32
                low = backend.to_host(self.count[1])
                return per_problem(high.astype(np.int64) + low.astype(np.int64))
        high, low = (backend.cast(part, backend.index) for part in self.count)
        return per_problem(high + low)

    def __repr__(self) -> str:
        p, k = self.factor.shape[-1], self.targets.shape[-1]
        size = f"batch={self.batch}" if self.batch else f"n_rows={self.n_rows}"
        return f"Compressed({size}, features={p}, targets={k})"

    def __getitem__(self, index: Any) -> "Compressed":
        """The problems at `index` along the leading axis."""
        return select(self, self.batch, index)

    def __add__(self, other: "Compressed") -> "Compressed":
        if not isinstance(other, Compressed):
            return NotImplemented
        if self.layout != other.layout:  # the columns of no rows may have any dtypes and levels
            for empty, rest in ((other, self), (self, other)):
                if is_empty(empty):
                    return rest
        require_alike(self, other)
        return self.backend.call(merge, self, other)

    def __radd__(self, other: object) -> "Compressed":
        return self if isinstance(other, int) and other == 0 else NotImplemented  # for sum()

    def sum(self) -> "Compressed":
        """Merge the problems along the leading axis into one.

        Returns
        -------
        Compressed
            The statistics of all their rows together.

        Raises
        ------
        ValueError
            If there is no leading axis.

        Examples
        --------
        >>> X, y, _ = alr.data.simulate(100, 2)
        >>> alr.compress(X.reshape(4, 25, 2), y.reshape(4, 25)).sum()
        Compressed(n_rows=100, features=2, targets=1)
        """
        if not self.batch:
            raise ValueError("sum() merges along a leading axis, and this Compressed has none.")
        return self.backend.call(_merge_leading, self)

    def to(self, xp: ModuleType, device: object = None) -> "Compressed":
        """Move the statistics to another library or device.

        Parameters
        ----------
        xp : module
            `numpy`, `torch`, `jax.numpy`, or another library of the array API standard.
        device : optional
            A device of that library. By default, its default one.

        Returns
        -------
        Compressed

        Examples
        --------
        >>> import torch
        >>> alr.fit(alr.compress([0, 1, 2], [1, 3, 5]).to(torch)).coef.round()
        tensor(2., dtype=torch.float64)
        """
        source, target = self.backend, backend_for(xp, device)

        def move(array: Array) -> Array:
            return target.cast(target.receive(array, source), target.widest_float)

        pairs = {n: moved_pair(getattr(self, n), target) for n in ("x_mean", "y_mean", "count")}
        moved = updated(tree_map(move, self), **pairs)
        if epsilon(target.widest_float) <= epsilon(self.factor.dtype):
            return moved
        eps = target.full(moved.eps.shape, epsilon(target.widest_float), target.widest_float)
        return updated(moved, eps=eps, error=moved.error + eps, single=True)


def select(tree: Any, batch: tuple[int, ...], index: Any, skip: int = 0) -> Any:
    """Index every array of a record along the axes `batch`, which follow `skip` others."""
    if not batch:
        raise IndexError("There is no leading axis to index: this holds a single problem.")
    indices = index if isinstance(index, tuple) else (index,)
    if len(indices) > len(batch):
        raise IndexError(f"Got {len(indices)} indices for leading axes of shape {batch}.")
    for i, size in zip(indices, batch, strict=False):
        if isinstance(i, int | np.integer) and not -size <= i < size:  # JAX would clamp it
            raise IndexError(f"Index {i} is out of range for a leading axis of length {size}.")
    indices = tuple(int(i) if isinstance(i, np.integer) else i for i in indices)
    return tree_map(lambda array: array[(*[slice(None)] * skip, *indices, ...)], tree)


def is_empty(compressed: Compressed) -> bool:
    weight = read(compressed.weight)
    return weight is not None and not weight.any()


def emptied(like: Compressed) -> Compressed:
    """That of no rows, with the same columns."""
    zeros = tree_map(like.backend.xp.zeros_like, like)
    return updated(zeros, rounding=like.rounding, eps=like.eps, error=like.eps)


def require_alike(a: Compressed, b: Compressed) -> None:
    require_together(a=a.factor, b=b.factor)
    if a.layout != b.layout and not a.layout.same_but_for_spelling(b.layout):
        raise ValueError(
            f"Cannot merge: {a.layout.difference(b.layout)}. Use the same columns each time, and "
            "declare the levels of categories: with pd.CategoricalDtype(levels), in Polars with "
            "pl.Enum(levels), and in Dask with categorize()."
        )
    shapes = [(*c.batch, c.factor.shape[-1], c.targets.shape[-1]) for c in (a, b)]
    if shapes[0] != shapes[1]:
        raise ValueError(
            f"Cannot merge data of different shapes: (..., features, targets) is {shapes[0]} "
            f"and {shapes[1]}. Compress the same columns each time."
        )


def merge(*parts: Compressed) -> Compressed:
    """Merge in a tree, where rounding grows with the depth and not with the number of parts."""
    while len(parts) > 1:
        size = merge_width(parts[0])
        groups = (parts[start : start + size] for start in range(0, len(parts), size))
        parts = tuple(_factor_stack(*group) if len(group) > 1 else group[0] for group in groups)
    return parts[0]


def merge_width(part: Compressed) -> int:
    """How many parts to merge at once: several if they are small, to share the factoring."""
    return 8 if math.prod(part.factor.shape) + math.prod(part.targets.shape) <= 1 << 18 else 2


@kernel
def _factor_stack(*parts: Compressed) -> Compressed:
    def stacked(parts: Sequence[Compressed]) -> Compressed:
        half = len(parts) // 2
        return _stack(stacked(parts[:half]), stacked(parts[half:])) if half else parts[0]

    tall = stacked(parts)
    factor, targets, leftover = triangular(tall.factor, tall.targets, tall.leftover)
    return updated(tall, factor=factor, targets=targets, leftover=leftover)


def _stack(a: Compressed, b: Compressed) -> Compressed:
    """The rows of both factors, and one more for the gap between the means."""
    backend = a.backend
    xp = backend.xp
    weight = a.weight + b.weight
    share_a, share_b = (part.weight / backend.safe_divisor(weight) for part in (a, b))
    root_a, root_b = xp.sqrt(share_a), xp.sqrt(share_b)

    def pool(rows_a: Array, rows_b: Array, mean_a: Pair, mean_b: Pair) -> tuple[Array, Pair]:
        gap = (mean_b[0] - mean_a[0]) + (mean_b[1] - mean_a[1])
        # Step from the heavier side, so that a light or empty one cannot blur the mean.
        from_a = share_a >= share_b
        high, low = either(from_a, mean_a, mean_b)
        step = gap * xp.where(from_a, share_b, -share_a)
        stack = xp.concat([root_a * rows_a, root_b * rows_b, root_a * root_b * gap], axis=-2)
        return stack, two_sum(high, low + step)

    X, x_mean = pool(a.factor, b.factor, a.x_mean, b.x_mean)
    y, y_mean = pool(a.targets, b.targets, a.y_mean, b.y_mean)
    leftover = xp.hypot(root_a * a.leftover, root_b * b.leftover)
    return Compressed(
        factor=X,
        targets=y,
        leftover=leftover,
        x_mean=x_mean,
        y_mean=y_mean,
        count=two_sum(*add_pairs(a.count, b.count)),
        weight=weight,
        log_weight=a.log_weight + b.log_weight,
        rounding=xp.maximum(a.rounding, b.rounding),
        eps=xp.maximum(a.eps, b.eps),
        error=xp.maximum(a.error, b.error),
        single=a.single and b.single,
        missing="drop" if "drop" in (a.missing, b.missing) else "raise",
        layout=a.layout,
    )


@kernel
def _merge_leading(stack: Compressed) -> Compressed:
    odd = []
    while (size := stack.batch[0]) > 1:
        if size % 2:
            odd.append(stack[size - 1])
        half = size // 2
        stack = merge(stack[:half], stack[half : 2 * half])
    return merge(stack[0], *odd)
