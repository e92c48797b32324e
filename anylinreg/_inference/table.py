"""`table`: several fits side by side, as in a paper."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import numpy as np

from .._model.display import label
from .formats import STARS, Cell, Table
from .inference import Inference
from .names import parts_of, positions, read_keep, references_of
from .summary import TargetFit, clusters_of, fits_of


def table(
    results: Inference | Iterable[Inference] | Mapping[Hashable, Inference],
    keep: Hashable | Iterable[Hashable] | None = None,
) -> Table:
    """Put fits side by side, with each standard error beneath its estimate.

    Parameters
    ----------
    results : list or dict of Inference
        The keys of a dict head the columns, and a list is numbered. Each group, problem and
        target of a result gets a column.
    keep : name or list of names, optional
        The parameters to show, in this order. The name of a category stands for all its dummies.
        By default, all are shown.

    Returns
    -------
    Table
        It prints as text and shows as HTML in a notebook. It has `to_markdown()` and `to_latex()`.

    Raises
    ------
    ValueError, TypeError
        If there are no results, one is not an `Inference`, or none has a name in `keep`.

    Examples
    --------
    >>> line = alr.infer(alr.fit([0, 1, 2, 3], [1, 3, 4, 8]))
    >>> print(alr.table({"line": line}, keep="x"))
              line
    ------  ---------
    x        2.200*
            (0.4243)
    ------  ---------
    target      y
    rows        4
    R²        0.931
    errors  classical
    Standard errors in parentheses. * p < 0.05, ** p < 0.01, *** p < 0.001
    """
    if isinstance(keep, Inference):
        raise TypeError("table takes its results as one list or dict, as in table([a, b]).")
    named = _named(results)
    header, fits = [""], []
    for name, result in named.items():
        for fit in fits_of(result):
            header.append(", ".join([label(name), *fit.place]))
            fits.append(fit)
    estimates: list[list[Cell]] = []
    shown = _names_to_show(list(named.values()), keep)
    places = {result: _places(result) for result in named.values()}
    for key, name in shown.items():
        cells = (_estimate(fit, places[fit.inference].get(key)) for fit in fits)
        above, below = zip(*cells, strict=True)
        estimates += [[Cell(label(name)), *above], [Cell(""), *below]]
    return Table(header, estimates, _facts(fits, shown.values()))


def _named(results: Any) -> dict[Hashable, Inference]:
    if not isinstance(results, Mapping):
        several = isinstance(results, Iterable) and not isinstance(results, Inference)
        results = {f"({i})": each for i, each in enumerate(results if several else [results], 1)}
    if not results:
        raise ValueError("table needs at least one result. Pass a list or dict of infer(model).")
    for result in results.values():
        if not isinstance(result, Inference):
            raise TypeError(
                f"table takes the results of infer; got {type(result).__name__}. Pass "
                "infer(model) for each model."
            )
    return dict(results)


def _key(result: Inference, name: Hashable) -> Hashable:
    """What the names of one parameter have in common: in a formula, x:z is z:x."""
    return ":".join(sorted(parts_of(name))) if result._model.formula else str(name)


def _places(result: Inference) -> dict[Hashable, Hashable]:
    return {_key(result, name): name for name in result.names}


def _names_to_show(results: list[Inference], keep: Any) -> dict[Hashable, Hashable]:
    """By their keys."""
    names = [(result, name) for result in results for name in result.names]
    if keep is not None:
        known = dict.fromkeys(name for result in results for name in result._meanings)
        names = [
            (result, result.names[i])
            for name in read_keep(keep, known)
            for result in results
            if name in result._meanings
            for i in positions(name, result._meanings)
        ]
    shown: dict[Hashable, Hashable] = {}
    for result, name in names:
        shown.setdefault(_key(result, name), name)
    return shown


def _estimate(fit: TargetFit, name: Hashable) -> tuple[Cell, Cell]:
    """The cell of the estimate, and that of its error."""
    if name is None:
        return Cell(""), Cell("")
    (i,) = positions(name, fit.inference._meanings)
    estimate, stderr, p = (fit.columns[column][i] for column in ("params", "stderr", "p"))
    if np.isfinite(estimate) and not fit.inference._whitening.identified[fit.at[:-1]][i].all():
        return Cell("collinear"), Cell("")  # the estimate is one of many that fit as well
    stars = sum(bool(p < level) for level in STARS)
    return Cell(_number(estimate), stars, True), Cell(f"({_number(stderr)})")


def _number(value: float) -> str:
    """Four significant digits, or all those before the point."""
    return f"{value:,.0f}" if 999.95 <= abs(value) < 1e12 else f"{value:#.4g}"


def _differing_references(fits: list[TargetFit], shown: Iterable[Hashable]) -> dict[str, list[str]]:
    """A row for each category whose dummies are shown, if the fits differ in its reference."""
    dummies = {part for name in shown for part in parts_of(name)}
    references = [references_of(fit.inference._model._layout) for fit in fits]
    return {
        f"reference of {label(name)}": [label(own.get(name, "")) for own in references]
        for name in dict.fromkeys(name for own in references for name in own)
        if len({str(own[name]) for own in references if name in own}) > 1
        and any(dummy.startswith(f"{name}[") for dummy in dummies)
    }


def _facts(fits: list[TargetFit], shown: Iterable[Hashable]) -> list[list[Cell]]:
    """The rows under the estimates. One that no fit has is left out."""

    def share(fit: TargetFit, name: str) -> str:
        return f"{fit.figures[name]:.3f}" if name in fit.figures else ""

    methods = [fit.inference._errors.method for fit in fits]
    absorbed = [[label(c.name) for c in fit.inference._model._categories] for fit in fits]
    rows = {
        **_differing_references(fits, shown),
        "target": [fit.target for fit in fits],
        "method": methods if set(methods) != {"Least squares"} else [],
        "rows": [f"{fit.entry(fit.inference._whitening.counted):,.0f}" for fit in fits],
        "R²": [share(fit, "r2") if fit.is_centred else "" for fit in fits],
        "uncentred R²": ["" if fit.is_centred else share(fit, "r2") for fit in fits],
        "within R²": [share(fit, "within_r2") for fit in fits],
        **{
            f"effects of {name}": ["yes" if name in names else "no" for names in absorbed]
            for name in dict.fromkeys(name for names in absorbed for name in names)
        },
        "errors": [fit.inference.cov for fit in fits],
        "lags": ["" if fit.lags is None else str(fit.lags) for fit in fits],
        "clustered by": [clusters_of(fit.inference) for fit in fits],
    }
    return [[Cell(name), *map(Cell, cells)] for name, cells in rows.items() if any(cells)]
