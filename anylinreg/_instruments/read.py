"""Read a call with instruments, as one problem whose columns are `[X, Z]`."""

import dataclasses
from collections.abc import Hashable
from typing import Any

import numpy as np

from .._backends import maybe, updated
from .._errors import counted, listed, require_memory
from .._fitting.request import Options, Request, read_request
from .._inputs.arrays import require_together
from .._inputs.formulas.learnt import Learnt
from .._inputs.formulas.parsing import parse
from .._inputs.frames import column_names_of, wrapped
from .._inputs.layout import Feature, Layout
from .._inputs.nonfinite import raise_bad_values
from .._inputs.problem import Problem, names_in, read_problem
from .._matrix.elementary import joined
from .._matrix.matrix import Dense, Matrix
from .._model.instruments import Roles
from .._model.model import LinearModel

_NAME = "A fit with instruments"


def has_instruments(X: Any, y: Any, endogenous: Any, instruments: Any) -> bool:
    if isinstance(X, str) and not (endogenous is None and instruments is None):
        raise ValueError('A formula names its own instruments, as in "y ~ x | educ ~ near".')
    if (endogenous is None) != (instruments is None):
        raise ValueError("endogenous and instruments go together: pass both or neither.")
    if isinstance(X, str) and X.count("~") > 1 and (columns := column_names_of(y)):
        return bool(parse(X, columns, rows=len(wrapped(y))).instruments)
    return instruments is not None


def read_instrumented(
    endogenous: Any, instruments: Any, X: Any, y: Any, options: Options, **how: Any
) -> Request:
    """As `read_request`, with the `roles` of the columns."""
    names = [] if isinstance(X, str) else _named(X, instruments)
    if names:  # they go last
        X = wrapped(X)[:, [*(c for c in column_names_of(X) if c not in names), *names]].to_native()
    request = read_request(X, y, options, instrumented=True, **how)
    rows, layout = request.require_single(_NAME), request.layout
    request.require_values(_NAME)
    _require_least_squares(request)
    starts, p = layout.starts(), rows.sizes[1]
    if layout.formula is not None:
        start, p = (starts[j] for j in Learnt.from_json(layout.formula.learnt).endogenous)
        columns = list(range(start, p))
    else:
        p = starts[-1 - len(names)] if names else p
        columns = _positions(endogenous, layout, rows.sizes[1], p)
    if apart := not (names or layout.formula):
        rows, layout = beside(Problem(rows, layout), instruments, y)
    roles = Roles(p, rows.sizes[1], tuple(columns), apart)
    if len(roles.excluded) < len(columns):
        raise ValueError(
            f"There are too few instruments: {len(roles.excluded)} for "
            f"{counted(len(columns), 'endogenous column')}. Each such column needs one of its own."
        )
    return request._replace(data=rows, layout=layout, roles=roles)


def read_again(model: LinearModel, X: Any, y: Any, weights: Any, instruments: Any) -> Problem:
    """The rows of such a model."""
    assert model._instruments is not None
    fitted, roles = model._instruments.compressed, model._instruments.roles
    if not roles.apart:
        problem = read_problem(X, y, weights, model._missing, fitted=fitted.layout)
        require_together(model=model.coef, y=problem.rows.y.values)
        return problem
    if instruments is None:
        raise ValueError("The rows of this model include its instruments. Pass instruments= again.")
    problem = beside(model._read_rows(X, y, weights), instruments, y)
    if (count := problem.rows.sizes[1] - roles.features) != len(roles.excluded):
        raise ValueError(
            f"instruments has {counted(count, 'column')}, but the fit had {len(roles.excluded)}. "
            "Pass the same."
        )
    return problem


def features_alone(layout: Layout, roles: Roles) -> Layout:
    """The layout of the model, from that of `[X, Z]`."""
    formula = layout.formula and dataclasses.replace(layout.formula, instruments=False)
    features = layout.features and layout.features[: layout.starts().index(roles.features)]
    return dataclasses.replace(layout, features=features, formula=formula)


def instrument_names(layout: Layout, roles: Roles) -> list[Hashable]:
    named = (layout.feature_names or ())[roles.features :]
    return list(named or range(len(roles.excluded)))


def _named(X: Any, instruments: Any) -> list[Hashable]:
    names = names_in(X, instruments)
    first = instruments[0] if isinstance(instruments, list | tuple) and instruments else instruments
    if isinstance(first, str) and not names:
        columns = column_names_of(X)
        has = f"its columns are {listed(columns, 30)}" if columns else "it is not a frame"
        raise ValueError(
            f"instruments names {instruments!r}, but X lacks such a column: {has}. Pass names, or "
            "an array with a row for each row."
        )
    return list(dict.fromkeys(names))


def _require_least_squares(request: Request) -> None:
    loss, penalty = request.objective.loss, request.objective.penalty
    if not loss._quadratic:
        raise ValueError(f"Instruments need squared loss, not {loss._name}. Leave loss out.")
    if penalty.l2 is not None or penalty.kinked:
        raise ValueError("Two-stage least squares takes no penalty. Leave out l1, l2 and bounds.")


def _positions(endogenous: Any, layout: Layout, columns: int, p: int) -> list[int]:
    """Of the endogenous columns among the first p. A position in a frame counts its own columns."""
    places = layout.places(columns)
    places = dict(enumerate(own for _, own in layout.groups())) | places
    places = {name: own for name, own in places.items() if max(own, default=p) < p}
    given = (
        endogenous if np.iterable(endogenous) and not isinstance(endogenous, str) else [endogenous]
    )
    given = given.tolist() if hasattr(given, "tolist") else list(given)
    if not given or any(isinstance(name, bool | list) or name not in places for name in given):
        raise ValueError(
            f"endogenous takes names or positions of the features, {listed(list(places), 30)}; "
            f"got {given}. Keep those columns in X, and out of the instruments."
        )
    return sorted({j for name in given for j in places[name]})


def beside(problem: Problem, Z: Any, y: Any) -> Problem:
    """With the columns of Z after those of X."""
    (rows, layout), backend = problem, problem.rows.backend
    missing = "drop" if rows.drop_missing else "raise"
    try:
        weights = None if rows.weights is None else rows.weights[:, 0]
        own, names = read_problem(Z, y, weights, missing, home=backend)
    except (TypeError, ValueError) as error:
        raise type(error)(f"Reading instruments as if they were X: {error}") from None
    size = 16 * rows.sizes[0] * (rows.sizes[1] + own.sizes[1])
    require_memory(backend, size, _NAME, "Pass the instruments as columns of a frame.")
    if maybe(~backend.xp.isfinite(own.load().X)):
        raise_bad_values(own, names, ("instruments", "y"))
    if layout.features is not None:
        features = names.features or (Feature(f"z{j}") for j in range(own.sizes[1]))
        layout = dataclasses.replace(layout, features=(*layout.features, *features))
    return Problem(updated(rows, X=_side_by_side(rows.X, own.X)), layout)


def _side_by_side(*matrices: Matrix) -> Dense:
    """In the widest float. Integers that it would round are measured from their first row."""
    blocks = [matrix.dense() for matrix in matrices]
    backend, large = blocks[0].backend, any(block.large for block in blocks)
    firsts = (block[..., :1, :].load(None, backend.widest_float) for block in blocks)
    bases = [
        backend.finite_part(row) * float(block.large)
        for row, block in zip(firsts, blocks, strict=True)
    ]
    values = [
        block.load(base, backend.widest_float) for block, base in zip(blocks, bases, strict=True)
    ]
    rounding = np.concatenate(
        [np.broadcast_to(block.rounding, block.shape[-1]) for block in blocks]
    )
    base = tuple(backend.to_host(joined(bases, -1))[0].tolist()) if large else None
    return Dense(joined(values, -1), tuple(rounding.tolist()), large, base)
