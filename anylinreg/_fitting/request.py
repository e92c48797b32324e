"""What a caller asked for, checked: the way into every kind of fit, and the way back out."""

import functools
from typing import Any, NamedTuple

import numpy as np

from .._backends import Array, Backend, leaves, updated
from .._compress.compressed import Compressed
from .._compress.levels import with_observed_levels
from .._compress.sources import as_compressed, require_room
from .._errors import require_memory
from .._inputs.layout import Layout
from .._inputs.nonfinite import raise_bad_values
from .._inputs.problem import read_problem
from .._matrix.rows import Rows
from .._model.model import LinearModel
from .._model.penalty import Options, read_penalty, require_flag
from .._solvers.solution import Solution
from .report import check_rank, shape_model, warn_if_unconverged


class Request(NamedTuple):
    data: Rows | Compressed
    layout: Layout
    options: Options
    missing: str
    plain_penalties: dict[str, float]
    """The penalties that came as single numbers, which the model reports as they came."""

    @property
    def backend(self) -> Backend:
        return self.data.backend

    @property
    def sizes(self) -> tuple[int, int]:
        """p and k."""
        if isinstance(self.data, Rows):
            return self.data.sizes[1:]
        return self.data.factor.shape[-1], self.data.targets.shape[-1]

    def with_penalty(self, name: str, values: Array) -> "Request":
        """The request as if it had given this penalty, in canonical shape."""
        plain = {key: value for key, value in self.plain_penalties.items() if key != name}
        return self._replace(options=updated(self.options, **{name: values}), plain_penalties=plain)

    def require_copies(self, count: int) -> None:
        """Refuse a solver that would copy the rows more often than memory allows."""
        rows = self.require_rows("This solver")
        size = count * rows.values * self.backend.kind(rows.dtype)[1] // 8
        remedy = "Fit a sample, or use squared loss on all rows at once."
        require_memory(self.backend, size, "This solver's copy of the rows", remedy)

    def model(self, solution: Solution, unit: str = "problem") -> LinearModel:
        """Raise or warn as the solution demands, and give it the caller's shapes."""
        shape = functools.partial(shape_model, layout=self.layout, dtype=self.data.dtype)
        model, overflowed, amiss = self.backend.call(shape, solution, self.options)
        if self.backend.surely(amiss):
            self.require_valid(solution.valid)
            check_rank(solution, self.options, self.layout, unit)
            if solution.converged is None and self.backend.surely(overflowed):
                raise ValueError(
                    f"The coefficients are too large for {self.data.dtype}. Multiply X or divide "
                    "y by a constant."
                )
        if isinstance(self.data, Compressed) and model._batch == self.data.batch:
            model = updated(model, n_rows=self.data.n_rows)  # right even beyond int32
        return updated(model, _missing=self.missing, **self.plain_penalties)

    def iterated_model(self, solution: Solution, unit: str = "problem") -> LinearModel:
        """`model`, with a warning if a default solver ran out of iterations."""
        model = self.model(solution, unit)
        warn_if_unconverged(solution)
        return model

    def require_rows(self, name: str) -> Rows:
        if not isinstance(self.data, Rows):
            raise ValueError(
                f"{name} needs the rows, which a Compressed does not keep; Dask and sharded data "
                "are compressed as they are read. Pass X and y as arrays on one device."
            )
        return self.data

    def require_single(self, name: str) -> Rows:
        """The rows, for a function that takes one problem."""
        rows = self.require_rows(name)
        if rows.batch:
            raise ValueError(
                f"{name} takes one problem, but X has leading axes {rows.batch}. Call it on each."
            )
        return rows

    def require_values(self, name: str) -> None:
        """Refuse a transform, for a function whose course depends on the values in the data."""
        if any(map(self.backend.is_traced, leaves((self.data, self.options)))):
            raise TypeError(
                f"{name} must see the values of its inputs, so it does not run under jit, vmap or "
                "grad. Call it outside the transformed function."
            )

    def require_valid(self, valid: Any) -> None:
        known = self.backend.read(valid)
        if known is not None and not known.all() and isinstance(self.data, Rows):
            raise_bad_values(self.data, self.layout)


def read_request(
    X: Any,
    y: Any,
    weights: Any,
    fit_intercept: Any,
    l1: Any,
    l2: Any,
    scale_penalty: Any,
    missing: str,
) -> Request:
    intercept = require_flag(fit_intercept, "fit_intercept")
    data: Rows | Compressed
    if (compressed := as_compressed(X, y, weights, missing)) is not None:
        data = with_observed_levels(compressed, intercept)
        layout, like = data.layout, data.targets
        missing = "drop" if missing == "drop" else data.missing
    else:
        data, layout = read_problem(X, y, weights, missing, intercept=intercept)
        like = data.y
        require_room(data)
    options = Options(
        read_penalty(l1, "l1", like),
        read_penalty(l2, "l2", like),
        intercept,
        require_flag(scale_penalty, "scale_penalty"),
    )
    given = (("l1", l1), ("l2", l2))
    plain = {name: float(v) for name, v in given if isinstance(v, (int, float, np.generic))}
    return Request(data, layout, options, missing, plain)
