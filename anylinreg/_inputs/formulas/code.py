"""The Python code in a formula, such as log(`floor area`): its text, reads and calls."""

import ast
import functools
import re
from types import CodeType
from typing import NamedTuple

_QUOTED = re.compile(r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|`([^`]*)`""")
"""A string, or else a name in backticks."""
_STAND_IN = re.compile(r"__quoted(\d+)__")
_OPERATORS: dict[type, str] = {
    ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.FloorDiv: "floordiv",
    ast.Mod: "mod", ast.Pow: "pow", ast.MatMult: "matmul", ast.LShift: "lshift",
    ast.RShift: "rshift", ast.BitAnd: "and_", ast.BitOr: "or_", ast.BitXor: "xor",
    ast.Invert: "invert", ast.Not: "not_", ast.UAdd: "pos", ast.USub: "neg",
}  # fmt: skip
"""Their names in the module `operator`."""


class Code(NamedTuple):
    text: str
    """With standard spacing."""
    names: tuple[str, ...]
    """Those that it reads: of columns, and perhaps of modules and constants."""
    functions: tuple[str, ...]
    """The text of each thing that it calls."""
    only_calls: bool
    """Whether it has nothing but calls, arithmetic and comparisons, and so no indexing."""
    arguments: dict[int | str | None, str]
    """If it is a call: the text of each argument, by its position or keyword."""
    compiled: CodeType
    """It gets each name from `__read__(name)`, or within `C` from `__category__(name)`. It passes
    each operation, call and attribute through `__operate__(name, *operands)`, `__call__(text,
    function, ...)` and `__attribute__(value, name)`."""


@functools.lru_cache(1024)
def read_code(text: str) -> Code:
    quoted: list[str] = []

    def stand_in(found: re.Match[str]) -> str:
        if found[1] is None:
            return found[0]
        quoted.append(found[1])
        return f" __quoted{len(quoted) - 1}__ "

    tree = ast.parse(_QUOTED.sub(stand_in, text).strip(), mode="eval")
    nodes, rewriter = list(ast.walk(tree)), _Rewriter(tree, quoted)
    text = rewriter.text_of(tree)
    functions = tuple(rewriter.text_of(node.func) for node in nodes if isinstance(node, ast.Call))
    only_calls = not any(
        isinstance(node, ast.Subscript | ast.comprehension | ast.Attribute)
        and not rewriter.text_of(node).startswith(("np.", "contr."))
        for node in nodes
    )
    given: list[tuple[int | str | None, ast.expr]] = []
    if isinstance(call := tree.body, ast.Call):
        given = [*enumerate(call.args), *((each.arg, each.value) for each in call.keywords)]
    arguments = {key: rewriter.text_of(node) for key, node in given}
    compiled = compile(ast.fix_missing_locations(rewriter.visit(tree)), "<formula>", "eval")
    return Code(text, tuple(rewriter.names), functions, only_calls, arguments, compiled)


class _Rewriter(ast.NodeTransformer):
    def __init__(self, tree: ast.AST, quoted: list[str]) -> None:
        self.quoted, self.names = quoted, dict[str, None]()
        self.local = {node.arg for node in ast.walk(tree) if isinstance(node, ast.arg)} | {
            node.id
            for node in ast.walk(tree)
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
        }

    def text_of(self, node: ast.AST) -> str:
        return _STAND_IN.sub(lambda found: f"`{self.quoted[int(found[1])]}`", ast.unparse(node))

    def name_in(self, node: ast.AST) -> str | None:
        """If the node is a name, in any of the three ways of writing one."""
        match node:
            case ast.Call(ast.Name("Q"), [ast.Constant(str(name))]):
                return name
            case ast.Name(name) if name not in self.local:
                found = _STAND_IN.fullmatch(name)
                return self.quoted[int(found[1])] if found else name
        return None

    def reading(self, name: str, hook: str = "__read__") -> ast.expr:
        self.names[name] = None
        return _calling(hook, ast.Constant(name))

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return node if (name := self.name_in(node)) is None else self.reading(name)

    def visit_Call(self, node: ast.Call) -> ast.expr:
        if (name := self.name_in(node)) is not None:
            return self.reading(name)
        text, arguments = self.text_of(node), node.args
        name = self.name_in(arguments[0]) if ast.unparse(node.func) == "C" and arguments else None
        first = [] if name is None else [self.reading(name, "__category__")]
        function = node.func if isinstance(node.func, ast.Name) else self.visit(node.func)
        rest = map(self.visit, arguments[len(first) :])
        call = _calling("__call__", ast.Constant(text), function, *first, *rest)
        call.keywords = list(map(self.visit, node.keywords))
        return call

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        return _calling("__attribute__", self.visit(node.value), ast.Constant(node.attr))

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        return self.operating(node.op, node.left, node.right)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        return self.operating(node.op, node.operand)

    def operating(self, sign: ast.AST, *operands: ast.expr) -> ast.expr:
        name = ast.Constant(_OPERATORS[type(sign)])
        return _calling("__operate__", name, *map(self.visit, operands))


def _calling(hook: str, *arguments: ast.expr) -> ast.Call:
    return ast.Call(ast.Name(hook, ast.Load()), list(arguments), [])
