"""Linear regression on the array you already have."""

import importlib as _importlib
import sys as _sys
import types as _types

from . import data
from ._api.anova import anova
from ._api.compress import compress, compress_stream
from ._api.cross_validate import CrossValidation, fit_cv
from ._api.fit import fit
from ._api.groups import fit_groups
from ._api.infer import infer
from ._api.path import fit_path
from ._api.rolling import fit_rolling
from ._api.sweep import Sweep, sweep_learning_rates
from ._compress.compressed import Compressed
from ._errors import ConvergenceWarning, DivergenceError, RankWarning
from ._inference.inference import Inference
from ._inference.table import table
from ._model.metrics import mae, mse, r2, rmse
from ._model.model import History, LinearModel
from ._model.storage import load, save
from ._objective.losses import Huber, Loss, Quantile, Squared
from ._solvers.descent.settings import GradientDescent

__version__ = "0.3.0"

__all__ = [
    "Compressed",
    "ConvergenceWarning",
    "CrossValidation",
    "DivergenceError",
    "GradientDescent",
    "History",
    "Huber",
    "Inference",
    "LinearModel",
    "Loss",
    "Quantile",
    "RankWarning",
    "Squared",
    "Sweep",
    "anova",
    "compress",
    "compress_stream",
    "data",
    "fit",
    "fit_cv",
    "fit_groups",
    "fit_path",
    "fit_rolling",
    "infer",
    "load",
    "mae",
    "mse",
    "r2",
    "rmse",
    "save",
    "sweep_learning_rates",
    "table",
]


def __getattr__(name: str) -> _types.ModuleType:
    """`plot` and `sklearn` load their libraries when they are first used."""
    if name in ("plot", "sklearn"):
        return _importlib.import_module(f"{__name__}.{name}")
    message = f"module {__name__!r} has no attribute {name!r}"
    if name.startswith(("LinearRegression", "Ridge", "Lasso", "ElasticNet")) or "Regressor" in name:
        message += f". Call fit(X, y); or for an estimator, import {name} from anylinreg.sklearn."
        if _sys._getframe(1).f_code.co_name == "_handle_fromlist":  # it would drop the message
            raise ImportError(message)
    raise AttributeError(message)
