"""Pictures of fits and descents, with matplotlib.

Each function takes arrays of any backend, and shows one problem and one target. It draws, and
returns the Axes. Call `matplotlib.pyplot.show()` to see the picture.

These options are shared:

ax : matplotlib.axes.Axes, optional
    Where to draw. By default, on a new figure.
**style
    Matplotlib's keywords for the line or band, such as `color`, `linestyle`, `linewidth`, `alpha`
    and `label`. Matplotlib reads a `label` as usual, so `$...$` in it is mathematics. The names
    of columns, rows and runs are always drawn as plain text.
"""

from ._descent import descent_path, learning_rates, loss_curves
from ._diagnostics import diagnostics, leverage, qq, residuals
from ._estimates import coefficients, event_study
from ._fits import band, fitted_line
from ._penalties import cross_validation, penalty_path

__all__ = [
    "band",
    "coefficients",
    "cross_validation",
    "descent_path",
    "diagnostics",
    "event_study",
    "fitted_line",
    "learning_rates",
    "leverage",
    "loss_curves",
    "penalty_path",
    "qq",
    "residuals",
]
