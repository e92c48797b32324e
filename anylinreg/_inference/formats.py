"""`Table`: the cells of several fits as text, HTML, Markdown or LaTeX. Names stay text in each."""

import html
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from .._model.display import in_notebook, tabulated

_LATEX = {c: f"\\{c}" for c in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    "'": r"\textquotesingle{}",
    '"': r"\texttt{\char34}",
    "²": r"\textsuperscript{2}",
    # At the start of a row, these would be read as part of the line break before it.
    "[": "{[}",
    "*": "{*}",
}


class Cell(NamedTuple):
    text: str
    stars: int = 0
    is_number: bool = False


@dataclass(frozen=True)
class Table:
    """Fits side by side: the result of `table`. Print it, or show it in a notebook."""

    _header: list[str]
    _estimates: list[list[Cell]]
    _facts: list[list[Cell]]
    _levels: list[float]
    """An estimate gets a star for each of these that its p-value is under."""
    _caption: str | None
    _notes: list[str]

    def to_markdown(self) -> str:
        """The table in the Markdown of GitHub, Jupyter and Pandoc.

        Returns
        -------
        str

        Examples
        --------
        >>> line = alr.infer(alr.fit([0, 1, 2, 3], [1, 3, 4, 8]))
        >>> print(alr.table([line]).to_markdown().splitlines()[2])
        | intercept |  0.7000   |
        """
        caption = [f"Table: {_markdown(Cell(self._caption))}", ""] if self._caption else []
        return "\n".join([*caption, *self._lines("pipe", _markdown), "", *self._foot(_markdown)])

    def to_latex(self) -> str:
        """The table as a LaTeX `tabular`, which needs no package. With a caption, it is in a
        `table`.

        Returns
        -------
        str

        Examples
        --------
        >>> line = alr.infer(alr.fit([0, 1, 2, 3], [1, 3, 4, 8]))
        >>> alr.table([line]).to_latex().count("tabular")
        2
        """
        *lines, rule, end = self._lines("latex_raw", _latex)
        lines.insert(-len(self._facts), rule)
        span = rf"\multicolumn{{{len(self._header)}}}{{l}}"
        lines += [
            rule,
            *(rf"{span}{{\footnotesize {line}}} \\" for line in self._foot(_latex)),
            end,
        ]
        if self._caption:
            caption = rf"\caption{{{_latex(Cell(self._caption))}}}"
            lines = [r"\begin{table}", r"\centering", caption, *lines, r"\end{table}"]
        return "\n".join(lines)

    def __repr__(self) -> str:
        lines = self._lines("simple", _text)
        lines.insert(-len(self._facts), lines[1])
        return "\n".join(
            [*filter(None, [self._caption]), *map(str.rstrip, lines), *self._foot(_text)]
        )

    def _repr_html_(self) -> str:
        lines = self._lines("html", _text)  # tabulate escapes this format itself
        first_fact = -len(self._facts) - 2
        lines[first_fact] = lines[first_fact].replace("<tr>", '<tr style="border-top: 1px solid">')
        if self._caption:
            lines[0] += f"<caption>{html.escape(self._caption)}</caption>"
        return in_notebook(
            "\n".join([*lines, f"<p>{html.escape(' '.join(self._foot(_text)))}</p>"])
        )

    def _foot(self, show: Callable[[Cell], str]) -> list[str]:
        key = (show(Cell("", n)) + show(Cell(f" p < {p}")) for n, p in enumerate(self._levels, 1))
        return [f"Standard errors in parentheses. {', '.join(key)}".rstrip(), *self._notes]

    def _lines(self, style: str, show: Callable[[Cell], str]) -> list[str]:
        rows = [list(map(show, row)) for row in self._estimates + self._facts]
        header = [show(Cell(name)) for name in self._header]
        return tabulated(rows, style, header, "center").split("\n")


def _text(cell: Cell) -> str:
    return cell.text + "*" * cell.stars


def _markdown(cell: Cell) -> str:
    return re.sub(r"[\\`*_\[\]<>|$&~^@]", r"\\\g<0>", _text(cell))


def _latex(cell: Cell) -> str:
    text = "".join(_LATEX.get(c, c) for c in cell.text)
    text = re.sub("^-", "$-$", text) if cell.is_number else re.sub("-(?=-)", "-{}", text)
    return text + (f"$^{{{'*' * cell.stars}}}$" if cell.stars else "")
