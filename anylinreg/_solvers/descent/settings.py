"""`GradientDescent`: the settings of the solver."""

import math
import numbers
from dataclasses import dataclass

from ..._model.model import LinearModel
from ..._model.penalty import require_flag


@dataclass(frozen=True)
class GradientDescent:
    """Fit by descent. None means automatic, and with no settings it reaches the closed form.

    Args:
        learning_rate: The step. Giving one makes this the textbook algorithm: no
            standardising, no momentum and no variance reduction unless asked for.
        momentum: The heavy ball's m in [0, 1): `v = m * v + gradient`, then subtract
            `learning_rate * v`. Automatic is Nesterov's acceleration with restarts.
        batch_size: Rows for each step, reshuffled every epoch. None uses all rows.
        max_epochs: The most passes over the rows.
        tol: Stop once the distance left is provably below this share of the size of the
            standardised coefficients. 0 runs exactly `max_epochs`, and never warns.
        standardize: Descend on centred columns of unit spread. Results are in your units.
        init: A model to start from, in place of zeros.
        seed: Seeds the order of the rows, which is the same on every backend.
        keep_path: Record `history.coef` and `history.intercept` at every epoch.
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

    def __post_init__(self) -> None:
        rules = {
            "learning_rate": (numbers.Real, math.ulp(0), math.inf, "a positive number"),
            "momentum": (numbers.Real, 0, 1, "at least 0 and below 1"),
            "batch_size": (numbers.Integral, 1, math.inf, "a positive integer"),
            "max_epochs": (numbers.Integral, 0, math.inf, "an integer that is not negative"),
            "tol": (numbers.Real, 0, math.inf, "a number that is not negative"),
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


def settings_of(solver: object) -> GradientDescent:
    """The caller's `solver`, or for None the automatic one."""
    if not isinstance(solver, GradientDescent | None):
        raise TypeError(f"solver must be None or a GradientDescent(); got {solver!r}.")
    return solver or GradientDescent()
