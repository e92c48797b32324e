"""Pictures of fits and descents, with matplotlib.

Each function takes arrays of any backend, draws on `ax` or else on a new figure, and returns
the Axes. Each shows one problem and one target.
"""

from collections.abc import Mapping
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from scipy import special

from ._analysis.infer import infer
from ._analysis.inference import Inference
from ._analysis.sweep import Sweep
from ._backends import backend_of
from ._core.design import numeric
from ._core.display import label
from ._core.frames import read_table
from ._core.metrics import mse
from ._core.model import History, LinearModel
from ._fitting.fit import fit

__all__ = [
    "band", "coefficients", "descent_path", "diagnostics", "fitted_line", "learning_rates",
    "leverage", "loss_curves", "penalty_path", "qq", "residuals",
]  # fmt: skip

_GREY = "0.45"


def fitted_line(model: LinearModel, x: Any, y: Any, ax: Axes | None = None) -> Axes:
    """The data of a one-feature model, and its line."""
    x, y = _column(x, "x"), _column(y, "y")
    slope, intercept = (_single(part, 0, "feature") for part in (model.coef, model.intercept))
    ax = _axes(ax, model._layout.column_labels(1)[0], model._layout.target_labels(1)[0])
    _dots(ax, x, y)
    ends = np.array([np.nanmin(x), np.nanmax(x)])
    ax.plot(
        ends,
        slope * ends + intercept,
        color="C1",
        label=f"slope {slope:.4g}, intercept {intercept:.4g}",
    )
    ax.legend()
    return ax


def band(inference: Inference, x: Any, kind: str = "mean", ax: Axes | None = None) -> Axes:
    """The confidence band, or with `kind="prediction"` the prediction band, over the range of x."""
    model, x = inference._model, _column(x, "x")
    _single(model.coef, 0, "feature")
    grid = np.linspace(np.nanmin(x), np.nanmax(x), 200)
    ends = _host(
        inference.interval((grid[:, None] if model._layout.feature_axis else grid).tolist(), kind)
    ).reshape(-1, 2)
    ax = _axes(ax, model._layout.column_labels(1)[0], model._layout.target_labels(1)[0])
    name = f"{100 * inference.level:.4g}% {'confidence' if kind == 'mean' else 'prediction'} band"
    ax.fill_between(
        grid, *ends.T, color="C1", alpha=0.3 if kind == "mean" else 0.12, linewidth=0, label=name
    )
    ax.legend()
    return ax


def loss_curves(runs: Any, ax: Axes | None = None) -> Axes:
    """Loss by epoch: of a model, a `History`, a `Sweep`, or a dict of labelled models."""
    curves: dict[Any, np.ndarray]
    if isinstance(runs, Sweep):
        curves = {
            f"rate {rate:.3g}": loss
            for rate, loss in zip(_host(runs.rates), _single(runs.loss, 2).T, strict=True)
        }
    else:
        named = runs if isinstance(runs, Mapping) else {None: runs}
        curves = {name: _single(_history(run).loss, 1) for name, run in named.items()}
    ax = _axes(ax, "epoch", "loss")
    colours = (
        plt.colormaps["viridis"](np.linspace(0, 0.9, len(curves)))
        if isinstance(runs, Sweep)
        else [None] * len(curves)
    )
    lines = [
        ax.plot(loss, color=colour)[0]
        for loss, colour in zip(curves.values(), colours, strict=True)
    ]
    ax.set_yscale("log")
    if len(curves) > 1:  # one run that blows up must not flatten the others
        start, least = (
            max(loss[0] for loss in curves.values()),
            min(np.nanmin(loss) for loss in curves.values()),
        )
        ax.set_ylim(least / 2 or None, min(ax.get_ylim()[1], 100 * start))
    if None not in curves:
        _legend(ax, lines, list(curves))
    return ax


def descent_path(run: LinearModel | History, x: Any, y: Any, ax: Axes | None = None) -> Axes:
    """The steps of a one-feature descent (`keep_path=True`) over the contours of the MSE."""
    history, x, y = _history(run), _column(x, "x"), _column(y, "y")
    if history.coef is None:
        raise ValueError("This run kept no path. Fit with GradientDescent(keep_path=True).")
    steps = np.column_stack(
        [_single(part, 1, "feature") for part in (history.coef, history.intercept)]
    )
    best = fit(x, y, missing="drop")
    least = mse(*(v[np.isfinite(x + y)] for v in (y, best.predict(x))))
    points = np.vstack([steps, [best.coef, best.intercept]])
    low, high = np.nanmin(points, axis=0), np.nanmax(points, axis=0)
    margin = 0.25 * np.where(high > low, high - low, 1)
    slope, intercept = np.meshgrid(*np.linspace(low - margin, high + margin, 300).T)
    x = x[np.isfinite(x + y)]
    turn, lift = slope - best.coef, intercept - best.intercept
    excess = x.var() * turn**2 + (x.mean() * turn + lift) ** 2
    ax = _axes(ax, "slope", "intercept")
    ax.contour(
        slope,
        intercept,
        least + excess,
        least + excess.max() * np.geomspace(1e-4, 1, 13),
        colors="0.75",
        linewidths=0.8,
    )
    ax.plot(*steps.T, ".-", markersize=4, linewidth=1, label="descent")
    ax.plot(best.coef, best.intercept, "*", color="C1", markersize=14, label="closed form")
    ax.legend(loc="upper left")
    return ax


def learning_rates(sweep: Sweep, ax: Axes | None = None) -> Axes:
    """The final loss at each rate of a sweep. Rates that diverged are crosses along the top."""
    order = np.argsort(_host(sweep.rates))
    rates, final = _host(sweep.rates)[order], _single(sweep.loss, 2)[-1, order]
    failed = _single(sweep.diverged, 1)[order] > 0
    ax = _axes(ax, "learning rate", "final loss")
    ax.loglog(rates[~failed], final[~failed], "o-", label="stable")
    if failed.any():
        ax.plot(
            rates[failed],
            np.full(failed.sum(), 0.96),
            "x",
            color="C3",
            transform=ax.get_xaxis_transform(),
            label="diverged",
        )
    ax.legend(loc="lower left")
    return ax


def residuals(model: LinearModel, X: Any, y: Any, ax: Axes | None = None) -> Axes:
    """Residuals against predictions. A good fit shows a level band with no pattern."""
    prediction = _single(model.predict(X), 1)
    ax = _axes(ax, "prediction", "residual")
    _dots(ax, prediction, _column(y, "y") - prediction)
    ax.axhline(0, color=_GREY, linewidth=1)
    return ax


def qq(model: LinearModel, X: Any, y: Any, weights: Any = None, ax: Axes | None = None) -> Axes:
    """Studentised residuals against normal quantiles. Normal noise lies along the line."""
    values = np.sort(_influence(model, X, y, weights)[1])
    ax = _axes(ax, "normal quantile", "studentised residual")
    _dots(ax, special.ndtri((np.arange(len(values)) + 0.5) / len(values)), values)
    ax.axline((0, 0), slope=1, color=_GREY, linewidth=1)
    return ax


def leverage(
    model: LinearModel, X: Any, y: Any, weights: Any = None, ax: Axes | None = None
) -> Axes:
    """Studentised residuals against leverage. The three rows of most influence are numbered."""
    hat, values, rows = _influence(model, X, y, weights)
    ax = _axes(ax, "leverage", "studentised residual")
    _dots(ax, hat, values)
    ax.axhline(0, color=_GREY, linewidth=1)
    for i in np.argsort(values**2 * hat / (1 - hat))[-3:]:
        ax.annotate(
            str(rows[i]),
            (hat[i], values[i]),
            xytext=(-4, 3),
            textcoords="offset points",
            ha="right",
        )
    return ax


def diagnostics(model: LinearModel, X: Any, y: Any, weights: Any = None, axes: Any = None) -> Any:
    """`residuals`, `qq` and `leverage` on three Axes, which are returned."""
    axes = plt.subplots(1, 3, figsize=(12, 3.6), layout="constrained")[1] if axes is None else axes
    residuals(model, X, y, axes[0])
    qq(model, X, y, weights, axes[1])
    leverage(model, X, y, weights, axes[2])
    return axes


def coefficients(inference: Inference, ax: Axes | None = None) -> Axes:
    """Each coefficient with its confidence interval. The intercept is left out."""
    skip = int(inference._model._fit_intercept)
    values = _single(inference.params, 1)[skip:]
    low, high = _host(inference.conf_int).reshape(-1, 2)[skip:].T
    if ax is None:
        ax = plt.subplots(figsize=(6.4, 1.2 + 0.25 * len(values)), layout="constrained")[1]
    _axes(ax, f"coefficient, with {100 * inference.level:.4g}% interval", "")
    places = -np.arange(len(values))
    ax.set_ylim(0.4 - len(values), 0.6)
    ax.axvline(0, color=_GREY, linewidth=1)
    ax.hlines(places, low, high)
    ax.plot(values, places, "o", markersize=4)
    ax.set_yticks(places, [label(name) for name in inference.names[skip:]], parse_math=False)
    return ax


def penalty_path(path: LinearModel, ax: Axes | None = None) -> Axes:
    """Each coefficient of a `fit_path` against its penalty."""
    name = next((name for name in ("l1", "l2") if np.ndim(_host(getattr(path, name))) == 1), None)
    if name is None or len(path._batch) != 1:
        raise ValueError("penalty_path draws the result of fit_path on one problem.")
    grid, coef = _host(getattr(path, name)), _single(path._line[0], 2)
    order = np.argsort(grid)
    ax = _axes(ax, name, "coefficient")
    lines = ax.plot(grid[order], coef[order])
    ax.set_xscale(
        *(("log",) if grid.min() > 0 else ("symlog",)),
        **({} if grid.min() > 0 else {"linthresh": grid[grid > 0].min(initial=1)}),
    )
    if len(lines) <= 10:
        _legend(ax, lines, path._layout.column_labels(len(lines)))
    return ax


def _host(values: Any, name: str = "values") -> np.ndarray:
    array = numeric(values, read_table(values, name), name, None)
    return backend_of(array).to_host(array).astype(np.float64)


def _single(values: Any, ndim: int, *more: str) -> np.ndarray:
    """The first `ndim` axes of an array whose others must have length 1."""
    array = _host(values)
    if np.prod(array.shape[ndim:]) != 1:
        raise ValueError(
            f"This picture shows one {', one '.join(['problem', *more])} and one target. Pick one "
            "with model[i], or fit one."
        )
    return array.reshape(array.shape[:ndim])


def _column(values: Any, name: str) -> np.ndarray:
    return _single(_host(values, name), 1, "feature")


def _history(run: LinearModel | History) -> History:
    history = run.history if isinstance(run, LinearModel) else run
    if not isinstance(history, History):
        raise ValueError("There is no history to draw. Fit with solver=GradientDescent().")
    return history


def _influence(model: LinearModel, X: Any, y: Any, weights: Any) -> tuple[np.ndarray, ...]:
    """The leverage, studentised residual and number of each row that has them."""
    result = infer(model, X, y, weights)
    hat, cooks = _single(result.leverage, 1), _single(result.cooks, 1)
    rows = np.flatnonzero((hat > 0) & np.isfinite(cooks))
    sign = np.sign(_column(y, "y") - _single(model.predict(X), 1))[rows]
    return hat[rows], sign * np.sqrt(cooks[rows] * hat.sum() * (1 - hat[rows]) / hat[rows]), rows


def _axes(ax: Axes | None, x_name: object, y_name: object) -> Axes:
    ax = ax or plt.subplots(layout="constrained")[1]
    ax.set_xlabel(label(x_name), parse_math=False)
    ax.set_ylabel(label(y_name), parse_math=False)
    return ax


def _dots(ax: Axes, x: np.ndarray, y: np.ndarray) -> None:
    crowded = len(x) > 1000
    ax.plot(
        x,
        y,
        ".",
        color="C0",
        markersize=3 if crowded else 6,
        alpha=0.3 if crowded else 0.8,
        rasterized=crowded,
    )


def _legend(ax: Axes, lines: Any, names: Any) -> None:
    legend = ax.legend(lines, ["name"] * len(lines), fontsize="small", ncols=1 + len(lines) // 8)
    for text, name in zip(legend.get_texts(), names, strict=True):  # a leading _ or a $ stays text
        text.set(text=label(name), parse_math=False)
