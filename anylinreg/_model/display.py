"""Names, numbers and tables as text or HTML, and the description of a model."""

import html
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._backends import backend_of, is_array, read
from .._inputs.layout import Layout
from .origin import Origin

_MOST_FEATURES, _MOST_TARGETS = 20, 6


def label(name: object) -> str:
    """A user's name for a column, with control characters made visible."""
    if isinstance(name, np.datetime64):
        return str(np.datetime_as_string(name, unit="auto"))
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(name))


def origin_labels(origin: Origin | None, at: tuple[int, ...] = ()) -> list[str]:
    """Such as "town=ely", for each label of the group or window `at`."""
    if origin is None:
        return []
    return [
        f"{label(origin.unit if name is None else name)}={label(values[at])}"
        for name, values in zip(origin.names, origin.labels, strict=True)
    ]


def p_value(p: Any) -> str:
    """One that is too small for its float is shown as a bound, and never as 0."""
    least = 1e-37 if isinstance(p, np.float32) else 1e-300
    return f"<{least}" if p < least else f"{p:.3g}"


def numbers(values: Any, show: Callable[[Any], str] = "{:.6g}".format) -> str:
    """A number or an array of any library, without the name of its type."""
    values = backend_of(values).to_host(values) if is_array(values) else values
    return np.array2string(
        np.asarray(values), separator=", ", formatter={"all": show}, threshold=24
    )


def text_table(rows: Sequence[Sequence[str]]) -> str:
    """Cells in columns: the first aligned left, and the others right."""
    return tabulated(rows, "plain")


def html_table(caption: str, rows: Sequence[Sequence[str]]) -> str:
    """The first row is the header."""
    markup = tabulated(rows[1:], "html", rows[0])
    return markup.replace("<table>", f"<table><caption>{html.escape(caption)}</caption>", 1)


def tabulated(
    rows: Sequence[Sequence[str]], style: str, header: Sequence[str] = (), align: str = "right"
) -> str:
    """In one of tabulate's styles. Cells stay as they are written."""
    from tabulate import tabulate

    alignment = {"colglobalalign": align, "colalign": ("left",)} if rows else {}
    return str(tabulate(rows, header, style, disable_numparse=True, **alignment))


def in_notebook(markup: str) -> str:
    """These classes keep a notebook from typesetting a name with dollar signs in it."""
    return f'<div class="tex2jax_ignore mathjax_ignore">{markup}</div>'


def describe_model(model: Any) -> str:
    """A header with the facts of the fit and, for a single problem, its coefficients."""
    header, cells, more = _description(model)
    return "\n".join(filter(None, [header, text_table(cells), more]))


def model_html(model: Any) -> str:
    """The same for a notebook."""
    header, cells, more = _description(model)
    if not cells:
        return in_notebook(f"<pre>{html.escape(header)}</pre>")
    return in_notebook(html_table(header, cells) + more)


def _description(model: Any) -> tuple[str, list[list[str]], str]:
    """The header, the cells of the table, and a line on what they leave out."""
    if not hasattr(model.coef, "shape"):  # a transform's placeholders
        return f"LinearModel(coef={model.coef!r}, intercept={model.intercept!r})", [], ""
    backend = backend_of(model.coef)
    coef, intercept = map(read, model._line)
    facts = [backend.describe(model.coef), str(model.coef.dtype).rpartition(".")[2]]
    if model._batch or coef is None or intercept is None:
        facts += [f"batch={model._batch}", f"coef of shape {tuple(model.coef.shape)}"]
        return f"LinearModel({', '.join(facts)})", [], ""
    if model._origin and model._origin.labels[0].ndim == 0:
        facts += origin_labels(model._origin)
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
    return f"LinearModel({', '.join(facts)})", *_parameter_table(model._layout, coef, intercept)


def _parameter_table(
    layout: Layout, coef: np.ndarray, intercept: np.ndarray
) -> tuple[list[list[str]], str]:
    p, k = coef.shape
    names = ["intercept", *layout.column_labels(p)[:_MOST_FEATURES]]
    lines = [["", *map(label, layout.target_labels(k)[:_MOST_TARGETS])]]
    for name, values in zip(names, [*intercept, *coef[:_MOST_FEATURES]], strict=True):
        lines.append([label(name), *(f"{value:.6g}" for value in values[:_MOST_TARGETS])])
    hidden = {"features": p - _MOST_FEATURES, "targets": k - _MOST_TARGETS}
    more = " and ".join(f"{count} more {what}" for what, count in hidden.items() if count > 0)
    return lines, f"... and {more}" if more else ""
