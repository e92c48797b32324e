"""A fit with `absorb`: of the residuals on the categories, with their effects put back after."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from .._backends import leaves, no_gradient, tree_map, updated
from .._inputs.absorb import Given, split_absorbed
from .._inputs.formulas.factors import read_variables
from .._inputs.formulas.parsing import Factor, parse
from .._inputs.frames import column_names_of, column_of
from .._inputs.options import require_flag
from .._inputs.problem import Problem, names_in
from .._matrix.batches import with_batch
from .._model.anchor import Anchor
from .._model.effects import Absorbed, Category
from .._model.model import LinearModel
from .request import Request
from .within import Within, demeaned


def fit_absorbed(
    read: Callable[..., Request],
    solve: Callable[[Request], LinearModel],
    X: Any,
    y: Any,
    absorb: Any,
    fit_intercept: Any,
) -> LinearModel:
    """`read` checks the rest of the call, with an intercept, and `solve` fits it."""
    if isinstance(X, str):
        given = [Given(name, column_of(y, name), True) for name in after_bar(X, y)]
        given += [] if absorb is None else split_absorbed(y, absorb, drop=False)[1]
    else:
        X, given = split_absorbed(X, absorb)
    request = read(X, reserved=names_in(y, absorb))  # the effects hold the constant either way
    rows, backend = request.require_single("absorb"), request.backend
    request.require_values("absorb")
    if not request.objective.loss._quadratic:
        raise ValueError(
            f"absorb needs squared loss, not {request.objective.loss._name}. Keep the category as "
            "a categorical column of X instead."
        )
    if any(map(backend.is_watched, leaves((rows, request.objective)))):
        raise no_gradient("a fit with absorb")

    found = backend.call(demeaned, Problem(rows, request.layout), given)
    objective = request.objective.with_penalty(spread=found.spread)
    model = solve(request._replace(data=found.rows, objective=objective, absorbed=True))
    model = backend.call(
        partial(_with_effects, intercept=require_flag(fit_intercept, "fit_intercept")), model, found
    )
    present = [totals > 0 for totals in found.levels.totals]
    categories = tuple(
        Category(each.name, labels.values[kept], each.in_frame)
        for each, labels, kept in zip(given, found.labels, present, strict=True)
    )
    effects = tuple(
        values if kept.all() else backend.take_rows(values, backend.from_host(np.flatnonzero(kept)))
        for values, kept in zip(model._effects, present, strict=True)
    )
    evidence = model._evidence
    if evidence is not None:
        counts = Absorbed(found.levels.parameters(), int(found.singletons.sum()))
        evidence = updated(evidence, absorbed=counts, y_spread=found.y_spread)
    return updated(model, _categories=categories, _effects=effects, _evidence=evidence)


def after_bar(formula: str, frame: Any) -> tuple[str, ...]:
    """The columns that a formula absorbs."""
    columns = column_names_of(frame)
    names = parse(formula, columns).absorbed if columns else ()
    unknown = [Factor(name, False) for name in names if name not in columns]
    read_variables(frame, unknown)  # raises for the first of them
    return names


def _with_effects(model: LinearModel, found: Within, intercept: bool) -> LinearModel:
    backend, layout, p = found.rows.backend, model._layout, found.rows.sizes[1]
    coef, (high, low) = backend.cast(model._line[0], backend.wide), found.means
    x, y = (high[:, :p], low[:, :p]), (high[:, p:], low[:, p:])
    effects = [table[:, p:] - table[:, :p] @ coef for table in found.tables]
    level = (y[0] - x[0] @ coef) + (y[1] - x[1] @ coef)
    if not intercept:
        effects[found.levels.major], level = effects[found.levels.major] + level, 0 * level
        y = x[0] @ coef, x[1] @ coef
    anchor = tree_map(partial(with_batch, model._batch), Anchor(found.y_spread, x, y))
    history = model.history
    if history is not None and history.coef is not None:
        levels = high[:, p:] - x[0] @ backend.cast(
            layout.canonical_coef(history.coef), backend.wide
        )
        history = updated(
            history, intercept=layout.per_target(backend.cast(levels * intercept, model.coef.dtype))
        )
    level = layout.per_target(backend.cast(level, model.coef.dtype))
    return updated(
        model,
        intercept=level,
        history=history,
        _anchor=anchor,
        _effects=tuple(effects),
        _fit_intercept=intercept,
    )
