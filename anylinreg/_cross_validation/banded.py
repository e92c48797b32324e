"""Banded ridge: search for a penalty for each band of columns.

Given the ratios of those penalties, one decomposition scores every overall strength, for all
targets. So only the ratios need a search. It is a pattern search on their logarithms: the next try
is the one that most targets have as a neighbour of their best so far.
"""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice, product
from typing import NamedTuple

import numpy as np

from .._backends import Array
from .._compress.compressed import Compressed
from .._matrix.elementary import either, joined
from .._objective.penalty import Objective
from .._progress import progress_bar
from .._solvers.choose import Data
from .._solvers.iterative.centred import centred_rows
from .._solvers.solution import Solution, with_targets
from .grids import column_widths
from .scores import Tuning, extended, scorers, to_compare

_TRIES_PER_BAND = 4
_STEPS = {2.0: 1.0, 1.0: 0.6, 0.5: 0.1}
"""In decades, each with the worth of a vote for it."""
_FAVOUR, _SPAN = 2, 6
"""Each band is tried with the others so many decades heavier. Beyond the span, one is as good as
left out."""
_STRENGTHS = 10 ** (np.arange(-900, 900) / 3)
_MARGIN, _OUTLIERS = 0.7, 0.02
"""A try scores the strengths that its voters have, but for this share at each end, and so many
decades beyond."""

type Ratios = tuple[float, ...]
"""For each band, the decades by which its penalty exceeds the lightest."""


class Banded(NamedTuple):
    solution: Solution
    strength: Array
    """(..., 1, k), or (..., 1, 1) without `per_target`."""
    ratios: Array
    """(..., bands, k) or (..., bands, 1). The penalties are `strength * ratios`."""
    grid: Array
    """(g, bands)."""
    errors: Array
    """(..., g, k)."""


class _Ratios:
    """Those that have been tried, and the best so far of each problem, or of each target."""

    def __init__(self, balance: np.ndarray, grid: np.ndarray | None) -> None:
        self.balance, self.grid = balance, grid
        self.tried: list[Ratios] = []
        self.error = self.strength = self._unexplained = np.full((1, 1), np.inf)
        self.number = np.zeros((1, 1), int)

    def tries(self) -> Iterator[tuple[Ratios, np.ndarray | None]]:
        """Each with the strengths to score. It must be recorded before the next is asked for."""
        count = len(self.balance)
        for ratios in dict.fromkeys([(0.0,) * count, self._within_span(self.balance)]):
            yield ratios, self.grid
        for others in 1 - np.eye(count):
            if (ratios := self._within_span(self.balance + _FAVOUR * others)) not in self.tried:
                yield ratios, self._strengths(ratios, range(len(self.tried)))
        while votes := self._votes():
            ratios = max(votes, key=lambda ratios: sum(votes[ratios].values()))
            yield ratios, self._strengths(ratios, votes[ratios])

    def record(self, ratios: Ratios, grid: np.ndarray, errors: np.ndarray) -> np.ndarray:
        """Returns where these errors, (..., g, k), hold a new best."""
        least, at = errors.min(axis=-2, keepdims=True), errors.argmin(axis=-2, keepdims=True)
        better = (least < self.error) | (not self.tried)
        if not self.tried:
            self._unexplained = errors[..., grid.argmax(), None, :]
        self.error = np.where(better, least, self.error)
        self.strength = np.where(better, grid[at], self.strength)
        self.number = np.where(better, len(self.tried), self.number)
        self.tried.append(ratios)
        return better

    def _say(self) -> np.ndarray:
        """A target that no penalty predicts has little."""
        with np.errstate(invalid="ignore"):  # a constant one has no error
            return np.nan_to_num(1 - self.error / self._unexplained).clip(1e-3, 1)

    def _votes(self) -> dict[Ratios, dict[int, float]]:
        """For each untried neighbour, those that it gets from the targets at each try."""
        votes: dict[Ratios, dict[int, float]] = {}
        says = np.bincount(self.number.ravel(), self._say().ravel())
        moves = np.roll(np.eye(len(self.balance)), -len(self.tried), axis=0)  # bands take turns
        for number in np.flatnonzero(says).tolist():
            for step, move, way in product(_STEPS, moves, (1, -1)):
                ratios = self._within_span(self.tried[number] + way * step * move)
                if ratios not in self.tried:
                    votes.setdefault(ratios, {}).setdefault(number, _STEPS[step] * says[number])
        return votes

    def _within_span(self, decades: np.ndarray) -> Ratios:
        decades = np.minimum(decades, self.balance + (decades - self.balance).min() + _SPAN)
        return tuple((decades - decades.min()).tolist())

    def _strengths(self, ratios: Ratios, voters: Iterable[int]) -> np.ndarray:
        """Such that the band which is least held keeps about the penalty that it has."""
        shifts = np.min(self.tried - self.balance, axis=1) - np.min(ratios - self.balance)
        own = np.isin(self.number, list(voters))
        wanted, shares = np.log10(self.strength[own]) + shifts[self.number[own]], self._say()[own]
        ends = np.quantile(
            wanted, [_OUTLIERS, 1 - _OUTLIERS], method="inverted_cdf", weights=shares
        )
        grid = _STRENGTHS if self.grid is None else self.grid
        beyond = abs(np.log10(grid) - np.log10(grid).clip(*ends))
        return grid[beyond <= beyond.min() + _MARGIN]


def search_bands(
    search: Tuning, bands: np.ndarray, per_target: bool, data: Data, objective: Objective
) -> Banded:
    """`bands` has the number of each column's band."""
    backend, given, quiet = data.backend, objective.penalty.weights, search._replace(progress=False)
    on_device = partial(backend.from_host, dtype=backend.widest_float)
    methods = scorers(quiet, data, objective)
    best = _Ratios(_balance(data, objective, bands), search.grid)
    count, grids, errors, solution = 2 + _TRIES_PER_BAND * len(best.balance), [], [], None
    with progress_bar(search.progress, total=count, unit="try") as bar:
        for ratios, strengths in islice(best.tries(), count):
            weights = on_device(10 ** np.array(ratios)[None, bands])
            weights = weights if given is None else weights * given
            own = objective.with_penalty(weights=weights) if any(ratios) else objective
            grid, found, solve, _ = extended(
                quiet._replace(grid=strengths), methods, own, data.single
            )
            better = best.record(ratios, grid, to_compare(found, per_target))
            if better.any():  # it is solved now, while its decomposition is at hand
                l2 = np.where(better, best.strength, best.strength[better].max())
                fits = solve(own.with_penalty(l2=on_device(l2)))
                solution = _either(backend.from_host(better), fits, solution or fits)
            grids.append(grid[:, None] * 10 ** np.array(ratios))
            errors.append(found)
            bar.update(1)
    assert solution is not None
    chosen = 10 ** np.array(best.tried)[best.number[..., 0, :]].mT
    strength, chosen, grid = map(on_device, (best.strength, chosen, np.concatenate(grids)))
    return Banded(solution, strength, chosen, grid, joined(errors, -2))


def _either(flags: Array, new: Solution, old: Solution) -> Solution:
    return with_targets([new, old], lambda pair: either(flags, *pair))


def _balance(data: Data, objective: Objective, bands: np.ndarray) -> np.ndarray:
    """The decade of the typical variance in each band, from that of the narrowest. Penalties in
    these ratios are free of the bands' units."""
    if objective.penalty.scaled:
        return np.zeros(bands.max() + 1)
    spreads = _spreads(data, objective)
    live = (own[own > 0] for own in (spreads[..., bands == b] for b in range(bands.max() + 1)))
    decades = np.array([2 * np.log10(np.median(own)) if own.size else np.nan for own in live])
    return np.nan_to_num(np.round(decades - np.fmin.reduce(decades)), posinf=0)


def _spreads(data: Data, objective: Objective) -> np.ndarray:
    if isinstance(data, Compressed):
        return column_widths(data, objective)
    if data.X.is_sparse:
        return data.backend.to_host(centred_rows(data, objective).spread)
    weight, sums = data.total(lambda block: (block.weight(), block.sum(block.X)))
    origins = sums / weight if objective.intercept else None, None
    (squares,) = data.total(lambda block: (block.squares(block.X),), origins)
    return data.backend.to_host(squares / weight) ** 0.5
