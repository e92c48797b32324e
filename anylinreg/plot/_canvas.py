"""What every picture needs: values on the host, and Axes whose text stays text."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes

from .._backends import backend_of
from .._inputs.categories import numeric
from .._inputs.frames import read_table
from .._model.display import label

GREY = "0.45"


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


def dots(ax: Axes, x: np.ndarray, y: np.ndarray) -> None:
    crowded = len(x) > 1000
    size, alpha = (3, 0.3) if crowded else (6, 0.8)
    ax.plot(x, y, ".", color="C0", markersize=size, alpha=alpha, rasterized=crowded)


def legend(ax: Axes, lines: Any, names: Any) -> None:
    box = ax.legend(lines, ["name"] * len(lines), fontsize="small", ncols=1 + len(lines) // 8)
    for text, name in zip(box.get_texts(), names, strict=True):  # a leading _ or a $ stays text
        text.set(text=label(name), parse_math=False)
