"""What every picture needs: values on the host, and Axes whose text stays text."""

import math
from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.cbook import normalize_kwargs
from matplotlib.legend import Legend
from matplotlib.lines import Line2D
from matplotlib.typing import ColorType

from .._backends import backend_of
from .._inputs.categories import numeric
from .._inputs.columns import read_table
from .._model.display import label

GREY = "0.45"
DASHES = ("-", "--", ":", "-.")
MOST_STYLES = 10 * len(DASHES)


def on_host(values: Any, name: str = "values") -> np.ndarray:
    array = numeric(values, read_table(values, name), name, None)
    return backend_of(array).to_host(array).astype(np.float64)


def single(values: Any, ndim: int, *more: str) -> np.ndarray:
    """The first `ndim` axes of an array whose others must have length 1."""
    array = on_host(values)
    if np.prod(array.shape[ndim:]) != 1:
        raise ValueError(
            f"This picture shows one {', one '.join(['problem', *more])} and one target. Pick one "
            "with model[i], or fit one."
        )
    return array.reshape(array.shape[:ndim])


def one_column(values: Any, name: str) -> np.ndarray:
    return single(on_host(values, name), 1, "feature")


def labelled_axes(ax: Axes | None, x_name: object, y_name: object) -> Axes:
    ax = ax or plt.subplots(layout="constrained")[1]
    ax.set_xlabel(label(x_name), parse_math=False)
    ax.set_ylabel(label(y_name), parse_math=False)
    return ax


def dots(ax: Axes, x: np.ndarray, y: np.ndarray, color: ColorType = "C0") -> None:
    """The rows, above any band and beneath every line."""
    crowded = len(x) > 1000
    size, alpha = (3, 0.3) if crowded else (6, 0.8)
    ax.plot(x, y, ".", color=color, markersize=size, alpha=alpha, rasterized=crowded, zorder=1.5)


def line_style(style: dict[str, Any], **defaults: Any) -> dict[str, Any]:
    """The caller's keywords over the defaults. Short forms such as `lw` count too."""
    return defaults | normalize_kwargs(style, Line2D)


def distinct_styles(count: int) -> list[dict[str, Any]]:
    """Ten colours, and then the same ten with each other kind of dash."""
    return [{"color": f"C{i % 10}", "linestyle": DASHES[i // 10 % 4]} for i in range(count)]


def update_legend(ax: Axes, loc: Any = None) -> None:
    """List everything on the Axes that has a label."""
    if ax.get_legend_handles_labels()[0]:
        ax.legend(loc=loc)


def legend(ax: Axes, lines: Sequence[Line2D], names: Sequence[object]) -> Legend:
    """Name the lines. A long list goes beside the Axes, if the layout will make room there."""
    beside = len(lines) > 10 and ax.figure.figure.get_layout_engine() is not None
    place: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1)} if beside else {}
    columns = math.ceil(len(lines) / (20 if beside else 14))
    box = ax.legend(
        lines, ["name"] * len(lines), fontsize="small", ncols=columns, labelspacing=0.3, **place
    )
    for text, name in zip(box.get_texts(), names, strict=True):  # a leading _ or a $ stays text
        text.set(text=label(name), parse_math=False)
    return box
