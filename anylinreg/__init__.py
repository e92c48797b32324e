"""Linear regression on the array you already have."""

from ._core.compressed import Compressed
from ._core.errors import RankWarning
from ._core.losses import Squared
from ._core.metrics import mae, mse, r2, rmse
from ._core.model import LinearModel
from ._fitting.compress import compress
from ._fitting.fit import fit

__version__ = "0.1.0"

__all__ = [
    "Compressed",
    "LinearModel",
    "RankWarning",
    "Squared",
    "compress",
    "fit",
    "mae",
    "mse",
    "r2",
    "rmse",
]
