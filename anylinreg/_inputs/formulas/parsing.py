"""From the text of a formula to its terms."""

import functools
import itertools
import math
import re
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from .code import read_code
from .room import require_room_for_columns


class Factor(NamedTuple):
    text: str
    is_code: bool
    """Otherwise it is the name of a column."""

    def names(self) -> tuple[str, ...]:
        """Those that it reads: of columns, and perhaps of modules and constants."""
        return read_code(self.text).names if self.is_code else (self.text,)

    def __str__(self) -> str:
        return self.text if self.is_code or self.text.isidentifier() else f"`{self.text}`"


Term = tuple[Factor, ...]


class Parsed(NamedTuple):
    targets: tuple[Term, ...]
    features: tuple[Term, ...]
    intercept: bool
    absorbed: tuple[str, ...]
    """Each is the name of a column, or `C(name)`; or several of those, joined by ^."""
    endogenous: tuple[Term, ...]
    instruments: tuple[Term, ...]
    has_dot: bool
    idle: tuple[Term, ...]
    """The terms that a minus sign removes from where they are not."""
    left_signs: tuple[str, ...]
    """The signs and numbers on the left side that do not mean what they do in arithmetic."""


def parse(
    text: str, columns: Sequence[Hashable] = (), saved: Sequence[str] | None = None, rows: int = 0
) -> Parsed:
    """`columns` are those that a dot may stand for, unless the targets or the effects read them.

    A formula that was `saved` keeps its meaning, so a dot stands for those columns in any case.
    One with too many terms for so many `rows` is refused before they are listed.
    """
    dotted = tuple(map(str, columns)) if "." in text else ()
    least = 2 ** rows.bit_length() // 2  # so that like numbers of rows share a cached result
    return _parse(text, dotted, None if saved is None else tuple(saved), least)


@functools.lru_cache
def _parse(text: str, columns: tuple[str, ...], saved: tuple[str, ...] | None, rows: int) -> Parsed:
    try:
        from formulaic import Formula
        from formulaic.errors import FormulaicError
    except ImportError as error:
        raise ImportError(
            'Formulas need formulaic. Run pip install "anylinreg[formula]".'
        ) from error

    # formulaic gets a stand-in for each factor, as it would confuse a name such as `1`.
    stand_ins: dict[Factor, str] = {}
    removed: list[Any] = []

    def stand_in(token: Factor | str) -> str:
        return (
            token if isinstance(token, str) else stand_ins.setdefault(token, f"f{len(stand_ins)}")
        )

    try:
        tokens, instrumented = _in_plain_parts(_tokens(text))
        if saved is None:
            _refuse_powers(tokens)
        left = list(itertools.takewhile(lambda token: token != "~", tokens))
        effects = itertools.dropwhile(lambda token: token != "|", tokens)
        taken = {n for t in (*left, *effects) if isinstance(t, Factor) for n in t.names()}
        taken -= set(saved or ())
        dotted = [stand_in(Factor(name, False)) for name in columns if name not in taken]
        formula = Formula.from_spec(
            " ".join(map(stand_in, tokens)),
            parser=_parser(removed, rows),
            context={"__formulaic_variables_available__": dotted},
        )
    except (FormulaicError, SyntaxError) as error:
        names = {name: str(factor) for factor, name in stand_ins.items()}
        cause = re.sub(r"\bf\d+\b", lambda f: names.get(f[0], f[0]), str(error).splitlines()[0])
        hint = isinstance(error, SyntaxError) * (
            " Put backticks around a name with spaces or signs, and I(...) around chained calls."
        )
        raise ValueError(f"The formula {text!r} cannot be read. {cause}{hint}") from None

    parts = getattr(formula, "rhs", ())
    parts = parts if isinstance(parts, tuple) else (parts,)
    parts, stages = (parts[:-2], parts[-2:]) if instrumented else (parts, ((), ()))
    if len(parts) not in (1, 2) or isinstance(formula.lhs, tuple) or not left or "." in left:
        raise ValueError(
            'A formula is "y ~ x + z", "y ~ x + z | effects", or either with "| endogenous ~ '
            f'instruments" at its end; got {text!r}.'
        )
    terms_of = functools.partial(_terms, {name: f for f, name in stand_ins.items()}, text)
    absorbed = tuple(map(_category_name, terms_of(parts[1]))) if parts[1:] else ()
    features, endogenous, instruments = map(terms_of, (parts[0], *stages))
    if instrumented:
        _require_one_role(features, endogenous, instruments)
    return Parsed(
        targets=terms_of(formula.lhs),
        features=features,
        intercept=bool(absorbed) or any(term == "1" for term in parts[0]),
        absorbed=absorbed,
        endogenous=endogenous,
        instruments=instruments,
        has_dot="." in tokens,
        idle=terms_of(removed),
        left_signs=tuple(t for t in left if isinstance(t, str) and t not in ("+", ":", "(", ")")),
    )


def _in_plain_parts(tokens: list[Factor | str]) -> tuple[list[Factor | str], bool]:
    """In signs that formulaic reads: a bar before the instruments, and `a:b` for the effect `a^b`.
    Also says whether there are instruments."""
    signs = [i for i, token in enumerate(tokens) if token in ("~", "|")]
    instrumented = [tokens[i] for i in signs[-2:]] == ["|", "~"] and len(signs) > 2
    if instrumented:
        tokens[signs[-1]] = "|"
    if len(signs) == 2 + 2 * instrumented and tokens[signs[1]] == "|":
        effects = slice(signs[1], signs[2] if instrumented else None)
        tokens[effects] = [":" if token == "^" else token for token in tokens[effects]]
    return tokens, instrumented


def _require_one_role(*roles: tuple[Term, ...]) -> None:
    """Of the controls, the endogenous terms and the instruments."""
    names = "a control", "endogenous", "an instrument"
    if not (roles[1] and roles[2]):
        raise ValueError('Each side of the second ~ needs a term, as in "y ~ x | educ ~ near".')
    for (name, terms), (other_name, others) in itertools.combinations(
        zip(names, roles, strict=True), 2
    ):
        for term in (term for term in terms if set(term) in map(set, others)):
            raise ValueError(
                f"The formula has {':'.join(map(str, term))} both as {name} and as {other_name}. "
                "Write it once: the controls serve as their own instruments."
            )


def require_meaningful(text: str, parsed: Parsed, columns: Sequence[Hashable]) -> None:
    """Refuse what reads as arithmetic, but in a formula adds or removes terms."""
    if parsed.left_signs or not parsed.targets:
        left = text.partition("~")[0].strip()
        raise ValueError(
            f"The left side of the formula {text!r} lists targets, and does no arithmetic. Write "
            f"I({left}) for that value, or a + b for two targets."
        )
    spared = {(Factor(str(name), False),) for name in columns if parsed.has_dot}
    if idle := [term for term in parsed.idle if term not in spared]:
        term = ":".join(map(str, idle[0]))
        raise ValueError(
            f"The formula {text!r} removes {term}, which is not among its terms. Check the "
            f"spelling; or, to subtract it, write I(a - {term})."
        )


def _tokens(text: str) -> list[Factor | str]:
    """The factors, and between them the signs and numbers."""
    from formulaic.parser.algos.tokenize import tokenize

    def read(token: Any) -> Factor | str:
        if token.kind.value == "python":
            return Factor(read_code(token.token).text, True)
        if token.kind.value == "name" and token.token != ".":
            return Factor(token.token, False)
        return "%in%" if token.token == "in" else token.token

    # Neighbouring signs, as in "~ -1", come as one token.
    found = [read(token) for token in tokenize(text)]
    return [
        part
        for token in found
        for part in ([token] if isinstance(token, Factor) else re.split(r"([~|])", token))
        if part != ""
    ]


def _parser(removed: list[Any], rows: int) -> Any:
    """One that lists in `removed` each term that a minus sign does not find."""
    from formulaic.parser import DefaultFormulaParser, DefaultOperatorResolver
    from formulaic.parser.types import Operator

    def watched(sign: Any) -> Any:
        def to_terms(*sides: Any) -> Any:
            if sign.symbol == "-":
                removed.extend(t for t in sides[-1] if len(sides) == 1 or t not in sides[0])
            else:
                require_room_for_columns("The formula", _count_terms(sign.symbol, *sides), rows)
            return sign.to_terms(*sides)

        grammar = {
            key: getattr(sign, key) for key in ("arity", "precedence", "associativity", "fixity")
        }
        return Operator(sign.symbol, **grammar, to_terms=to_terms)

    class Resolver(DefaultOperatorResolver):  # type: ignore[misc]
        @property
        def operators(self) -> list[Any]:
            signs = "-", "*", ":", "**", "^"
            return [watched(each) if each.symbol in signs else each for each in super().operators]

    return DefaultFormulaParser(operator_resolver=Resolver())


def _count_terms(sign: str, left: Any, right: Any) -> int:
    """About how many an interaction or a power makes."""
    if sign in ("*", ":"):
        return len(left) * len(right) // (2 if left == right else 1)
    power = str(next(iter(right), ""))
    return sum(math.comb(len(left), k + 1) for k in range(int(power) if power.isdigit() else 0))


def _refuse_powers(tokens: list[Factor | str]) -> None:
    """In a formula a power is an interaction, so that of one column is silently the column."""
    for i, (base, sign, power) in enumerate(zip(tokens, tokens[1:], tokens[2:], strict=False)):
        if base == ")" and tokens[i - 2 : i - 1] == ["("]:
            base = tokens[i - 1]
        squared = sign in ("*", ":") and power == base
        if isinstance(base, Factor) and (sign in ("**", "^") or squared):
            raise ValueError(
                f"In a formula, {base}{sign}{power} means {base} itself. Write "
                f"I({base}**{2 if squared else power}) for its power, or a:b for an interaction."
            )


def _terms(factors: dict[str, Factor], text: str, terms: Any) -> tuple[Term, ...]:
    found = [[factor.expr for factor in term.factors] for term in terms if term != "1"]
    for number in (name for term in found for name in term if name not in factors):
        raise ValueError(
            f"The formula {text!r} has the number {number} in a term. Put arithmetic within I(...)."
        )
    return tuple(tuple(factors[name] for name in term) for term in found)


def _category_name(term: Term) -> str:
    if any(each.is_code and not re.fullmatch(r"C\((`[^`]*`|\w+)\)", each.text) for each in term):
        raise _not_a_column(":".join(factor.text for factor in term))
    return "^".join(factor.text for factor in term)


def _not_a_column(effect: str) -> ValueError:
    return ValueError(
        f"Only columns, and combinations such as state^year, can be effects; got {effect}. Add "
        "that category to the frame, and name it."
    )
