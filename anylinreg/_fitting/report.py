"""Turn a solver's `Solution` into the caller's `LinearModel`, with any error or warning."""

import math
from functools import partial

import numpy as np

from .._backends import Array, backend_of, kernel, read, surely, tree_map, updated
from .._compress.compressed import Compressed
from .._errors import NO_ROWS, ConvergenceWarning, RankWarning, counted, listed, warn
from .._inputs.layout import Layout, per_problem
from .._model.model import InferenceStatistics, LinearModel, new_model
from .._objective.penalty import Objective
from .._solvers.solution import Solution

_COLLINEAR = 100
"""From this condition number of the normal equations, it may be why an iteration fell short."""


@kernel
def shape_model(
    solution: Solution, objective: Objective, *, layout: Layout, single: bool
) -> tuple[LinearModel, Array]:
    """The model in the caller's shapes and dtype, and where there may be anything to report.

    Problems without a solution get NaN.
    """
    backend, solved = solution.backend, solution.valid & solution.attempted
    xp, dtype = backend.xp, backend.xp.float32 if single else backend.widest_float
    nan = backend.full((), math.nan, dtype)
    coef = xp.where(solved, backend.cast(solution.coef, dtype), nan)
    intercept = xp.where(solved, backend.cast(solution.intercept, dtype), nan)
    converged = finite = xp.all(xp.isfinite(coef), axis=(-2, -1), keepdims=True)
    if solution.converged is not None:
        converged = finite & xp.all(solution.converged, axis=-1, keepdims=True)

    rank, n_rows, anchor = solution.rank, solution.n_rows, solution.anchor
    if n_rows.shape != finite.shape:  # the fits of a path share these
        rank, n_rows, anchor = tree_map(partial(_for_each_model, intercept), (rank, n_rows, anchor))
    loss, l1, l2 = solution.tuned_loss or objective.loss, objective.penalty.l1, objective.penalty.l2
    weights, bounds, by_feature = objective.penalty.weights, objective.penalty.bounds, {}
    if weights is not None and weights.shape[-2] > 1:  # a row for each target
        weights = xp.broadcast_to(backend.cast(weights, dtype).mT, coef.shape)
        by_feature["penalty_weights"] = layout.coef(weights)
    elif weights is not None:
        by_feature["penalty_weights"] = _feature_setting(layout, intercept, weights)
    if bounds is not None:
        by_feature["bounds"] = tuple(_feature_setting(layout, intercept, b.mT) for b in bounds)
    model = new_model(
        layout.coef(coef),
        layout.per_target(intercept),
        layout,
        rank=None if rank is None else per_problem(rank),
        n_rows=per_problem(n_rows),
        converged=per_problem(converged),
        l1=0.0 if l1 is None else _setting(layout, intercept, l1, l1.shape[-1] > 1),
        l2=0.0 if l2 is None else _setting(layout, intercept, l2, l2.shape[-1] > 1),
        **by_feature,
        _loss=loss if loss._quadratic else tree_map(partial(_setting, layout, intercept), loss),
        _anchor=anchor,
        _statistics=_statistics(solution, objective.intercept, layout),
        _fit_intercept=objective.intercept,
    )
    amiss = ~finite if rank is None else ~finite | (rank < coef.shape[-2])
    return model, amiss


def _for_each_model(intercept: Array, values: Array) -> Array:
    return backend_of(values).xp.broadcast_to(values, (*intercept.shape[:-1], values.shape[-1]))


def _setting(layout: Layout, intercept: Array, values: Array, by_target: bool = True) -> Array:
    """A penalty or a parameter of the loss: for each problem, and perhaps for each target."""
    backend = backend_of(values)
    values = backend.xp.broadcast_to(backend.cast(values, intercept.dtype), intercept.shape)
    return layout.per_target(values) if by_target else per_problem(values)


def _feature_setting(layout: Layout, intercept: Array, row: Array) -> Array:
    return layout.per_feature(
        _for_each_model(intercept, backend_of(row).cast(row, intercept.dtype))
    )


def _statistics(solution: Solution, intercept: bool, layout: Layout) -> InferenceStatistics | None:
    """A model keeps the factor only where inference can use it."""
    compressed = solution.statistics
    if not isinstance(compressed, Compressed):
        return None
    m, p = compressed.factor.shape[-2:]
    return (
        InferenceStatistics(updated(compressed, layout=layout), solution.residual)
        if m + (not intercept) >= p
        else None
    )


def check_rank(
    solution: Solution,
    intercept: bool,
    layout: Layout,
    unit: str,
    absorbed: bool,
    aliased: tuple[int, ...],
) -> None:
    """Raise if there are no rows at all, and warn once if some coefficients are undetermined."""
    backend, p = solution.backend, solution.coef.shape[-2]
    n_rows = read(solution.n_rows)
    if n_rows is None or backend.is_traced(solution.valid):
        return
    if not n_rows.any():
        raise ValueError(NO_ROWS)
    rank = None if solution.involved is None else backend.to_host(solution.rank)
    failed = n_rows == 0 if rank is None else rank < p - len(aliased)
    if unit == "window":  # those with too few rows are NaN by design
        failed &= backend.to_host(solution.attempted)
    if not failed.any():
        return

    subject, first = "X", tuple(np.argwhere(failed)[0][:-2].tolist())
    if first:
        which = f"{unit} {', '.join(map(str, first))}"
        subject = f"In {failed.sum()} of {counted(failed.size, unit)} (the first is {which}), X"
    count = n_rows[first].item()
    if rank is None or count == 0:
        warn(f"{subject} has no rows left, so its coefficients are NaN.", RankWarning)
        return
    names, idle = layout.feature_names or range(p), "constant" if intercept else "zero"
    idle = "explained by the absorbed effects" if absorbed else idle
    involved = [
        names[j]
        for j in np.flatnonzero(backend.to_host(solution.involved)[first])
        if j not in aliased
    ]
    if count - intercept < p:
        cause = f"{counted(count, 'row')} cannot determine columns {listed(involved)}"
    elif len(involved) == 1:
        cause = f"column {listed(involved)} is {idle}"
    else:
        cause = f"columns {listed(involved)} are collinear or {idle}"
    warn(
        f"{subject} has rank {rank[first].item()} of {p}: {cause}. Other coefficients would fit "
        "equally well. Remove the redundant columns, or pass l2.",
        RankWarning,
    )


def warn_if_too_few_rows(solution: Solution, objective: Objective) -> None:
    """The iterative solver finds no rank, but fewer rows than columns cannot have a full one."""
    penalty, p = objective.penalty, solution.coef.shape[-2]
    n = solution.backend.to_host(solution.n_rows).item()
    if n - objective.intercept < p and not (penalty.bounds or penalty.holds_every_target()):
        warn(
            f"{counted(n, 'row')} cannot determine {p:,} columns. Other coefficients would fit "
            "equally well. Pass l2.",
            RankWarning,
        )


def warn_if_unconverged(solution: Solution) -> None:
    if solution.converged is not None and surely(~solution.converged & solution.attempted):
        message = "The solver ran out of iterations, so the fit may not be at the minimum"
        remedy = ""
        if (condition := solution.condition or 0) > _COLLINEAR:
            message = (
                "The iterative solver fell short of its accuracy: the columns are nearly collinear "
                f"(condition number at least {condition**0.5:.2g} once standardised)"
            )
            remedy = " Remove the redundant columns, or use a heavier l2."
        warn(f"{message}; see model.converged.{remedy}", ConvergenceWarning)
