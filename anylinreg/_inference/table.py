"""`table`: several fits side by side, as in a paper."""

import numbers
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any

import numpy as np

from .._errors import counted
from .._inputs.layout import parts_of
from .._model.display import label
from .formats import Cell, Table
from .hypotheses import WaldTest
from .inference import Inference
from .names import references_of
from .several import Results, named_results, names_to_show, place_of
from .summary import WEAK_F, TargetFit, clusters_of, fits_of


def table(
    results: Results,
    keep: Hashable | Iterable[Hashable] | None = None,
    *,
    drop: Hashable | Iterable[Hashable] | None = None,
    labels: Mapping[Hashable, str] | None = None,
    digits: int | None = None,
    stars: Iterable[float] | None = (0.05, 0.01, 0.001),
    rows: Mapping[str, object] | None = None,
    caption: str | None = None,
) -> Table:
    """Put fits side by side, with each standard error beneath its estimate.

    Parameters
    ----------
    results : list or dict of Inference
        The keys of a dict head the columns, and a list is numbered. Each group, problem and
        target of a result gets a column.
    keep : name or list of names, optional
        The parameters to show, in this order. The name of a category or a term stands for all its
        columns. By default, all are shown.
    drop : name or list of names, optional
        Those to leave out, likewise.
    labels : dict, optional
        Text to show in place of the name of a parameter, a factor of an interaction, a category,
        a target or an effect.
    digits : int, optional
        The decimals of estimates and errors. By default, they have four significant digits.
    stars : tuple of floats or None, default (0.05, 0.01, 0.001)
        An estimate gets a star for each of these levels that its p-value is under.
    rows : dict, optional
        More lines for the foot of the table. Each has a value for each column, or one for all.
    caption : str, optional
        Like labels, it is plain text in every format.

    Returns
    -------
    Table
        It prints as text and shows as HTML in a notebook. It has `to_markdown()` and `to_latex()`.

    Raises
    ------
    ValueError, TypeError
        If there are no results, one is not an `Inference`, or none has a name in `keep` or `drop`.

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
    if digits is not None and not (isinstance(digits, numbers.Integral) and 0 <= digits <= 17):
        raise ValueError(f"digits must be a whole number from 0 to 17, or None; got {digits!r}.")
    named, levels, rename = named_results(results, "table"), _read_stars(stars), _renamer(labels)
    header, fits = [""], []
    for name, result in named.items():
        for fit in fits_of(result):
            header.append(", ".join([label(name), *fit.place]))
            fits.append(fit)
    estimates: list[list[Cell]] = []
    shown = names_to_show(list(named.values()), keep, drop)
    for key, name in shown.items():
        cells = (_estimate(fit, place_of(fit.inference, key), digits, levels) for fit in fits)
        above, below = zip(*cells, strict=True)
        estimates += [[Cell(rename(name)), *above], [Cell(""), *below]]
    facts = [*_extra_rows(rows, len(fits)), *_facts(fits, shown.values(), rename)]
    weak = any(test.f < WEAK_F for fit in fits for test in fit.first_stage.values())
    notes = [f"A first-stage F below {WEAK_F} means weak instruments."] * weak
    return Table(header, estimates, facts, levels, caption and label(caption), notes)


def _read_stars(stars: Any) -> list[float]:
    levels = [] if stars is None else np.ravel(stars).tolist()
    if not all(isinstance(level, float) and 0 < level < 1 for level in levels):
        raise ValueError(
            "stars must be None, or levels between 0 and 1, such as (0.1, 0.05, 0.01); got "
            f"{stars!r}."
        )
    return sorted(set(levels), reverse=True)


def _renamer(labels: Any) -> Callable[[Hashable], str]:
    """A label for `town` also serves `town[ely]` and `area:town[ely]`."""
    if not isinstance(labels, Mapping | None):
        raise TypeError(
            f'labels must be a dict, such as {{"educ": "Years of school"}}; got {labels!r}.'
        )
    given = {str(name).replace(" ", ""): str(text) for name, text in (labels or {}).items()}

    def own(name: str) -> str:
        return given.get(name.replace(" ", ""), "")

    def of_factor(factor: str) -> str:
        category, bracket, level = factor.partition("[")
        return own(factor) or (own(category) or category) + bracket + level

    return lambda name: label(
        own(str(name)) or ":".join(map(of_factor, parts_of(name))) if given else name
    )


def _extra_rows(rows: Any, count: int) -> list[list[Cell]]:
    if not isinstance(rows, Mapping | None):
        raise TypeError(
            f'rows must be a dict, such as {{"Controls": ["no", "yes"]}}; got {rows!r}.'
        )
    found = []
    for name, values in (rows or {}).items():
        values = (
            list(values)
            if np.iterable(values) and not isinstance(values, str)
            else [values] * count
        )
        if len(values) != count:
            raise ValueError(
                f"rows[{name!r}] has {counted(len(values), 'value')}, but the table has "
                f"{counted(count, 'column')}. Give one for each, with None for a blank."
            )
        texts = (
            "" if v is None else _number(v) if isinstance(v, float) else label(v) for v in values
        )
        found.append([Cell(label(name)), *map(Cell, texts)])
    return found


def _estimate(
    fit: TargetFit, i: int | None, digits: int | None, levels: list[float]
) -> tuple[Cell, Cell]:
    """The cell of the estimate, and that of its error."""
    if i is None:
        return Cell(""), Cell("")
    estimate, stderr, p = (fit.columns[column][i] for column in ("params", "stderr", "p"))
    if np.isfinite(estimate) and not fit.inference._whitening.identified[fit.at[:-1]][i].all():
        return Cell(fit.inference._dropped.get(i, "collinear")), Cell("")
    stars = sum(bool(p < level) for level in levels)
    return Cell(_number(estimate, digits), stars, True), Cell(f"({_number(stderr, digits)})")


def _number(value: float, digits: int | None = None) -> str:
    """With so many decimals; or four significant digits, or all those before the point."""
    if digits is not None:
        return f"{value:z,.{digits}f}"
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


def _facts(
    fits: list[TargetFit], shown: Iterable[Hashable], rename: Callable[[Hashable], str]
) -> list[list[Cell]]:
    """The rows under the estimates. One that no fit has is left out."""

    def share(fit: TargetFit, name: str) -> str:
        return f"{fit.figures[name]:.3f}" if name in fit.figures else ""

    def strength(test: WaldTest | None) -> str:
        return "" if test is None else _number(test.f) + " (weak)" * bool(test.f < WEAK_F)

    methods = [fit.inference._errors.method for fit in fits]
    absorbed = [[rename(c.name) for c in fit.inference._model._categories] for fit in fits]
    rows = {
        **_differing_references(fits, shown),
        "target": [rename(fit.target) for fit in fits],
        "method": methods if set(methods) != {"Least squares"} else [],
        "rows": [f"{fit.entry(fit.inference._whitening.counted):,.0f}" for fit in fits],
        "R²": [share(fit, "r2") if fit.is_centred else "" for fit in fits],
        "uncentred R²": ["" if fit.is_centred else share(fit, "r2") for fit in fits],
        "within R²": [share(fit, "within_r2") for fit in fits],
        **{
            f"effects of {name}": ["yes" if name in names else "no" for names in absorbed]
            for name in dict.fromkeys(name for names in absorbed for name in names)
        },
        **{
            f"first-stage F of {rename(name)}": [
                strength(fit.first_stage.get(name)) for fit in fits
            ]
            for name in dict.fromkeys(name for fit in fits for name in fit.first_stage)
        },
        "errors": [fit.inference.cov for fit in fits],
        "lags": ["" if fit.lags is None else str(fit.lags) for fit in fits],
        "clustered by": [clusters_of(fit.inference, rename) for fit in fits],
    }
    return [[Cell(name), *map(Cell, cells)] for name, cells in rows.items() if any(cells)]
