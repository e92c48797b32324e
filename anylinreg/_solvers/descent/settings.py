"""`GradientDescent`: the settings of the solver."""

import math
import numbers
from dataclasses import dataclass, field

from ..._backends import STATIC, Array, Record
from ..._compress.compressed import Compressed
from ..._inputs.options import require_flag
from ..._matrix.rows import Rows
from ..._model.model import LinearModel
from ..._objective.penalty import Objective
from ..._tolerances import DESCENT_ERROR
from ..iterative.centred import is_too_wide

EPOCHS_IN_BATCHES, EPOCHS_ON_ROWS, EPOCHS_COMPRESSED = 2000, 10_000, 50_000
"""The default limits, by what an epoch costs."""
COLUMNS_PER_EPOCH = 25
"""A Gram matrix costs about one epoch on the rows for every so many columns."""


@dataclass(frozen=True)
class GradientDescent:
    """Settings for a fit by gradient descent. Pass one to `fit` as `solver`.

    None means automatic. With no settings at all, descent reaches the closed form.

    Parameters
    ----------
    learning_rate : float, optional
        The step. Giving one makes this the textbook algorithm: no standardising, no momentum and
        no variance reduction unless you ask for them.
    momentum : float, optional
        The share of the previous step that is kept, from 0 up to 1: `v = momentum * v + gradient`,
        and then `learning_rate * v` is subtracted. Automatic is Nesterov's, with restarts.
    batch_size : int, optional
        The rows for each step, shuffled anew every epoch. By default, all rows.
    max_epochs : int, optional
        The limit on epochs. By default from 2,000 to 50,000: the cheaper an epoch, the more.
    tol : float, optional
        Stop once the relative error of the standardised coefficients is below this: by default
        1e-10, or 1e-6 for float32. 0 turns off this test, and the warning if it is not met.
    standardize : bool, optional
        Descend on centred columns of unit spread. Results are in your units either way.
    init : LinearModel, optional
        A model to start from, in place of zeros.
    seed : int, default 0
        Seeds the order of the rows, which is the same on every backend.
    keep_path : bool, default False
        Record `history.coef` and `history.intercept` at every epoch.
    loss_tol : float, optional
        Also stop, without a warning, at the first epoch that changes the objective by less than
        this. That may be far from the minimum: `model.converged` tells.

    Raises
    ------
    ValueError, TypeError
        If a setting is out of range, or of the wrong type.

    Examples
    --------
    >>> solver = alr.GradientDescent(learning_rate=0.05, loss_tol=1e-6)
    >>> model = alr.fit([0, 1, 2, 3], [1, 3, 5, 7], solver=solver)
    >>> print(model.coef.round(2), model.converged)
    2.0 False
    """

    learning_rate: float | None = None
    momentum: float | None = None
    batch_size: int | None = None
    max_epochs: int | None = None
    tol: float | None = None
    standardize: bool | None = None
    init: LinearModel | None = None
    seed: int = 0
    keep_path: bool = False
    loss_tol: float | None = None

    def __post_init__(self) -> None:
        rules = {
            "learning_rate": (numbers.Real, math.ulp(0), math.inf, "a positive number"),
            "momentum": (numbers.Real, 0, 1, "at least 0 and below 1"),
            "batch_size": (numbers.Integral, 1, math.inf, "a positive integer"),
            "max_epochs": (numbers.Integral, 0, math.inf, "an integer that is not negative"),
            "tol": (numbers.Real, 0, math.inf, "a number that is not negative"),
            "loss_tol": (numbers.Real, 0, math.inf, "a number that is not negative"),
            "seed": (numbers.Integral, 0, math.inf, "an integer that is not negative"),
        }
        for name, (kind, least, limit, rule) in rules.items():
            value = getattr(self, name)
            if value is None and name != "seed":
                continue
            if getattr(value, "ndim", None) == 0:  # such as a sweep's best_rate
                value = value.item()
            if not (isinstance(value, kind) and least <= value < limit):  # type: ignore[operator]
                raise ValueError(f"{name} must be {rule}; got {value!r}.")
            object.__setattr__(self, name, int(value) if kind is numbers.Integral else float(value))  # type: ignore[call-overload]
        require_flag(self.keep_path, "keep_path")
        if self.standardize is not None:
            require_flag(self.standardize, "standardize")
        if not isinstance(self.init, LinearModel | None):
            raise TypeError(
                "init must be a LinearModel, such as LinearModel(coef, intercept); got "
                f"{self.init!r}."
            )


def require_solver(solver: object) -> GradientDescent:
    """The caller's `solver`, or for None the automatic one."""
    if not isinstance(solver, GradientDescent | None):
        raise TypeError(f"solver must be None or a GradientDescent(); got {solver!r}.")
    return solver or GradientDescent()


class Settings(Record):
    """A `GradientDescent`, with every choice made that the values in the data have no say in."""

    max_epochs: Array
    rate: Array | None
    """None to take it from the curvature."""
    momentum: Array | None
    tol: Array | None
    """None never to stop at the minimum."""
    loss_tol: Array | None
    on_rows: bool = field(metadata=STATIC)
    standardize: bool = field(metadata=STATIC)
    accelerate: bool = field(metadata=STATIC)
    batch_size: int | None = field(metadata=STATIC)
    seed: int = field(metadata=STATIC)
    keep_path: bool = field(metadata=STATIC)


def resolve(solver: GradientDescent, data: Rows | Compressed, objective: Objective) -> Settings:
    loss = objective.loss
    backend, batch_size, epochs, tol = (
        data.backend,
        solver.batch_size,
        solver.max_epochs,
        solver.tol,
    )
    automatic = solver.learning_rate is None
    on_rows = batch_size is not None or not loss._quadratic
    if isinstance(data, Rows):
        n, p, _ = data.sizes
        batch_size = batch_size if batch_size and batch_size < n else None
        brief = epochs is not None and epochs < p / COLUMNS_PER_EPOCH
        on_rows = on_rows or is_too_wide(data)
        on_rows = on_rows or (brief and tol == 0 and not automatic)
    if epochs is None:
        cheap = automatic and not on_rows
        epochs = EPOCHS_IN_BATCHES if batch_size else EPOCHS_COMPRESSED if cheap else EPOCHS_ON_ROWS
    tol = DESCENT_ERROR[data.single] if tol is None else tol
    given = solver.learning_rate, solver.momentum, loss.curvature and tol, solver.loss_tol
    rate, momentum, tol, loss_tol = (
        backend.from_host([[v]], backend.widest_float) if v else None for v in given
    )
    return Settings(
        backend.from_host(epochs, backend.index),
        rate,
        momentum,
        tol,
        loss_tol,
        on_rows,
        standardize=automatic if solver.standardize is None else bool(solver.standardize),
        accelerate=automatic and solver.momentum is None,
        batch_size=batch_size,
        seed=solver.seed,
        keep_path=bool(solver.keep_path),
    )
