"""Errors that are robust to serial correlation: Newey-West's, and Driscoll and Kraay's.

The products of the moving sums of lags + 1 scores add up to Bartlett's weights. So each puts its
scores in order of time, with zeros for the gaps, and takes the Gram matrix of their moving sums.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from .._backends import Array, backend_of, kernel, surely
from .._effects.within import Within
from .._errors import require_memory
from .._inputs.labels import factorize, require_clean_text
from .._inputs.nonfinite import row_name
from .._inputs.times import periods_of, read_times
from .._matrix.elementary import pick_rows
from .._matrix.rows import Rows
from .errors import Errors
from .influence import Whitened, block_rows
from .sandwich import (
    count_labels,
    counted_rows,
    for_each_target,
    gram,
    summed_scores,
)
from .sparse_rows import SparseRows
from .whitening import Whitening


class Panel(NamedTuple):
    """Where each row stands."""

    periods: np.ndarray
    units: np.ndarray | None
    order: np.ndarray
    """For HAC: the rows that count, by unit and then by period."""


def read_panel(times: Any, units: Any, kind: str, rows: Rows, index: Any) -> Panel | None:
    if times is None:
        return None
    counts = ~rows.deleted()
    periods, codes = periods_of(read_times(times, len(counts), index, counts)), None
    if units is not None:
        labels = factorize(units, "units", rows, index)
        require_clean_text(units, labels, "units", rows)
        codes = labels.codes
    order = np.flatnonzero(counts)
    if kind == "HAC":
        keys = periods if codes is None else codes * (periods.max() + 1) + periods
        order = order[np.argsort(keys[order], kind="stable")]
        for i in np.flatnonzero(np.diff(keys[order]) == 0)[:1]:
            both = " and ".join(row_name(int(row), index) for row in order[i : i + 2])
            remedy = "Pass the unit of each row as units" if units is None else "Use finer units"
            raise ValueError(
                f"HAC needs one row for each time{' of a unit' * (units is not None)}, but {both} "
                f'share one. {remedy}; or use cov="DK", which sums the rows of each time.'
            )
    return Panel(periods, codes, order)


def serial_errors(
    errors: Errors,
    rows: Whitened,
    whitening: Whitening,
    lags: int | None,
    panel: Panel | None,
    effects: Within | None,
) -> Errors:
    """With the meat of HAC or DK. Given the times, the corrections are those of fixest."""
    counted = counted_rows(rows, effects)
    periods = whitening.n if panel is None else count_labels(counted, panel.periods)
    if panel is not None and periods.max() < 2:
        raise ValueError(
            f'times has a single period, and {errors.kind} needs many. Use cov="HC1" or "cluster".'
        )
    is_panel = errors.kind == "DK" or (panel is not None and panel.units is not None)
    usual = periods**0.25 if is_panel else 4 * (periods / 100) ** (2 / 9)
    each = usual.astype(int) if lags is None else np.full(usual.shape, lags)

    def with_lags(lags: int) -> np.ndarray:
        if panel is None:
            return _in_row_order(rows, lags)
        return (_driscoll_kraay if errors.kind == "DK" else _newey_west)(rows, panel, lags)

    counts = np.unique(each).tolist()
    meat = np.select([each[..., None] == n for n in counts], list(map(with_lags, counts)))
    if panel is None:
        return errors._replace(meat=meat, lags=each)
    spare = np.where(periods > 1, periods - 1, np.nan)
    correction = (whitening.counted - 1) / whitening.df * periods / spare
    return errors._replace(meat=meat * correction[..., None], df=spare, lags=each)


def _in_row_order(rows: Whitened, lags: int) -> np.ndarray:
    backend, z, scales = rows.backend, _dense(rows), rows.share * rows.residual
    if surely(rows.share == 0):  # deleted rows do not count as lags
        deleted = backend.cast(rows.share == 0, backend.index)
        order = backend.xp.argsort(deleted, axis=-2, stable=True)
        z, scales = (pick_rows(v, order.mT)[..., 0, :, :] for v in (z, scales))
    return for_each_target(rows, scales, lambda scale: _of_series(z, scale, lags))


def _driscoll_kraay(rows: Whitened, panel: Panel, lags: int) -> np.ndarray:
    """Newey-West, on the sum of the scores of each period."""

    def meat(scale: Array) -> Array:
        sums = summed_scores(rows, scale, panel.periods)[..., :, :]
        return _of_series(sums, rows.backend.xp.ones_like(sums[..., :1]), lags)

    return for_each_target(rows, rows.share * rows.residual, meat)


def _of_series(z: Array, scale: Array, lags: int) -> Array:
    """Moving sums that hold every score are 0, so lags past the last row add nothing."""
    n = z.shape[-2]
    return _gram_of_runs(z, scale, np.arange(n), min(lags, n) + 1) / (lags + 1)


def _newey_west(rows: Whitened, panel: Panel, lags: int) -> np.ndarray:
    """Within each unit. The units follow each other, so far apart that no moving sum spans two."""
    periods, units, order = panel
    z, length = _dense(rows), min(lags, int(np.ptp(periods[order]))) + 1
    units = np.zeros_like(periods) if units is None else units
    gaps = np.where(np.diff(units[order]) == 0, np.diff(periods[order]), length)
    places = np.append(0, np.cumsum(np.minimum(gaps, length)))
    sequence = np.full(places[-1] + 1, -1)
    sequence[places] = order

    def meat(scale: Array) -> Array:
        found = _gram_of_runs(z, scale, sequence, length)
        if lags >= length:  # each further lag adds a moving sum that holds a whole unit
            found = found + (lags + 1 - length) * gram(summed_scores(rows, scale, units))
        return found / (lags + 1)

    return for_each_target(rows, rows.share * rows.residual, meat)


def _dense(rows: Whitened) -> Array:
    if isinstance(rows.z, SparseRows):
        remedy = 'Use cov="DK", or cluster the rows by period with cov="cluster".'
        require_memory(rows.backend, 24 * math.prod(rows.z.shape), "HAC on a sparse X", remedy)
    return rows.z[..., :, :]


def _gram_of_runs(z: Array, scale: Array, sequence: np.ndarray, length: int) -> Array:
    """Of the sum of each run of so many scores, in this `sequence` of rows. -1 is a gap."""
    backend, count = backend_of(z), len(sequence) + length - 1
    step = min(max(4 * length, block_rows(z) // 2), count)
    padded = np.pad(sequence, (length - 1, length - 1 + step), constant_values=-1)

    def from_run(start: int) -> Array:
        index = backend.from_host(padded[start : start + step + length - 1])
        return _gram_of_moving_sums(z, scale, index, length=length)

    return sum(backend.map(from_run, range(0, count, step)))


@kernel
def _gram_of_moving_sums(z: Array, scale: Array, index: Array, *, length: int) -> Array:
    """For the scores at `index`, which are 0 where it is -1. Runs double until they are long."""
    backend = backend_of(z)
    inside = index >= 0
    z, scale = (backend.take_rows(v, backend.xp.where(inside, index, 0)) for v in (z, scale))
    scores = runs = z * backend.xp.where(inside[:, None], scale, 0.0)
    size = 1
    for digit in f"{length:b}"[1:]:
        runs, size = runs[..., :-size, :] + runs[..., size:, :], 2 * size
        if digit == "1":
            runs, size = runs[..., :-1, :] + scores[..., size:, :], size + 1
    return backend.inner(runs, runs)
