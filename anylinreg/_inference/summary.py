"""An `Inference` as a table: text, HTML, or columns for a frame."""

import html
import itertools
import math
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple

import numpy as np

from .._backends import backend_of
from .._errors import counted
from .._model.display import html_table, in_notebook, label, origin_labels, p_value, text_table
from .hypotheses import WaldTest
from .nan_causes import why_nan

_MOST_TABLES, _MOST_LINES, _FIRST_DUMMIES = 6, 40, 3
WEAK_F = 10
"""Staiger and Stock's (1997) rule of thumb for the F of a first stage."""
_FIGURES = "sigma", "r2", "adj_r2", "within_r2", "f", "f_p", "aic", "bic"


class TargetFit(NamedTuple):
    """One target of one problem, on the host."""

    inference: Any
    at: tuple[int, ...]
    """The problem, and then the target."""
    columns: dict[str, np.ndarray]
    figures: dict[str, Any]
    """Those that it has: none is NaN."""

    def entry(self, values: Any) -> float:
        """This problem's entry of a (..., 1, 1) array."""
        *batch, _, k = self.inference._params.shape
        return np.broadcast_to(values, (*batch, 1, k)).mT[self.at][0]

    @property
    def target(self) -> str:
        layout, k = self.inference._model._layout, self.inference._params.shape[-1]
        return label(layout.target_labels(k)[self.at[-1]])

    @property
    def place(self) -> list[str]:
        """Which group, window or problem it is."""
        origin, problem = self.inference._model._origin, self.at[:-1]
        axes = origin.labels[0].ndim if origin else 0
        rest = [f"problem {', '.join(map(str, problem[axes:]))}"] if problem[axes:] else []
        return origin_labels(origin, problem[:axes]) + rest

    @property
    def lags(self) -> int | None:
        lags = self.inference._errors.lags
        return None if lags is None else int(self.entry(lags))

    @property
    def first_stage(self) -> dict[Hashable, WaldTest]:
        tests, to_host = self.inference.first_stage or {}, backend_of(self.inference.params).to_host
        return {
            name: test._replace(f=to_host(test.f)[()], p=to_host(test.p)[()])
            for name, test in tests.items()
        }

    @property
    def is_centred(self) -> bool:
        whitening = self.inference._whitening
        return bool(whitening.absorbed or self.entry(whitening.has_constant))


def fits_of(inference: Any) -> Iterator[TargetFit]:
    arrays, backend = _arrays(inference), backend_of(inference.params)
    shape = arrays["params"].shape[:-1]
    figures = {
        name: backend.to_host(values).reshape(shape)
        for name in _FIGURES
        if (values := getattr(inference, name)) is not None
    }
    for at in np.ndindex(shape):
        known = {name: values[at] for name, values in figures.items() if not np.isnan(values[at])}
        yield TargetFit(inference, at, {name: values[at] for name, values in arrays.items()}, known)


def clusters_of(inference: Any, rename: Callable[[Hashable], str] = label) -> str:
    """Such as "firm (50 clusters)". It is empty without clusters."""
    sets = [
        f"{count:,} clusters" if name is None else f"{rename(name)} ({count:,} clusters)"
        for name, count in inference._errors.clusters
    ]
    return " and ".join(sets)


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
    shape, origin = arrays["params"].shape, model._origin
    *problems, target, parameter = np.indices(shape).reshape(len(shape), -1)
    axes = origin.labels[0].ndim if origin else 0
    rest = problems[axes:]
    labels = ["problem"] if len(rest) == 1 else [f"problem_{i}" for i in range(len(rest))]
    columns: dict[str, Any] = dict(zip(labels, rest, strict=True))
    if model._layout.target_axis:
        names = model._layout.target_labels(shape[-2])
        columns["target"] = [str(names[j]) for j in target]
    columns["name"] = [str(inference.names[j]) for j in parameter]
    columns |= {name: values.ravel() for name, values in arrays.items()}
    leading: dict[str, Any] = {}
    for name, values in zip(origin.names, origin.labels, strict=True) if origin else ():
        key = origin.unit if name is None else str(name)
        while key in columns or key in leading:  # times are often called t
            key = f"{origin.unit}_{key}"
        leading[key] = _for_frames(np.repeat(values, math.prod(shape[axes:])))
    return leading | columns


def _for_frames(labels: np.ndarray) -> Any:
    """Polars takes neither arrays of objects nor times in whole seconds."""
    if labels.dtype.kind == "M":
        return labels.astype(np.promote_types(labels.dtype, "datetime64[ms]"))
    return labels.tolist() if labels.dtype.kind in "OUT" else labels


def _title(fit: TargetFit) -> str:
    inference, model = fit.inference, fit.inference._model
    n = fit.entry(inference._whitening.counted)
    rows = "1 row" if n == 1 else f"{n:,.0f} rows"
    if model._dropped is not None:
        dropped = fit.entry(backend_of(model.coef).to_host(model._dropped)[..., None, None])
        rows += f" ({dropped:,.0f} dropped)" if dropped else ""
    clusters = clusters_of(inference)
    errors = f"errors clustered by {clusters}" if clusters else f"{inference.cov} errors"
    errors += "" if fit.lags is None else f" with {counted(fit.lags, 'lag')}"
    return f"{inference._errors.method} of {', '.join([fit.target, *fit.place])}: {rows}, {errors}"


def _runs(inference: Any) -> list[tuple[range, int]]:
    """The parameters to show, each run with the number that are left out after it."""
    size, features = len(inference.names), inference._model._layout.features or ()
    if size <= _MOST_LINES:
        return [(range(size), 0)]
    runs, start, stop = [], 0, int(inference._whitening.intercept)
    for count in (len(feature.names) for feature in features):
        stop += count
        if count > 2 * _FIRST_DUMMIES:
            runs.append((range(start, stop - count + _FIRST_DUMMIES), count - _FIRST_DUMMIES))
            start = stop
    runs.append((range(start, size), 0))
    room = _MOST_LINES
    for i, (run, _) in enumerate(runs):
        if len(run) > room:
            return [*runs[:i], (run[:room], size - run[room])]
        room -= len(run)
    return runs


def _cells(fit: TargetFit) -> list[list[str]]:
    tail = 50 * (1 - fit.inference.level)
    cells = [["", "estimate", "stderr", "t", "p", f"{tail:.4g}%", f"{100 - tail:.4g}%"]]
    for run, hidden in _runs(fit.inference):
        for i in run:
            estimate, stderr, t, p, low, high = (column[i] for column in fit.columns.values())
            values = f"{estimate:.6g}", f"{stderr:.4g}", f"{t:.2f}", p_value(p)
            shown = [*values, f"{low:.5g}", f"{high:.5g}"]
            if i in fit.inference._dropped:
                shown = [fit.inference._dropped[i], *[""] * 5]
            cells.append([label(fit.inference.names[i]), *shown])
        if hidden:
            cells.append([f"... {hidden:,} more", *[""] * 6])
    return cells


def _footer(fit: TargetFit) -> str:
    inference, figures, whitening = fit.inference, fit.figures, fit.inference._whitening
    df_resid, df = fit.entry(whitening.df_resid), fit.entry(inference._errors.df)

    def line(**templates: str) -> str:
        return ", ".join(text.format(figures[k]) for k, text in templates.items() if k in figures)

    lines = [
        line(
            sigma=f"sigma {{:.4g}} on {df_resid:,.0f} degrees of freedom",
            r2="R² {:.4f}" if fit.is_centred else "uncentred R² {:.4f}",
            adj_r2="adjusted {:.4f}",
        ),
        line(
            f=f"F {{:.4g}} (p {p_value(figures.get('f_p', np.nan))})",
            aic="AIC {:.1f}",
            bic="BIC {:.1f}",
        ),
    ]
    if df > 0 and (df != df_resid or "sigma" not in figures):
        lines.append(f"tests and intervals use {df:,.0f} degrees of freedom")
    if whitening.absorbed:
        absorbed = ", ".join(
            f"{label(c.name)} ({len(c.labels):,} levels)" for c in inference._model._categories
        )
        singletons = counted(whitening.absorbed.singletons, "singleton")
        within = line(within_r2="within R² {:.4f}; ")
        lines.append(f"{within}absorbed {absorbed}; {singletons} left out")
    lines += _instrument_lines(fit)
    if any(hidden for _, hidden in _runs(inference)):
        lines.append(f"to_dict() has all {len(inference.names):,} parameters")
    return "\n".join(filter(None, lines + why_nan(inference, fit.at, "f" not in figures)))


def _instrument_lines(fit: TargetFit) -> list[str]:
    inference, to_host = fit.inference, backend_of(fit.inference.params).to_host
    lines = [
        f"first stage of {label(name)}: F {test.f:.4g} (p {p_value(test.p)})"
        + f", below {WEAK_F}: the instruments are weak" * bool(test.f < WEAK_F)
        for name, test in fit.first_stage.items()
    ]
    tests = {"Wu-Hausman F": inference.wu_hausman, "Sargan χ²": inference.sargan}
    own = {
        name: [to_host(v).ravel()[fit.at[-1]] for v in test[:2]]
        for name, test in tests.items()
        if test
    }
    return [
        *lines,
        ", ".join(f"{name} {value:.4g} (p {p_value(p)})" for name, (value, p) in own.items()),
    ]


def _first(inference: Any) -> Iterator[TargetFit]:
    return itertools.islice(fits_of(inference), _MOST_TABLES)


def _more(inference: Any) -> list[str]:
    count = math.prod(inference._params.mT.shape[:-1])
    return [f"... and {count - _MOST_TABLES} more tables: see to_dict()"] * (count > _MOST_TABLES)


def as_text(inference: Any) -> str:
    parts = [
        f"{_title(fit)}\n{text_table(_cells(fit))}\n{_footer(fit)}" for fit in _first(inference)
    ]
    return "\n\n".join(parts + _more(inference))


def as_html(inference: Any) -> str:
    parts = [
        f"{html_table(_title(fit), _cells(fit))}<pre>{html.escape(_footer(fit))}</pre>"
        for fit in _first(inference)
    ]
    return in_notebook("".join(parts + _more(inference)))
