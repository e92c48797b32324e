"""Pictures of estimates with their confidence intervals, of one result or several."""

from collections.abc import Hashable, Iterable
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from .._inference.inference import Inference
from .._inference.levels import Series, series_of
from .._inference.several import Results, named_results, names_to_show, place_of
from .._model.display import label
from ._canvas import GREY, labelled_axes, legend, on_host, single

_MARKERS = "os^Dv<>"


def coefficients(
    inference: Results,
    ax: Axes | None = None,
    *,
    keep: Hashable | Iterable[Hashable] | None = None,
    drop: Hashable | Iterable[Hashable] | None = None,
) -> Axes:
    """Draw each coefficient with its confidence interval.

    One that the data do not identify is marked "collinear", and has no dot.

    Parameters
    ----------
    inference : Inference, or list or dict of those
        Results of `infer`, whose `level` is the intervals' coverage. Keys go in the legend.
    ax : Axes, optional
        See `anylinreg.plot`.
    keep, drop : name or list of names, optional
        The parameters to draw, in this order, and those to leave out. The name of a category or a
        term stands for all its columns. By default, all but the intercept are drawn.

    Returns
    -------
    Axes
        The Axes drawn on.

    Raises
    ------
    ValueError
        If a model has several problems or targets, or none has a name in `keep` or `drop`.

    Examples
    --------
    >>> X, y, _ = alr.data.simulate(50, 3)
    >>> ax = alr.plot.coefficients(alr.infer(alr.fit(X, y)), keep=["x2", "x0"])
    """
    results = named_results(inference, "coefficients")
    shown = names_to_show(list(results.values()), keep, drop)
    if keep is None and any(result._whitening.intercept for result in results.values()):
        shown.pop("intercept", None)
    if ax is None:
        height = 1.2 + len(shown) * (0.13 + 0.12 * len(results))
        ax = plt.subplots(figsize=(6.4, height), layout="constrained")[1]
    labelled_axes(ax, f"coefficient, with {_coverage(results.values())}", "")
    ax.set_ylim(0.4 - len(shown), 0.6)
    ax.axvline(0, color=GREY, linewidth=1)
    dots = []
    for number, (result, shift) in enumerate(
        zip(results.values(), _shifts(len(results)), strict=True)
    ):
        found = {
            line: i for line, key in enumerate(shown) if (i := place_of(result, key)) is not None
        }
        places, rows = -np.array(list(found)) - shift, list(found.values())
        values, low, high, identified = _estimates(result, rows)
        ax.hlines(places, low, high, color=f"C{number}")
        dots += ax.plot(values[identified], places[identified], **_dot_style(number))
        for place, i in zip(places[~identified], np.compress(~identified, rows), strict=True):
            word = result._dropped.get(i, "collinear")  # its estimate is one of many
            ax.annotate(f" {word}", (0, place), color=GREY, va="center", fontsize="small")
    ax.set_yticks(-np.arange(len(shown)), list(map(label, shown.values())), parse_math=False)
    if len(results) > 1:
        legend(ax, dots, list(results))
    return ax


def event_study(results: Results, term: str | None = None, ax: Axes | None = None) -> Axes:
    """Draw the estimates of an `i()` term against its levels, with the reference at zero.

    Parameters
    ----------
    results : Inference, or list or dict of those
        Results of `infer` for formulas. Keys go in the legend.
    term : str, optional
        The category, such as "year"; or the whole term, such as "i(year, treated, ref=2006)" or
        "treated:C(year, Treatment(2006))". Leave it out if the formula has one such term.
    ax : Axes, optional
        See `anylinreg.plot`.

    Returns
    -------
    Axes
        The Axes drawn on.

    Raises
    ------
    ValueError
        If a formula lacks the term or has several that match, or a model has several targets.

    Examples
    --------
    >>> import pandas as pd
    >>> state, year = np.divmod(np.arange(60), 5)
    >>> y = (state < 6) * (year > 2) + np.sin(np.arange(60)) / 5
    >>> panel = pd.DataFrame({"state": state, "year": year, "treated": state < 6, "y": y})
    >>> result = alr.infer("y ~ i(year, treated, ref=2) | state + year", panel, clusters="state")
    >>> ax = alr.plot.event_study(result, "year")
    """
    named = named_results(results, "event_study")
    series = [_without_codes(series_of(result, term)) for result in named.values()]
    ax = labelled_axes(ax, series[0].category, f"estimate, with {_coverage(named.values())}")
    x_of, step = _level_axis(ax, series)
    ax.axhline(0, color=GREY, linewidth=1)
    for level in dict.fromkeys(level for each in series for level in each.references):
        ax.axvline(x_of[level], color=GREY, linewidth=1, linestyle=":")
    dots = []
    for number, (result, own, shift) in enumerate(
        zip(named.values(), series, _shifts(len(series)), strict=True)
    ):
        x, zero = (
            np.array([x_of[v] for v in levels]) + shift * step
            for levels in (own.places, own.references)
        )
        values, low, high, identified = _estimates(result, list(own.places.values()))
        ax.vlines(x, low, high, color=f"C{number}")
        dots += ax.plot(x[identified], values[identified], **_dot_style(number))
        ax.plot(zero, 0 * zero, markerfacecolor="white", **_dot_style(number))
        for place in x[~identified]:
            ax.annotate(
                " collinear",
                (place, 0),
                color=GREY,
                rotation=90,
                ha="center",
                va="bottom",
                fontsize="small",
            )
        ax.update_datalim([(place, 0) for place in x])
    if len(named) > 1:
        legend(ax, dots, list(named))
    return ax


def _as_numbers(levels: Iterable[Any]) -> dict[Any, float] | None:
    """The value of each level, if all are numbers or the text of numbers."""
    try:
        return {level: float(level) for level in levels}
    except (TypeError, ValueError):
        return None


def _without_codes(series: Series) -> Series:
    """A reference far beyond the other levels is a code, such as -1000 for never treated."""
    if not (series.references[1:] and (values := _as_numbers(series.levels))):
        return series
    own = [values[level] for level in series.places]
    reach = 2 * (max(own) - min(own)) + 10
    codes = [v for v in series.references if not min(own) - reach <= values[v] <= max(own) + reach]
    levels, references = ([v for v in each if v not in codes] for each in series[1:3])
    return series._replace(levels=levels, references=references)


def _level_axis(ax: Axes, series: list[Series]) -> tuple[dict[Any, float], float]:
    """Where each level stands, and the least gap. Numbers stand at their values."""
    levels: list[Any] = list(dict.fromkeys(level for each in series for level in each.levels))
    if values := _as_numbers(levels):
        gaps = np.diff(sorted(values.values()))
        if gaps.size and gaps.max() <= 20 * gaps.min():
            whole = all(v % 1 == 0 for v in values.values())
            ax.xaxis.set_major_locator(MaxNLocator(integer=whole))
            return values, float(gaps.min())
        levels.sort(key=values.__getitem__)
    shown = range(0, len(levels), -(-len(levels) // 12))
    ax.set_xticks(shown, [label(levels[i]) for i in shown], parse_math=False)
    ax.tick_params("x", labelrotation=45 * any(len(label(level)) > 5 for level in levels))
    return {level: i for i, level in enumerate(levels)}, 1.0


def _estimates(result: Inference, rows: list[int]) -> tuple[np.ndarray, ...]:
    """Of some parameters: the values, the ends of their intervals, and which are identified."""
    values = single(result.params, 1)[rows]
    low, high = on_host(result.conf_int).reshape(-1, 2)[rows].T
    return values, low, high, result._whitening.identified.ravel()[rows]


def _coverage(results: Iterable[Inference]) -> str:
    levels = dict.fromkeys(f"{100 * result.level:.4g}%" for result in results)
    return f"{' or '.join(levels)} interval"


def _shifts(count: int) -> np.ndarray:
    """Of each result's dots, so that they stand side by side."""
    return (np.arange(count) - (count - 1) / 2) * min(0.2, 0.7 / count)


def _dot_style(number: int) -> dict[str, Any]:
    marker = _MARKERS[number % len(_MARKERS)]
    return {"color": f"C{number}", "marker": marker, "markersize": 4, "linestyle": "none"}
