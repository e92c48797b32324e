"""From the text of a formula to its terms."""

import ast
import functools
import itertools
import re
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple


class Factor(NamedTuple):
    text: str
    is_code: bool
    """Otherwise it is the name of a column."""

    @functools.lru_cache  # noqa: B019
    def names(self) -> tuple[str, ...]:
        """Those that it reads: of columns, and perhaps of modules and constants."""
        if not self.is_code:
            return (self.text,)
        quoted = re.findall(r"`([^`]*)`|\bQ\(['\"](.*?)['\"]\)", self.text)
        nodes = list(ast.walk(ast.parse(re.sub(r"`[^`]*`", "None", self.text))))
        called = {id(node.func) for node in nodes if isinstance(node, ast.Call)}
        bare = [node.id for node in nodes if isinstance(node, ast.Name) and id(node) not in called]
        return (*map("".join, quoted), *bare)


Term = tuple[Factor, ...]


class Parsed(NamedTuple):
    targets: tuple[Term, ...]
    features: tuple[Term, ...]
    intercept: bool
    absorbed: tuple[str, ...]


def parse(text: str, columns: Sequence[Hashable] = ()) -> Parsed:
    """`columns` are those that a dot may stand for."""
    return _parse(
        text, tuple(name for name in columns if isinstance(name, str)) if "." in text else ()
    )


@functools.lru_cache
def _parse(text: str, columns: tuple[str, ...]) -> Parsed:
    try:
        from formulaic import Formula
        from formulaic.errors import FormulaicError
    except ImportError as error:
        raise ImportError(
            'Formulas need formulaic. Run pip install "anylinreg[formula]".'
        ) from error
    try:
        _refuse_powers(text)
        formula = Formula.from_spec(text, context={"__formulaic_variables_available__": columns})
    except (FormulaicError, SyntaxError) as error:
        raise ValueError(
            f"The formula {text!r} cannot be read. {str(error).splitlines()[0]}"
        ) from None
    parts = getattr(formula, "rhs", ())
    parts = parts if isinstance(parts, tuple) else (parts,)
    if len(parts) not in (1, 2) or isinstance(formula.lhs, tuple) or not len(formula.lhs):
        raise ValueError(f'A formula is "y ~ x + z", or "y ~ x + z | effects"; got {text!r}.')
    absorbed = tuple(map(_category_name, _terms(parts[1], text))) if parts[1:] else ()
    features = _terms(parts[0], text)
    if any(token.token == "." for token in _tokens(text)):
        features = tuple(term for term in features if term[1:] or term[0].text not in absorbed)
    intercept = bool(absorbed) or any(term == "1" for term in parts[0])
    return Parsed(_terms(formula.lhs, text), features, intercept, absorbed)


def _tokens(text: str) -> list[Any]:
    from formulaic.parser import DefaultFormulaParser

    return list(DefaultFormulaParser().get_tokens(text))


def _refuse_powers(text: str) -> None:
    """In a formula a power is an interaction, so that of one column is silently the column."""
    tokens = [token.token for token in _tokens(text)]
    for i, (base, sign) in enumerate(itertools.pairwise(tokens)):
        alone = base != ")" or tokens[i - 2 : i - 1] == ["("]
        if sign in ("**", "^") and alone:
            base, power = tokens[i - (base == ")")], "".join(tokens[i + 2 : i + 3])
            raise ValueError(
                f"In a formula, {base}{sign}{power} means {base} itself. Write I({base}**{power}) "
                "for its power, or a:b for an interaction."
            )


def _terms(terms: Any, text: str) -> tuple[Term, ...]:
    found = []
    for term in (term for term in terms if term != "1"):
        if any(factor.eval_method.value == "literal" for factor in term.factors):
            raise ValueError(
                f"The formula {text!r} has a number in {term}. Put arithmetic within I(...)."
            )
        found.append(tuple(Factor(f.expr, f.eval_method.value == "python") for f in term.factors))
    return tuple(found)


def _category_name(term: Term) -> str:
    plain = (
        re.fullmatch(r"C\(`?([^`(),]*)`?\)", term[0].text)
        if term[0].is_code
        else [None, term[0].text]
    )
    if term[1:] or plain is None:
        raise ValueError(
            f"Only columns can follow the bar; got {':'.join(factor.text for factor in term)}. "
            "Add that category to the frame, and name it."
        )
    return str(plain[1])
