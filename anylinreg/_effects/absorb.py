"""A fit with `absorb`: of the residuals on the categories, with their effects put back after."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .._backends import is_dask, leaves, no_gradient, tree_map, updated
from .._fitting.request import Options, Request, read_request
from .._inputs.absorb import Given, in_frame, split_absorbed
from .._inputs.formulas.parsing import Factor, parse
from .._inputs.formulas.variables import read_variables
from .._inputs.frames import column_names_of, named_column, parts_of_effect, wrapped
from .._inputs.labels import require_clean_text
from .._inputs.options import require_flag
from .._inputs.problem import Problem, names_in
from .._matrix.batches import with_batch
from .._model.anchor import Anchor
from .._model.effects import Absorbed, Category
from .._model.model import LinearModel
from .within import Within, demeaned


class Removed(NamedTuple):
    """What was taken out of a problem."""

    given: list[Given]
    within: Within
    intercept: bool


def has_effects(X: Any, y: Any, absorb: Any) -> bool:
    return absorb is not None or (isinstance(X, str) and not is_dask(y) and bool(after_bar(X, y)))


def remove_effects(
    X: Any,
    y: Any,
    absorb: Any,
    options: Options,
    read: Callable[..., Request] = read_request,
    reserved: Sequence[Hashable] = (),
) -> tuple[Request, Removed]:
    """The problem in the residuals of X and y on the categories. By the Frisch-Waugh-Lovell
    theorem, it has the coefficients of the fit with dummies. `read` is for the rest of the call."""
    if isinstance(X, str):
        given = [in_frame(y, effect) for effect in after_bar(X, y)]
        given += [] if absorb is None else split_absorbed(y, absorb, drop=False)[1]
    else:
        X, given = split_absorbed(X, absorb)
    intercept = require_flag(options.fit_intercept, "fit_intercept")
    options = options._replace(fit_intercept=True)  # the effects hold the constant either way
    reserved = [*reserved, *names_in(y, absorb)]
    request = read(X, y, options, iterative=True, absorbs=True, reserved=reserved)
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
    for each, labels in zip(given, found.labels, strict=True):
        require_clean_text(each.labels, labels, f"absorb {each.name!r}", found.rows)
    objective = request.objective.with_penalty(spread=found.spread)
    request = request._replace(data=found.rows, objective=objective, absorbed=True)
    return request, Removed(given, found, intercept)


def with_effects(model: LinearModel, removed: Removed) -> LinearModel:
    """The model of the whole problem, from that of the residuals."""
    given, found, intercept = removed
    backend = found.rows.backend
    model = backend.call(partial(_with_effects, intercept=intercept), model, found)
    present = [totals > 0 for totals in found.levels.totals]
    nulls = found.levels.null_direction() or (None,) * len(given)
    categories = tuple(
        Category(name, values[kept], in_frame, values[~kept], null if null is None else null[kept])
        for (name, _, in_frame), (values, _), kept, null in zip(
            given, found.labels, present, nulls, strict=True
        )
    )
    effects = tuple(
        values if kept.all() else backend.take_rows(values, backend.from_host(np.flatnonzero(kept)))
        for values, kept in zip(model._effects, present, strict=True)
    )
    statistics = model._statistics
    if statistics is not None:
        counts = Absorbed(found.levels.parameters(), int(found.singletons.sum()))
        statistics = updated(statistics, absorbed=counts, y_spread=found.y_spread)
    return updated(model, _categories=categories, _effects=effects, _statistics=statistics)


def after_bar(formula: str, frame: Any) -> tuple[str, ...]:
    """The columns that a formula absorbs, as it writes them."""
    columns = column_names_of(frame)
    names = parse(formula, columns, rows=len(wrapped(frame))).absorbed if columns else ()
    unknown = [
        Factor(str(part), str(part).startswith("C("))
        for name in names
        for part in parts_of_effect(name, columns)
        if named_column(part, columns) is None
    ]
    read_variables(frame, unknown)  # raises for the first of them
    return names


def _with_effects(model: LinearModel, found: Within, intercept: bool) -> LinearModel:
    backend, layout, (p, k) = found.rows.backend, model._layout, model._line[0].shape[-2:]
    coef, (high, low) = backend.cast(model._line[0], backend.widest_float), found.means
    x, y = (high[:, :p], low[:, :p]), (high[:, -k:], low[:, -k:])  # instruments may stand between
    effects = [table[:, -k:] - table[:, :p] @ coef for table in found.tables]
    level = (y[0] - x[0] @ coef) + (y[1] - x[1] @ coef)
    if not intercept:
        effects[found.levels.major], level = effects[found.levels.major] + level, 0 * level
        y = x[0] @ coef, x[1] @ coef
    anchor = tree_map(partial(with_batch, model._batch), Anchor(found.y_spread, x, y))
    history = model.history
    if history is not None and history.coef is not None:
        levels = high[:, -k:] - x[0] @ backend.cast(
            layout.canonical_coef(history.coef), backend.widest_float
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
