"""Turn a solver's `Solution` into the caller's `LinearModel`, with any error or warning."""

import numpy as np

from .._backends import Array, DType, kernel, tree_map, updated
from .._core.errors import NO_ROWS, ConvergenceWarning, RankWarning, counted, listed, warn
from .._core.layout import Layout, per_problem
from .._core.model import LinearModel, new_model
from .._core.options import Options
from .._solvers.solution import Solution


@kernel
def shape_model(
    solution: Solution, options: Options, *, layout: Layout, dtype: DType
) -> LinearModel:
    """The model, in the caller's shapes and dtype. Problems without a solution get NaN."""
    backend = solution.backend
    xp = backend.xp
    solved = solution.valid & (solution.n_rows > 0)
    coef, intercept = (
        backend.cast(xp.where(solved, part, xp.nan), dtype)
        for part in (solution.coef, solution.intercept)
    )
    batch = intercept.shape[:-2]

    def per_model(values: Array) -> Array:
        return per_problem(
            values if values.shape[:-2] == batch else xp.broadcast_to(values, (*batch, 1, 1))
        )

    def per_target(values: Array) -> Array:
        return layout.per_target(xp.broadcast_to(backend.cast(values, dtype), intercept.shape))

    def penalty(values: Array | None) -> Array | float:
        if values is None:
            return 0.0
        return (
            per_model(backend.cast(values, dtype)) if values.shape[-1] == 1 else per_target(values)
        )

    # A model keeps the factor only where inference can use it.
    evidence = solution.evidence if options.l1 is None and options.l2 is None else None
    if evidence is not None:
        m, p = evidence.compressed.factor.shape[-2:]
        named = updated(evidence, compressed=updated(evidence.compressed, layout=layout))
        evidence = named if m + (not options.intercept) >= p else None
    return new_model(
        layout.coef(coef),
        layout.per_target(intercept),
        layout,
        rank=None if solution.rank is None else per_model(solution.rank),
        n_rows=per_model(solution.n_rows),
        converged=per_model(
            solved
            if solution.converged is None
            else solved & xp.all(solution.converged, axis=-1, keepdims=True)
        ),
        loss=tree_map(per_target, solution.loss),
        l1=penalty(options.l1),
        l2=penalty(options.l2),
        _evidence=evidence,
        _fit_intercept=options.intercept,
        _scale_penalty=options.scale_penalty,
    )


def check_rank(solution: Solution, options: Options, layout: Layout, unit: str = "problem") -> None:
    """Raise if there are no rows at all, and warn once if some coefficients are undetermined."""
    backend = solution.backend
    n_rows = backend.read(solution.n_rows)
    if n_rows is None or backend.read(solution.valid) is None:
        return
    if not n_rows.any():
        raise ValueError(NO_ROWS)
    p = solution.coef.shape[-2]
    penalties = [
        backend.read(penalty) for penalty in (options.l1, options.l2) if penalty is not None
    ]
    penalised = bool(penalties) and (
        any(v is None for v in penalties) or np.all(sum(penalties) > 0)
    )
    rank = None if solution.involved is None or penalised else backend.to_host(solution.rank)
    failed = n_rows == 0 if rank is None else rank < p
    if unit == "window":  # those with too few rows are NaN by design
        failed &= backend.to_host(solution.valid)
    if not failed.any():
        return
    where, first = "X", tuple(np.argwhere(failed)[0][:-2].tolist())
    if first:
        where = f"In {failed.sum()} of {counted(failed.size, unit)} (the first is {unit} {', '.join(map(str, first))}), X"
    if rank is None or n_rows[first] == 0:
        warn(
            f"{where} has no rows left, so its coefficients are NaN. See model.n_rows.", RankWarning
        )
        return
    names = layout.feature_names or range(p)
    involved = [names[j] for j in np.flatnonzero(backend.to_host(solution.involved)[first])]
    count = n_rows[first].item()
    if count - options.intercept < p:
        cause = f"{counted(count, 'row')} cannot determine columns {listed(involved)}"
    elif len(involved) == 1:
        cause = f"column {listed(involved)} is {'constant' if options.intercept else 'zero'}"
    else:
        cause = f"columns {listed(involved)} are collinear or {'constant' if options.intercept else 'zero'}"
    warn(
        f"{where} has rank {rank[first].item()} of {p}: {cause}. Other coefficients would fit "
        "equally well. Remove the redundant columns, or pass l2.",
        RankWarning,
    )


def warn_if_unconverged(solution: Solution) -> None:
    if solution.converged is not None and solution.backend.surely(
        ~solution.converged & (solution.n_rows > 0)
    ):
        warn(
            "The solver ran out of iterations; see model.converged. Nearly collinear columns are "
            "the usual cause: remove one, raise the penalty, or add l2.",
            ConvergenceWarning,
        )
