"""Robust errors for every group of `fit_groups`, from batches of groups of like size."""

from typing import Any

import numpy as np

from .._backends import Array
from .._errors import counted
from .._inputs.labels import Labels
from .._inputs.padding import Padded, padded_groups
from .._inputs.problem import Problem
from .errors import Errors
from .nan_causes import warn_of_leverage
from .same_rows import fitted_rows
from .sandwich import heteroskedastic
from .whitening import Whitening


def errors_by_group(
    errors: Errors, problem: Problem, whitening: Whitening, coef: Array, groups: Labels, index: Any
) -> Errors:
    """Check the rows of each group, and for HC0 to HC3 fill its sandwich."""
    rows, backend, (_, p, k) = problem.rows, problem.rows.backend, problem.rows.sizes
    order, sizes = groups.members()
    if coef.shape[:-2] != sizes.shape:
        raise ValueError(
            f"groups has {counted(len(sizes), 'label')}, but the model has leading axes "
            f"{tuple(coef.shape[:-2])}. Pass the model and the groups of one call of fit_groups."
        )
    q = whitening.root.shape[-1]
    meat, known, pinned = np.zeros((len(sizes), k, q, q)), errors.known.copy(), []

    def fill(batch: Padded) -> None:
        part = whitening.of_problems(batch.groups)
        own = backend.xp.take(coef, backend.from_host(batch.groups), axis=0)
        found = fitted_rows(rows.gather(batch.rows, batch.present), part, own, problem)
        if errors.kind != "classical":
            scores = found.with_scores(found.residual)
            meat[batch.groups], unknown, flags = heteroskedastic(scores, part, errors.kind)
            known[batch.groups] &= ~unknown
            pinned.append(batch.rows[flags])

    most = backend.batch_bytes // (8 * (p + k))
    for batch in padded_groups(order, sizes, 1, most, max(backend.size_growth, 2)):
        fill(batch)
    if errors.kind == "classical":
        return errors
    warn_of_leverage(errors.kind, np.concatenate(pinned), index)
    return errors._replace(meat=meat, known=known)
