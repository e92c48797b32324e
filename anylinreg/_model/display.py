"""Plain-text tables and the description of a model."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._backends import backend_of, read
from .._inputs.layout import Layout

_MOST_FEATURES, _MOST_TARGETS = 20, 6


def label(name: object) -> str:
    """A user's name for a column, with control characters made visible."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(name))


def text_table(rows: Sequence[Sequence[str]]) -> str:
    """Cells in columns: the first aligned left, and the others right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip()
        for row in rows
    )


def describe_model(model: Any) -> str:
    """A header with the facts of the fit and, for a single problem, its coefficients."""
    if not hasattr(model.coef, "shape"):  # a transform's placeholders
        return f"LinearModel(coef={model.coef!r}, intercept={model.intercept!r})"
    backend = backend_of(model.coef)
    coef, intercept = map(read, model._line)
    facts = [backend.describe(model.coef), str(model.coef.dtype).rpartition(".")[2]]
    if model._batch or coef is None or intercept is None:
        facts += [f"batch={model._batch}", f"coef of shape {tuple(model.coef.shape)}"]
        return f"LinearModel({', '.join(facts)})"
    for name in ("n_rows", "rank", "l1", "l2"):
        value = getattr(model, name)
        if isinstance(value, float):
            facts += [f"{name}={value}"] if value else []
        elif value is not None:
            shown = np.array2string(backend.to_host(value), precision=4, threshold=6)
            facts.append(f"{name}={shown}")
    facts += [f"effects of {label(c.name)} ({len(c.labels):,})" for c in model._categories]
    if model.converged is not None and not model.converged:
        facts.append("not converged")
    return f"LinearModel({', '.join(facts)})\n{_parameter_table(model._layout, coef, intercept)}"


def _parameter_table(layout: Layout, coef: np.ndarray, intercept: np.ndarray) -> str:
    p, k = coef.shape
    names = ["intercept", *layout.column_labels(p)[:_MOST_FEATURES]]
    lines = [["", *map(label, layout.target_labels(k)[:_MOST_TARGETS])]]
    for name, values in zip(names, [*intercept, *coef[:_MOST_FEATURES]], strict=True):
        lines.append([label(name), *(f"{value:.6g}" for value in values[:_MOST_TARGETS])])
    hidden = {"features": p - _MOST_FEATURES, "targets": k - _MOST_TARGETS}
    more = " and ".join(f"{count} more {what}" for what, count in hidden.items() if count > 0)
    return text_table(lines) + (f"\n... and {more}" if more else "")
