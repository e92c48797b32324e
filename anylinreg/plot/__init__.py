"""Pictures of fits and descents, with matplotlib.

Each function takes arrays of any backend, draws on `ax` or else on a new figure, and returns
the Axes. Each shows one problem and one target.
"""

from ._descent import descent_path, learning_rates, loss_curves
from ._diagnostics import diagnostics, leverage, qq, residuals
from ._fits import band, coefficients, fitted_line, penalty_path

__all__ = [
    "band",
    "coefficients",
    "descent_path",
    "diagnostics",
    "fitted_line",
    "learning_rates",
    "leverage",
    "loss_curves",
    "penalty_path",
    "qq",
    "residuals",
]
