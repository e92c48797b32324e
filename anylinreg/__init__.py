"""Linear regression on the array you already have."""

from . import data
from ._analysis.cross_validation import CrossValidation, fit_cv
from ._analysis.infer import infer
from ._analysis.inference import Inference
from ._analysis.sweep import Sweep, sweep_learning_rates
from ._core.compressed import Compressed
from ._core.errors import ConvergenceWarning, DivergenceError, RankWarning
from ._core.losses import Huber, Quantile, Squared
from ._core.metrics import mae, mse, r2, rmse
from ._core.model import History, LinearModel
from ._fitting.compress import compress, compress_stream
from ._fitting.fit import fit
from ._fitting.groups import fit_groups
from ._fitting.path import fit_path
from ._fitting.rolling import fit_rolling
from ._solvers.descent.settings import GradientDescent
from ._storage import load, save

__version__ = "0.1.0"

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
    "Quantile",
    "RankWarning",
    "Squared",
    "Sweep",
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
]
