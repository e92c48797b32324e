"""What a caller asked for, checked: the way into every kind of fit, and the way back out."""

from collections.abc import Hashable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .._backends import Array, Backend, is_eager, leaves, maybe, read, surely, tree_map, updated
from .._compress.compressed import Compressed
from .._compress.levels import with_observed_levels
from .._compress.sources import as_compressed, require_room
from .._inputs.by_feature import read_bounds, read_penalty_weights
from .._inputs.layout import Layout, per_problem
from .._inputs.nonfinite import raise_bad_values, require_no_empty_target
from .._inputs.options import read_strength, require_flag
from .._inputs.problem import read_problem
from .._matrix.batches import unshared
from .._matrix.rows import Rows
from .._model.instruments import Roles
from .._model.model import LinearModel
from .._objective.losses import Squared
from .._objective.penalty import Objective, Penalty
from .._solvers.iterative.centred import is_too_wide
from .._solvers.solution import Solution
from .own_loss import read_loss
from .report import check_rank, shape_model, warn_if_too_few_rows, warn_if_unconverged
from .sharing import Sharing, sharing_of

BY_TARGET = (
    "Only fit and fit_path take penalty_weights for each target, and not with descent. Fit each "
    "target on its own; or in fit_cv, pass bands."
)


class Options(NamedTuple):
    """The arguments that the fits share, as they came. `fit` describes them."""

    weights: Any = None
    fit_intercept: Any = True
    l1: Any = 0
    l2: Any = 0
    scale_penalty: Any = False
    penalty_weights: Any = None
    bounds: Any = None
    missing: str = "raise"
    loss: object = Squared()


class Request(NamedTuple):
    data: Rows | Compressed
    layout: Layout
    objective: Objective
    missing: str
    plain_penalties: dict[str, float]
    """The penalties that came as single numbers, which the model reports as they came."""
    sharing: Sharing | None = None
    """If set, `data` and `objective` hold the problems that share X as more targets."""
    reported: Objective | None = None
    """The objective that the model reports, if it is not the one that the solver gets."""
    absorbed: bool = False
    """Whether `data` is what is left after the effects of some categories."""
    aliased: tuple[int, ...] = ()
    """The columns that were dropped as collinear. `data` has zeros there."""
    roles: Roles | None = None
    """If set, the columns of `data` end with excluded instruments."""

    @property
    def backend(self) -> Backend:
        return self.data.backend

    @property
    def sizes(self) -> tuple[int, int]:
        """p and k."""
        if isinstance(self.data, Rows):
            return self.data.sizes[1:]
        return self.data.factor.shape[-1], self.data.targets.shape[-1]

    def require_features(self, what: str) -> None:
        if not self.sizes[0]:
            raise ValueError(f"{what} needs a feature, and the formula has none. Add a term.")

    def with_penalty(self, name: str, values: Array) -> "Request":
        """The request as if it had given this penalty, in canonical shape."""
        plain = {key: value for key, value in self.plain_penalties.items() if key != name}
        objective = (self.reported or self.objective).with_penalty(**{name: values})
        return self._replace(reported=objective, plain_penalties=plain)

    def with_strengths(self, l1: float, l2: float) -> "Request":
        """The request of one problem, as if it had given these numbers."""
        like = self.backend.full((1, self.sizes[1]), 0.0, self.backend.widest_float)
        strengths = {"l1": read_strength(l1, "l1", like), "l2": read_strength(l2, "l2", like)}
        return self._replace(
            objective=self.objective.with_penalty(**strengths), plain_penalties={"l1": l1, "l2": l2}
        )

    def for_each_of(self, count: int, l1: Any, l2: Any) -> "Request":
        """With penalties that may differ among so many fits to parts of the rows."""
        backend, plain = self.backend, _plain_numbers(l1=l1, l2=l2)
        like = backend.empty((count, 0, self.sizes[1]), leaves(self.data)[0])
        l1, l2 = (
            read_strength(*each, like, self.layout.target_axis) for each in ((l1, "l1"), (l2, "l2"))
        )
        return self._replace(
            objective=self.objective.with_penalty(l1=l1, l2=l2), plain_penalties=plain
        )

    def model(
        self, solution: Solution, unit: str = "problem", *, quiet: bool = False
    ) -> LinearModel:
        """Raise or warn as the solution demands, and give it the caller's shapes.

        A `quiet` caller says for itself why its solver did not converge.
        """
        data, held = self.data, any(self.plain_penalties.values())
        objective = self.reported or self.objective
        solution = solution.trimmed(objective.penalty, held=held)
        solution = solution if self.sharing is None else self.sharing.unfold_solution(solution)
        shape = partial(shape_model, layout=self.layout, single=data.single)
        model, amiss = data.backend.call(shape, solution, objective)
        if maybe(amiss):
            self.require_valid(solution.valid)
            check_rank(
                solution, self.objective.intercept, self.layout, unit, self.absorbed, self.aliased
            )
            solved = per_problem(solution.valid & solution.attempted)
            if solution.converged is None and surely(
                solved & data.backend.xp.logical_not(model.converged)
            ):
                raise ValueError(
                    f"The coefficients are too large for {data.dtype}. Multiply X or divide "
                    "y by a constant."
                )
        if solution.condition is not None:
            warn_if_too_few_rows(solution, objective)
        if solution.converged is not None and not quiet:
            warn_if_unconverged(solution)
        if isinstance(data, Compressed) and model._batch == data.batch:
            model = updated(model, n_rows=data.n_rows)  # right even beyond int32
        if self.missing == "drop" and isinstance(data, Rows) and unit == "problem":
            kept: Array = model.n_rows
            model = updated(model, _dropped=data.sizes[0] - kept)
        return updated(model, _missing=self.missing, _aliased=self.aliased, **self.plain_penalties)

    def require_rows(self, name: str) -> Rows:
        if not isinstance(self.data, Rows):
            raise ValueError(
                f"{name} needs the rows, which a Compressed does not keep; Dask data are "
                "compressed as they are read. Pass X and y as arrays."
            )
        if not self.data.batch and self.backend.shards(leaves(self.data)[0]) > 1:
            raise ValueError(f"{name} needs the rows on one device. Gather or replicate X and y.")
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
        if not is_eager(self.data, self.objective):
            raise TypeError(
                f"{name} must see the values of its inputs, so it does not run under jit, vmap or "
                "grad. Call it outside the transformed function."
            )

    def require_valid(self, valid: Array) -> None:
        known = read(valid)
        if known is not None and not known.all():
            self.raise_bad_values()

    def raise_bad_values(self) -> None:
        if isinstance(rows := self.data, Rows):
            if self.sharing is not None:
                rows = unshared(updated(rows, y=tree_map(self.sharing.unfold, rows.y)))
            raise_bad_values(rows, self.layout)


def _plain_numbers(l1: Any, l2: Any) -> dict[str, float]:
    plain = {}
    for name, value in (("l1", l1), ("l2", l2)):
        if isinstance(value, (int, float, np.generic)):
            plain[name] = float(value)
    return plain


def read_request(
    X: Any,
    y: Any,
    options: Options,
    *,
    share: bool = False,
    iterative: bool = False,
    absorbs: bool = False,
    instrumented: bool = False,
    by_target: bool = False,
    reserved: Sequence[Hashable] = (),
) -> Request:
    """With `share`, the solver is one that gains from taking problems as more targets. If it may be
    `iterative`, a sparse X needs no room for a factor. The other flags say what the caller takes:
    effects, instruments, and `penalty_weights` for each target."""
    weights, missing, loss = options.weights, options.missing, options.loss
    intercept = require_flag(options.fit_intercept, "fit_intercept")
    data: Rows | Compressed
    sharing = None
    if (compressed := as_compressed(X, y, weights, missing)) is not None:
        data = with_observed_levels(compressed, intercept)
        layout, like, p = data.layout, data.targets, data.factor.shape[-1]
        missing = "drop" if missing == "drop" else data.missing
    else:
        data, layout = read_problem(
            X, y, weights, missing, intercept=intercept, share=share, reserved=reserved
        )
        like, p = data.y.values, data.X.shape[-1]
        if data.sizes[0] == 1 < p == data.sizes[2] and not data.batch:
            raise ValueError(
                f"X and y both have shape (1, {p}), which is a single row. If these are {p} "
                "observations, transpose them: pass X.T and y.T."
            )
        if missing == "drop":
            require_no_empty_target(like, layout)

    if layout.formula is not None:
        intercept = intercept and layout.formula.intercept
        if not (p or intercept or layout.formula.absorbed):
            raise ValueError("The formula has neither a feature nor an intercept. Add a term.")
        if layout.formula.instruments and not instrumented:
            raise ValueError(
                "A formula with instruments works only in fit and infer. Pass it there, with the "
                "frame."
            )
        if layout.formula.absorbed and not absorbs:
            raise ValueError(
                "Only fit and fit_path absorb the categories after a formula's bar, and they need "
                f"the rows. Write C({layout.formula.absorbed[0]}) before the bar instead."
            )

    penalty = _read_penalty(options, layout, p, like)
    if penalty.by_target and not by_target:
        raise ValueError(BY_TARGET)
    objective = Objective(
        loss if type(loss) is Squared else read_loss(loss, like), penalty, intercept
    )
    plain, reported = _plain_numbers(options.l1, options.l2), None
    if isinstance(data, Rows):
        if share and data.batch and (penalty.by_target or not (sharing := sharing_of(data))):
            data = unshared(data)
        if sharing is not None:
            reported, (data, objective) = objective, sharing.fold_problem(data, objective)
        if not (iterative and is_too_wide(data)):
            require_room(data)
    return Request(data, layout, objective, missing, plain, sharing, reported)


def _read_penalty(options: Options, layout: Layout, p: int, like: Array) -> Penalty:
    factors, bounds = options.penalty_weights, options.bounds
    return Penalty(
        read_strength(options.l1, "l1", like, layout.target_axis),
        read_strength(options.l2, "l2", like, layout.target_axis),
        require_flag(options.scale_penalty, "scale_penalty"),
        None if factors is None else read_penalty_weights(factors, layout, p, like),
        None if bounds is None else read_bounds(bounds, layout, p, like),
    )
