"""Every tolerance and threshold that decides how a problem is solved, each with its reason.

Most change only the time of a fit. Those under "Accuracy", and the errors at which an iteration
stops, bear on its result. What suits a device, such as the size of a block, is a setting of its
backend.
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
PENALTY_HOLDS = ByDtype(1e-12, 1e-5)
"""If rounding moves a ridge's solution by less, directions without rank need not be dropped."""

FAINT_METRIC = ByDtype(1e-12, 1e-6)
"""That of a column without a penalty, by the widest float. Its square is the bias that it gives."""

# The pass over the rows

NARROW_COLUMNS, NARROW_WORK = 8, 1 << 24
"""From so many columns and multiplications, products and not memory traffic take the time, so
float32 data are multiplied in float32. On an accelerator, the multiplications alone decide."""
SAMPLE_ROWS = 256
"""Enough for a shift within a tenth of a spread of the mean."""
FEW_SAMPLE_ROWS = 16
"""Enough for one within a spread, in a large batch of short problems."""

UNSHIFTED_VALUES = 1 << 18
"""From so many values on, it pays to ask whether X can do without the copy that shifts it."""

TALL_ROWS = 1 << 13
"""From this many rows on, a close look at the sample costs nothing."""
PILOT_RIDGE = 1024
"""The least ridge of a rough fit that is subtracted from y, in roundings of its Gram matrix."""
SHIFT_INFLATION = 16.0
"""A shift that inflates the squares by more than this is worth a second pass from the mean."""
MAX_PASSES = 3
"""Of each kind, after the first."""

LEAST_PADDED_ROWS, PADDED_VALUES = 256, 1 << 19
"""Where each shape is compiled, rows are padded to a power of two, up to so many values."""

SHORT_FRAME_ROWS = 1 << 13
"""Below so many rows, it is quicker to copy a frame whole than to visit each of its columns."""

# Factoring

REFINABLE_ERROR = 1e-4
"""The error of an inverse whose steps will be repeated. Each step then gains four digits."""
SHARPEN_COLUMNS, SHARPEN_ABOVE = 12, 256
"""The cheap bound on an inverse is up to √p too high. From here, a closer one repays a product."""
PROBES = 32
"""Random vectors that estimate a Frobenius norm. So many miss half of it once in 100,000 times."""
CHOLESKY_COLUMNS = 32
"""Below this, a CPU's QR of a small problem is as fast as its Cholesky factor. Up to four times as
many, it is the quicker to compile."""
CHOLESKY_AMPLIFICATION = ByDtype(1024, 16)
"""Up to this, by the dtype of the matrix, that factor is as good as the QR."""
GRAM_ROUNDINGS = 1000
"""An eigenvalue of a Gram matrix above so many roundings of the largest has three good digits."""

BAND_DECADES = ByDtype(8, 4)
"""The range of penalties that one decomposition serves, by the widest float. It loses the root."""
WIDE_RANGE = ByDtype(128.0, 8.0)
"""Columns of wide data may differ by this factor in `X @ X.T`, at the cost of its square."""
WIDE_ERROR = 0.1
"""Up to this error, a second Cholesky factor of `X @ X.T` restores the accuracy of QR."""
NULL_ROUNDINGS = 256
"""How many roundings an entry of a null vector may be off by before it is refined."""

# Refinement

MAX_REFINEMENTS = 4
PATH_COPIES = 32
"""The most columns of y that one pass over the rows refines for a path."""

# Sparse matrices

SPARSE_BLOCK_VALUES = 1 << 20
"""How many entries a pass takes at once."""

SPARSE_COLUMNS = 32
"""From so many dummies and sparse columns on, a frame is held as a sparse matrix."""

SPARSE_COST = 100
"""A term of a sparse Gram matrix costs about so many of a dense one."""

DIRECT_COLUMNS, DIRECT_DUMMIES = 4096, 16_384
"""Up to so many columns, a sparse X is factored; and the dummies of a frame that has no penalty,
for which standard errors may be wanted."""

FACTOR_COST, GRAM_COST, PRODUCT_COST, STEP_COST = 0.15, 15, 3, 150_000
"""In nanoseconds, of which only the ratios matter: factoring, for each cube of the columns; a term
of a sparse Gram matrix; a product with XᵀX, for each entry and target; and the rest of a step."""

LEAST_STEPS, PATH_FACTORS = 60, 4
"""Iteration comes before a factor only if that takes the time of so many steps, which is about
what a ridge needs. A path costs so many factors."""

RIDGE_ROUNDINGS = 0.25
"""Where only a ridge determines a direction, conjugate gradients miss by less than so many
roundings, over its share of a column's variance. They do not notice that."""

KRYLOV_ERROR, KRYLOV_SCORING_ERROR = ByDtype(1e-8, 1e-4), ByDtype(1e-6, 1e-4)
"""Where the iterative solver stops; and for a fit that is only scored."""

UNSEEN_CURVATURE = 1e-3
"""Conjugate gradients meet the flattest direction last. It is taken to have this share of the
least curvature that they have seen."""

KRYLOV_STEPS, KRYLOV_ROUNDS = 10_000, 200
"""Text and one-hot data take about 40 steps, and with l1 or bounds about ten rounds."""

# Absorbed effects

LEVELS_ERROR = 1e-11
"""What is left of a column along the dummies, relative to its norm. That of the coefficients is its
square, but the effects themselves have this."""

LEVELS_CURVATURE = 0.1, 1e-3
"""Below the first, conjugate gradients take so many steps that the matrix of the levels is formed;
below the second, it is factored. Well-connected panels take about ten."""

# The lasso

FIRST_ADDED = 12.0
"""How many columns may join an empty active set. Later it at most doubles in a round."""
SPARE_COLUMNS = 64, 0.4
"""A working set has room for so many columns to join, and for this share of its active ones. Less
makes a second set likely, and more makes each step dearer."""
WEAK_GRAM = 1e-2
"""If its lift takes this share from a step, a Gram matrix gives way to an SVD."""
MASKED_COLUMNS = 48
"""Among so few columns, masking those that a solve is not on is quicker than gathering the rest."""
RIDGE_ROWS = 512
"""Up to so many active columns, that SVD can afford a row of the ridge for each."""
FIRM_RIDGE = 1e-4
"""On unit columns, an l2 that keeps an active set regular beyond the number of rows."""
PATH_BATCH, PATH_WORK = 32, 4096
"""Small problems solve up to so many penalties at once, as Python takes most of their time. A step
then does about the square of `PATH_WORK` multiplications."""
SHARED_SPAN = 3.0, 2.0
"""Values of l1 within this factor share a factorisation, on tall data and on wide. Further apart,
their active sets differ too much."""

# Descent

EPOCHS_IN_BATCHES, EPOCHS_ON_ROWS, EPOCHS_COMPRESSED = 2000, 10_000, 50_000
"""The default limits, by what an epoch costs."""
COLUMNS_PER_EPOCH = 25
"""A Gram matrix costs about one epoch on the rows for every so many columns."""
BLOWN = 1e8
"""A loss this many times the one at the start will not come back."""
RESTART_RISE = 1e-5
"""In mini-batches, momentum restarts if the objective rises by this share. Less may be rounding."""
FLAT_LOSS = 0.125
"""If a loss has less than this share of its bound on the curvature, the stop allows for that."""
LASSO_CURVATURE = 1e-4
"""The share of the largest curvature that the columns kept by l1 are hoped to have. It is checked
before a stop."""

# Huber

HUBER_STEPS = 500
"""Most fits take about 10 steps, and the hardest searches for delta about 100."""
SLOW_STEP = 0.4
"""A step above this share of the last is slow: a new Hessian would repay its cost."""
SLOW_STEPS = 3
"""The slow steps after which a search for delta takes over. Ordinary fits have one or two."""
SETTLED_STEP = 0.03
"""After a step below this share of the error in delta, the sign of that error can be trusted."""
LINE_SEARCH_SLOPE = 0.03
"""A line search ends where the slope has fallen to this share."""

# Quantiles

INTERIOR_STEPS = 300
"""Most fits take 10 to 30 steps, and heavy tails at an extreme q up to about 100."""
MERGE_ROWS = 10_000
"""Below this, fits of a sample and of the merged rows cost as much as one of all rows."""
MERGE_KEPT = 0.5
"""If a larger share of the rows must be kept, merging the rest does not pay."""
MERGE_ROUNDS = 8
"""Most fits take one round or two. After so many, the whole problem is cheaper."""

# Cross-validation

BATCHED_FOLD_VALUES = 500_000
"""The lasso paths of folds run as one batch while their factors hold so many numbers in all."""

SAFE_LEVERAGE = 0.99
"""Leaving a row out divides rounding by 1 - leverage. Up to here, the normal equations will do."""

DOMINANT_ROW, DOMINANT_WEIGHT = 1e-2, 1e-8
"""Wide data refit a row that a penalty moves so much less than the median row, and every row if
the weights span more than this."""
LIGHT_PENALTY = ByDtype(1e5, 1e2)
"""How stiff a penalty the unpenalised factor can serve, by the widest float."""

# Memory

STATISTICS_VALUES, STATISTICS_COPIES = 1 << 26, 4
"""Groups keep their factors for inference up to 512 MB, or so many times the rows."""
WINDOW_STATISTICS_BYTES = 1 << 25
"""Windows keep theirs up to this. More would dwarf the result, and `infer` can make them again."""

ABREAST_COLUMNS = 32
"""Up to so many columns, the factors of hundreds of windows fit in a cache side by side."""
