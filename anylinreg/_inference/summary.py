"""An `Inference` as a table: text, HTML, or columns for a frame."""

import html
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from .._backends import backend_of
from .._errors import counted
from .._model.display import label, text_table

_MOST_TABLES = 6
_FORMATS = ".6g", ".4g", ".2f", ".3g", ".5g", ".5g"


def _arrays(inference: Any) -> dict[str, np.ndarray]:
    """Each column of the table, as (..., k, q)."""
    backend, has_targets = backend_of(inference.params), inference._model._layout.target_axis
    ends = backend.to_host(inference.conf_int)
    names = "params", "stderr", "t", "p"
    columns = {name: backend.to_host(getattr(inference, name)) for name in names}
    columns |= {"ci_low": ends[..., 0], "ci_high": ends[..., 1]}
    return {name: v.mT if has_targets else v[..., None, :] for name, v in columns.items()}


def as_columns(inference: Any) -> dict[str, Any]:
    model, arrays = inference._model, _arrays(inference)
    shape = arrays["params"].shape
    *problems, target, parameter = np.indices(shape).reshape(len(shape), -1)
    labels = ["problem"] if len(problems) == 1 else [f"problem_{i}" for i in range(len(problems))]
    columns: dict[str, Any] = dict(zip(labels, problems, strict=True))
    if model._layout.target_axis:
        names = model._layout.target_labels(target.max() + 1)
        columns["target"] = [str(names[j]) for j in target]
    columns["name"] = [str(inference.names[j]) for j in parameter]
    return columns | {name: values.ravel() for name, values in arrays.items()}


def _tables(inference: Any) -> Iterator[tuple[str, list[list[str]], str]]:
    """A title, the cells and a footer, for each problem and target."""
    model, arrays = inference._model, _arrays(inference)
    backend, shape = backend_of(model.coef), arrays["params"].shape[:-1]
    figures = {
        name: backend.to_host(getattr(inference, name)).reshape(shape)
        for name in ("sigma", "r2", "adj_r2", "f", "f_p", "aic", "bic")
    }
    targets, tail = model._layout.target_labels(shape[-1]), 50 * (1 - inference.level)
    for at in np.ndindex(shape):
        problem, whitening = at[:-1], inference._whitening
        n, df = int(whitening.counted[problem].item()), int(whitening.df_resid[problem].item())
        place = f", problem {', '.join(map(str, problem))}" if problem else ""
        subject = label(targets[at[-1]]) + place
        title = f"Least squares of {subject}: {n:,} rows, {inference.cov} errors"
        cells = [["", "estimate", "stderr", "t", "p", f"{tail:.4g}%", f"{100 - tail:.4g}%"]]
        columns = [column[at] for column in arrays.values()]
        for name, *values in zip(inference.names, *columns, strict=True):
            cells.append([label(name), *map(format, values, _FORMATS)])
        footer = (
            "sigma {sigma:.4g} on {df:,} degrees of freedom, "
            "{kind}R² {r2:.4f}, adjusted {adj_r2:.4f}\n"
            "F {f:.4g} (p {f_p:.3g}), AIC {aic:.1f}, BIC {bic:.1f}"
        ).format(
            df=df,
            kind=""
            if whitening.has_constant[problem].item() or whitening.absorbed
            else "uncentred ",
            **{name: float(values[at]) for name, values in figures.items()},
        )
        if whitening.absorbed:
            within = backend.to_host(inference.within_r2).reshape(shape)[at]
            absorbed = ", ".join(
                f"{label(c.name)} ({len(c.labels):,} levels)" for c in model._categories
            )
            singletons = counted(whitening.absorbed.singletons, "singleton")
            footer += f"\nwithin R² {within:.4f}; absorbed {absorbed}; {singletons} left out"
        yield title, cells, footer


def _more(inference: Any) -> list[str]:
    count = int(np.prod(inference.sigma.shape))
    return [f"... and {count - _MOST_TABLES} more tables: see to_dict()"] * (count > _MOST_TABLES)


def as_text(inference: Any) -> str:
    tables = itertools.islice(_tables(inference), _MOST_TABLES)
    parts = [f"{title}\n{text_table(cells)}\n{footer}" for title, cells, footer in tables]
    return "\n\n".join(parts + _more(inference))


def as_html(inference: Any) -> str:
    def row(cells: list[str], tag: str) -> str:
        return "<tr>" + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    parts = [
        f"<table><caption>{html.escape(title)}</caption><thead>{row(header, 'th')}</thead>"
        f"<tbody>{''.join(row(cells, 'td') for cells in body)}</tbody></table>"
        f"<pre>{html.escape(footer)}</pre>"
        for title, (header, *body), footer in itertools.islice(_tables(inference), _MOST_TABLES)
    ]
    # The classes keep a notebook from typesetting a name with dollar signs in it.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts + _more(inference))}</div>'
