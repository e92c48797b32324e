"""Linear regression on the array you already have."""

from . import data
from ._analysis.cross_validation import CrossValidation, fit_cv
from ._analysis.sweep import Sweep, sweep_learning_rates
from ._core.compressed import Compressed
from ._core.errors import ConvergenceWarning, DivergenceError, RankWarning
from ._core.losses import Huber, Quantile, Squared
from ._core.metrics import mae, mse, r2, rmse
from ._core.model import History, LinearModel
from ._fitting.compress import compress
from ._fitting.fit import fit
from ._fitting.groups import fit_groups
from ._fitting.path import fit_path
from ._fitting.rolling import fit_rolling
from ._solvers.descent.settings import GradientDescent

__version__ = "0.1.0"

__all__ = [
    "Compressed",
    "ConvergenceWarning",
    "CrossValidation",
    "DivergenceError",
    "GradientDescent",
    "History",
    "Huber",
    "LinearModel",
    "Quantile",
    "RankWarning",
    "Squared",
    "Sweep",
    "compress",
    "data",
    "fit",
    "fit_cv",
    "fit_groups",
    "fit_path",
    "fit_rolling",
    "mae",
    "mse",
    "r2",
    "rmse",
    "sweep_learning_rates",
]
