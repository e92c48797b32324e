"""The promises of accuracy, and the thresholds that several files share, each with its reason.

A threshold that one file uses is in that file. What suits a device, such as the size of a block, is
a setting of its backend.
"""

from typing import NamedTuple


class ByDtype(NamedTuple):
    """A figure for each dtype of results. Index it with `single`."""

    float64: float
    float32: float


# Accuracy

COEF_ERROR = ByDtype(4e-12, 5e-5)
"""The estimated error of a closed form: a margin under the promised 1e-11 and 1e-4."""
ITERATION_ERROR = ByDtype(1e-11, 1e-6)
"""Where the lasso and the robust solvers stop. Their last steps gain digits fast."""
DESCENT_ERROR = ByDtype(1e-10, 1e-6)
"""The default `tol` of a descent, for which each digit costs as much as the last."""
SCORING_ERROR = ByDtype(1e-9, 5e-5)
"""Of a fit that is only scored, as in cross-validation."""
FACTOR_ERROR = ByDtype(1e-6, 1e-3)
"""Of a factor that standard errors are read from. Refinement repairs only the coefficients."""
COMPRESS_ERROR = ByDtype(1e-11, 1e-4)
"""Of a `Compressed`, which nothing can repair later: that of a QR decomposition."""
ITERATION_FACTOR_ERROR = ByDtype(1e-9, 1e-4)
"""Of the factor that a lasso or a descent runs on. The estimate is some 100 times the error."""
ROBUST_FACTOR_ERROR = ByDtype(1e-6, 1e-4)
"""Of the factor that gives a robust fit its start and its first Hessian."""
LEFTOVER_ERROR = ByDtype(1e-9, 1e-3)
"""Of the residual sum of squares in a `Compressed`."""
WINDOW_ERROR = ByDtype(1e-10, 1e-4)
"""Of the running sums of a window, which are not refined. It left errors up to 5e-12."""
WINDOW_LEFTOVER_ERROR = ByDtype(1e-7, 1e-2)
"""Of a window's residual sum of squares. Short windows often fit closely by chance."""
OBJECTIVE_ERROR = ByDtype(1e-6, 1e-3)
"""How far rounding may move the fitted values, relative to the spread of y. The objective rises by
the square."""
NOISE_ROUNDINGS = 64.0
"""How many roundings of its spread a column may have gathered. Less than that has no rank."""


# The pass over the rows

NARROW_COLUMNS, NARROW_WORK = 8, 1 << 24
"""From so many columns and multiplications, products and not memory traffic take the time, so
float32 data are multiplied in float32. On an accelerator, the multiplications alone decide."""
SAMPLE_ROWS = 256
"""Enough for a shift within a tenth of a spread of the mean."""
PILOT_RIDGE = 1024
"""The least ridge of a rough fit that is subtracted from y, in roundings of its Gram matrix."""
SHIFT_INFLATION = 16.0
"""A shift that inflates the squares by more than this is worth a second pass from the mean."""
MAX_PASSES = 3
"""Of each kind, after the first."""
SHORT_FRAME_ROWS = 1 << 13
"""Below so many rows, it is quicker to copy a frame whole than to visit each of its columns."""

# Factoring

REFINABLE_ERROR = 1e-4
"""The error of an inverse whose steps will be repeated. Each step then gains four digits."""

# Refinement

MAX_REFINEMENTS = 4

# Sparse matrices


DIRECT_COLUMNS = 4096
"""Up to so many columns, a sparse X is factored."""
LEAST_STEPS, PATH_FACTORS = 60, 4
"""Iteration comes before a factor only if that takes the time of so many steps, which is about
what a ridge needs. A path costs so many factors."""
KRYLOV_ERROR, KRYLOV_SCORING_ERROR = ByDtype(1e-8, 1e-4), ByDtype(1e-6, 1e-4)
"""Where the iterative solver stops; and for a fit that is only scored."""
KRYLOV_STEPS, KRYLOV_ROUNDS = 10_000, 200
"""Text and one-hot data take about 40 steps, and with l1 or bounds about ten rounds."""

# Absorbed effects

LEVELS_ERROR = 1e-11
"""What is left of a column along the dummies, relative to its norm. That of the coefficients is its
square, but the effects themselves have this."""


# The lasso

MASKED_COLUMNS = 48
"""Among so few columns, masking those that a solve is not on is quicker than gathering the rest."""
