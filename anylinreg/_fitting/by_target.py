"""Solve for `penalty_weights` that differ by target: one fit for each set of them."""

from collections.abc import Callable
from functools import partial

import numpy as np

from .._backends import Array, backend_of, leaves, tree_map, updated
from .._compress.compressed import Compressed
from .._compress.factor import compress_strictly
from .._matrix.elementary import joined
from .._objective.penalty import Objective
from .._solvers.choose import Data, solve_squared
from .._solvers.iterative.centred import is_too_wide
from .._solvers.solution import Solution, with_targets

type Solver = Callable[[Data, Objective], Solution]


def solve_by_target(
    solve: Solver, data: Data, objective: Objective, *, is_path: bool = False
) -> Solution:
    """`solve` is of the data and an objective with one set of weights."""
    backend, penalty = data.backend, objective.penalty
    if not penalty.by_target:
        return solve(data, objective)
    weights: Array = penalty.weights
    if penalty.l1 is None and penalty.l2 is None and not is_path:
        return solve(data, objective.with_penalty(weights=None))
    k, eager = weights.shape[0], not any(map(backend.is_watched, leaves((data, objective))))
    codes = (
        np.unique(backend.to_host(weights), axis=0, return_inverse=True)[1] if eager else range(k)
    )
    groups = [np.flatnonzero(np.equal(codes, code)) for code in np.unique(codes)]
    compressed = None
    if eager and objective.loss._quadratic and not (is_path or isinstance(data, Compressed)):
        compressed = None if is_too_wide(data) else backend.call(compress_strictly, data)

    found = []
    for group in groups:
        take = partial(_take, group, k)
        l1, l2, loss = tree_map(take, (penalty.l1, penalty.l2, objective.loss))
        own = objective.with_penalty(l1=l1, l2=l2, weights=weights[int(group[0]), None, :])
        own, part = updated(own, loss=loss), _of_targets(data, take)
        if compressed is None:
            found.append(solve(part, own))
        else:  # the rows were read once, and serve only to refine
            found.append(backend.call(solve_squared, _of_targets(compressed, take), own, part))
    in_order = partial(_take, np.argsort(np.concatenate(groups)), k)
    solution = with_targets(found, lambda each: tree_map(in_order, joined(each, -1)))
    ranked = next((each for each in found if each.rank is not None), solution)
    return updated(solution, rank=ranked.rank, involved=ranked.involved)


def _of_targets(data: Data, take: Callable[[Array], Array]) -> Data:
    if isinstance(data, Compressed):
        names = "targets", "leftover", "y_mean"
        return updated(data, **{name: tree_map(take, getattr(data, name)) for name in names})
    rows = data
    if rows.drop_missing:  # a row that any target lacks is dropped for all of them
        rows = rows.keeping(~rows.y.missing())
    return updated(rows, y=tree_map(take, rows.y))


def _take(index: np.ndarray, k: int, values: Array) -> Array:
    """Those targets, unless the values are the same for all k."""
    if getattr(values, "shape", ())[-1:] != (k,):
        return values
    backend = backend_of(values)
    return backend.xp.take(values, backend.from_host(index), axis=-1)
