"""Problems that share X are solved as more targets of one, so that X is factored once."""

from typing import NamedTuple

from .._backends import Array, backend_of, tree_map, updated
from .._compress.compressed import Compressed
from .._matrix.batches import unshared, with_batch
from .._matrix.rows import Rows
from .._objective.penalty import Objective
from .._solvers.solution import Solution


class Sharing(NamedTuple):
    batch: tuple[int, ...]
    axes: tuple[int, ...]
    """Those along which the problems have the same X and weights."""
    targets: int

    def fold(self, values: Array) -> Array:
        """From a column for each target to one for each target of each sharing problem. Their
        axes stay, with a size of 1."""
        xp = backend_of(values).xp
        shape = (*self.batch, values.shape[-2], self.targets)
        values = xp.broadcast_to(values, shape)
        for axis in reversed(self.axes):
            values = xp.moveaxis(values, axis, -2)
            values = xp.expand_dims(xp.reshape(values, (*values.shape[:-2], -1)), axis=axis)
        return values

    def unfold(self, values: Array) -> Array:
        """Undo `fold`. A path may have come before the leading axes."""
        xp = backend_of(values).xp
        for axis in self.axes:
            place = axis - len(self.batch) - 2
            values = xp.squeeze(values, axis=place)
            values = xp.reshape(values, (*values.shape[:-1], self.batch[axis], -1))
            values = xp.moveaxis(values, -2, place)
        return values

    def fold_problem(self, rows: Rows, objective: Objective) -> tuple[Rows, Objective]:
        def strength(values: Array) -> Array:
            return values if tuple(values.shape) == (1, 1) else self.fold(values)

        l1, l2 = tree_map(strength, (objective.penalty.l1, objective.penalty.l2))
        rows = unshared(updated(rows, y=tree_map(self.fold, rows.y)))
        return rows, objective.with_penalty(l1=l1, l2=l2)

    def unfold_solution(self, solution: Solution) -> Solution:
        def unfolded[T](record: T, *names: str) -> T:
            return updated(record, **{n: tree_map(self.unfold, getattr(record, n)) for n in names})

        statistics = solution.statistics if isinstance(solution.statistics, Compressed) else None
        solution = updated(
            unfolded(solution, "coef", "intercept", "converged", "residual"),
            anchor=unfolded(solution.anchor, "spread", "y"),
            statistics=statistics and unfolded(statistics, "targets", "leftover", "y_mean"),
            hessian=None,
        )
        return tree_map(self._for_each_problem, solution)

    def _for_each_problem(self, values: Array) -> Array:
        return with_batch((*values.shape[: -2 - len(self.batch)], *self.batch), values)


def sharing_of(rows: Rows) -> Sharing | None:
    """Problems that drop missing values have rows of their own."""
    weights = rows.X if rows.weights is None else rows.weights
    axes = tuple(
        axis
        for axis, size in enumerate(rows.batch)
        if size > 1 == rows.X.shape[axis] == weights.shape[axis]
    )
    return Sharing(rows.batch, axes, rows.sizes[2]) if axes and not rows.drop_missing else None
