"""Pictures against the penalty: of the coefficients, and of the error on held-out rows."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from .._api.cross_validate import CrossValidation
from .._model.model import LinearModel
from ._canvas import (
    GREY,
    MOST_STYLES,
    distinct_styles,
    labelled_axes,
    legend,
    line_style,
    on_host,
    single,
    update_legend,
)


def penalty_path(path: LinearModel, ax: Axes | None = None) -> Axes:
    """Draw each coefficient against the penalty.

    The legend names up to 40 features. If there are more, it names those whose coefficients grow
    largest, and the rest are pale grey.

    Parameters
    ----------
    path : LinearModel
        The result of `fit_path`.
    ax : Axes, optional
        See `anylinreg.plot`.

    Returns
    -------
    Axes
        The Axes drawn on.

    Raises
    ------
    ValueError
        If `path` has no grid of penalties, or has several problems or targets.

    Examples
    --------
    >>> X, y, _ = alr.data.simulate(50, 3)
    >>> ax = alr.plot.penalty_path(alr.fit_path(X, y, l1=np.geomspace(0.01, 10, 20)))
    """
    name = next((name for name in ("l1", "l2") if np.ndim(on_host(getattr(path, name))) == 1), None)
    if name is None or len(path._batch) != 1:
        raise ValueError("penalty_path draws the result of fit_path on one problem.")
    grid, coef = on_host(getattr(path, name)), single(path._line[0], 2)
    order = np.argsort(grid)
    own_figure, ax = ax is None, labelled_axes(ax, name, "coefficient")
    lines = ax.plot(grid[order], coef[order], color="0.8", zorder=1.5)
    named = np.sort(np.argsort(-abs(coef).max(axis=0), kind="stable")[:MOST_STYLES])
    for j, look in zip(named, distinct_styles(len(named)), strict=True):
        lines[j].set(zorder=2, **look)
    _penalty_axis(ax, grid)
    columns = path._layout.column_labels(len(lines))
    box = legend(ax, [lines[j] for j in named], [columns[j] for j in named])
    if len(named) < len(lines):
        box.set_title(f"the largest {len(named)} of {len(lines)}")
    if own_figure and len(named) > 10:  # the legend is beside the Axes, and must not squeeze them
        figure = ax.figure.figure
        figure.set_figwidth(figure.get_figwidth() + box.get_window_extent().width / figure.dpi)
    return ax


def cross_validation(result: CrossValidation, ax: Axes | None = None, **style: Any) -> Axes:
    """Draw the error on held-out rows against the penalty, with a dot at the one that was chosen.

    Each problem gets a curve, for the mean over its targets. If each target had its own choice,
    each gets a curve. With bands, it is the least error for each penalty of the lightest band.

    Parameters
    ----------
    result : CrossValidation
        The result of `fit_cv`.
    ax, **style
        See `anylinreg.plot`.

    Returns
    -------
    Axes
        The Axes drawn on.

    Examples
    --------
    >>> X, y, _ = alr.data.simulate(60, 20, noise=5)
    >>> ax = alr.plot.cross_validation(alr.fit_cv(X, y))
    """
    grid, errors, best = map(on_host, (result.grid, result.errors, result.best))
    grid, best = (grid.min(axis=1), best.min(axis=0)) if grid.ndim > 1 else (grid, best)
    by_target = result.model._layout.target_axis and errors.ndim == best.ndim + 1
    errors = errors if errors.ndim == best.ndim + 1 else errors.mean(axis=-1)
    if result.grid.ndim > 1:
        thirds = np.round(3 * np.log10(grid))
        errors = np.array([errors[thirds == each].min(axis=0) for each in np.unique(thirds)])
        grid = 10 ** (np.unique(thirds) / 3)
    errors, order = errors.reshape(len(grid), -1), np.argsort(grid)
    chosen = abs(grid[:, None] - best.ravel()).argmin(axis=0)
    ax = labelled_axes(ax, result._name, "held-out mean squared error")
    few = best.size <= MOST_STYLES
    looks = distinct_styles(best.size) if few else [{"color": "0.8", "linewidth": 0.5}] * best.size
    lines = []
    for j, look in enumerate(looks if best.size > 1 else [{}]):
        lines += ax.plot(grid[order], errors[order, j], **line_style(style, **look))
    colors = [line.get_color() for line in lines] if few else "C0"
    ax.scatter(grid[chosen], errors[chosen, range(best.size)], 36 if few else 9, colors, zorder=3)
    _penalty_axis(ax, grid)
    if best.size == 1:
        ax.axvline(best.item(), color=GREY, linestyle=":", label=f"best: {best.item():.3g}")
        update_legend(ax)
    elif few:
        legend(
            ax, lines, [_curve_name(result.model, at, by_target) for at in np.ndindex(best.shape)]
        )
    return ax


def _curve_name(model: LinearModel, at: tuple[int, ...], by_target: bool) -> str:
    problem = at[: len(model._batch)]
    parts = [f"problem {', '.join(map(str, problem))}"] * bool(problem)
    if by_target:
        parts.append(str(model._layout.target_labels(at[-1] + 1)[at[-1]]))
    return ", ".join(parts)


def _penalty_axis(ax: Axes, grid: np.ndarray) -> None:
    if grid.min() > 0:
        ax.set_xscale("log")
    else:
        ax.set_xscale("symlog", linthresh=grid[grid > 0].min(initial=1))
