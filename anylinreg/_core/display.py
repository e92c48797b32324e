"""Plain-text tables and the description of a model."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._backends import backend_of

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
    coef, intercept = map(backend.read, model._line)
    facts = [backend.describe(model.coef), str(model.coef.dtype).rpartition(".")[2]]
    if model._batch or coef is None or intercept is None:
        return (
            f"LinearModel({', '.join(facts)}, batch={model._batch}, coef of shape "
            f"{tuple(model.coef.shape)})"
        )
    for name in ("n_rows", "rank", "l1", "l2"):
        value = getattr(model, name)
        if value is not None and (
            name in ("n_rows", "rank") or not isinstance(value, float) or value
        ):
            shown = (
                value
                if isinstance(value, float)
                else np.array2string(backend.to_host(value), precision=4, threshold=6)
            )
            facts.append(f"{name}={shown}")
    if model.converged is not None and not model.converged:
        facts.append("not converged")

    p, k = coef.shape
    layout = model._layout
    names, targets = layout.column_labels(p), layout.target_labels(k)
    lines = [["", *map(label, targets[:_MOST_TARGETS])]]
    for name, values in zip(
        ["intercept", *names], [*intercept, *coef[:_MOST_FEATURES]], strict=False
    ):
        lines.append([label(name), *(f"{value:.6g}" for value in values[:_MOST_TARGETS])])
    more = [
        f"{size - most} more {what}"
        for size, most, what in ((p, _MOST_FEATURES, "features"), (k, _MOST_TARGETS, "targets"))
        if size > most
    ]
    return f"LinearModel({', '.join(facts)})\n{text_table(lines)}" + (
        f"\n... and {' and '.join(more)}" if more else ""
    )
