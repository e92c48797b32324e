"""Turn a solver's `Solution` into the caller's `LinearModel`, with any error or warning."""

import numpy as np

from .._backends import Array, DType, kernel, tree_map, updated
from .._errors import NO_ROWS, ConvergenceWarning, RankWarning, counted, listed, warn
from .._inputs.layout import Layout, per_problem
from .._model.model import LinearModel, new_model
from .._model.penalty import Options
from .._solvers.solution import Solution


@kernel
def shape_model(
    solution: Solution, options: Options, *, layout: Layout, dtype: DType
) -> tuple[LinearModel, Array, Array]:
    """The model in the caller's shapes and dtype, where its coefficients overflowed, and where
    there may be anything at all to report.

    Problems without a solution get NaN.
    """
    backend = solution.backend
    xp, shape = backend.xp, solution.intercept.shape
    solved = solution.valid & solution.attempted()
    coef = backend.cast(xp.where(solved, solution.coef, xp.nan), dtype)
    intercept = backend.cast(xp.where(solved, solution.intercept, xp.nan), dtype)
    converged = finite = xp.all(xp.isfinite(coef), axis=(-2, -1), keepdims=True)
    if solution.converged is not None:
        converged = finite & xp.all(solution.converged, axis=-1, keepdims=True)

    def per_model(values: Array) -> Array:
        return per_problem(for_each_model(values))

    def for_each_model(values: Array) -> Array:
        same = values.shape[:-2] == shape[:-2]
        return values if same else xp.broadcast_to(values, (*shape[:-1], values.shape[-1]))

    def per_target(values: Array) -> Array:
        return layout.per_target(xp.broadcast_to(backend.cast(values, dtype), shape))

    def penalty(values: Array | None) -> Array | float:
        if values is None:
            return 0.0
        values = backend.cast(values, dtype)
        return per_model(values) if values.shape[-1] == 1 else per_target(values)

    # A model keeps the factor only where inference can use it.
    evidence = solution.evidence if options.l1 is None and options.l2 is None else None
    if evidence is not None:
        m, p = evidence.compressed.factor.shape[-2:]
        named = updated(evidence, compressed=updated(evidence.compressed, layout=layout))
        evidence = named if m + (not options.intercept) >= p else None
    model = new_model(
        layout.coef(coef),
        layout.per_target(intercept),
        layout,
        rank=None if solution.rank is None else per_model(solution.rank),
        n_rows=per_model(solution.n_rows),
        converged=per_model(converged),
        loss=tree_map(per_target, solution.loss),
        l1=penalty(options.l1),
        l2=penalty(options.l2),
        _anchor=tree_map(for_each_model, solution.anchor),
        _evidence=evidence,
        _fit_intercept=options.intercept,
    )
    amiss = ~finite if solution.rank is None else ~finite | (solution.rank < coef.shape[-2])
    return model, solved & ~finite, amiss


def check_rank(solution: Solution, options: Options, layout: Layout, unit: str) -> None:
    """Raise if there are no rows at all, and warn once if some coefficients are undetermined."""
    backend, p = solution.backend, solution.coef.shape[-2]
    n_rows = backend.read(solution.n_rows)
    if n_rows is None or backend.is_traced(solution.valid):
        return
    if not n_rows.any():
        raise ValueError(NO_ROWS)
    rank = None
    if solution.involved is not None and not options.penalises_all(backend):
        rank = backend.to_host(solution.rank)
    failed = n_rows == 0 if rank is None else rank < p
    if solution.skipped is not None:
        failed &= ~backend.to_host(solution.skipped)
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
    names, idle = layout.feature_names or range(p), "constant" if options.intercept else "zero"
    involved = [names[j] for j in np.flatnonzero(backend.to_host(solution.involved)[first])]
    if count - options.intercept < p:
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


def unconverged(solution: Solution) -> bool:
    if solution.converged is None:
        return False
    return solution.backend.surely(~solution.converged & solution.attempted())


def warn_if_unconverged(solution: Solution) -> None:
    if unconverged(solution):
        warn(
            "The solver ran out of iterations, so the coefficients are not at the minimum; see "
            "model.converged. A heavier l1, or some l2, makes the problem easier.",
            ConvergenceWarning,
        )
