"""From the text of a formula or a condition to an `Expression`, without `eval`."""

import ast
import math
import re
from keyword import iskeyword

from gramfit.design.expressions import FUNCTIONS, MAX_DEPTH, Expression
from gramfit.design.names import counted
from gramfit.errors import GramfitError

QUOTING = "put backticks round a name that has spaces or symbols"
QUOTED = r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'"""
QUOTED_OR_CARET = re.compile(rf"`[^`]*`|{QUOTED}|\^")
_PLACEHOLDER = re.compile(r"_gramfit_\d+_")

_OPERATORS = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    ast.FloorDiv: "//",
    ast.Mod: "%",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
    ast.Eq: "==",
    ast.NotEq: "!=",
    ast.Pow: "power",
}
_CONSTANTS = {"np.pi": math.pi, "np.e": math.e}
_NEED_WHOLE_COLUMN = {
    *("center", "scale", "standardize", "poly", "bs", "ns", "cr", "cs", "cc", "lag", "diff"),
    *("mean", "median", "std", "sd", "var", "sum", "min", "max", "cumsum", "rank"),
}


class Arithmetic:
    """Names in backticks pass through Python's parser, and formulaic's, as placeholders."""

    def __init__(self) -> None:
        self.placeholders: dict[str, str] = {}
        self.names: dict[str, str] = {}

    def masked(self, text: str) -> str:
        return QUOTED_OR_CARET.sub(self._mask, text)

    def restored(self, text: str) -> str:
        def spelling(match: re.Match[str]) -> str:
            name = self.name(match[0])
            return name if name.isidentifier() and not iskeyword(name) else f"`{name}`"

        return _PLACEHOLDER.sub(spelling, text)

    def placeholder(self, name: str) -> str:
        placeholder = self.placeholders.setdefault(name, f"_gramfit_{len(self.names)}_")
        self.names[placeholder] = name
        return placeholder

    def _mask(self, match: re.Match[str]) -> str:
        if match[0] == "^":  # Python would give it the precedence of exclusive or
            return "**"
        if match[0][0] == "`":
            return self.placeholder(match[0][1:-1])
        # A backslash escapes only a quote or a backslash, so that C:\new holds no line break.
        return re.sub(r"""(\\['"\\])|\\""", lambda found: found[1] or r"\\", match[0])

    def name(self, identifier: str) -> str:
        return self.names.get(identifier, identifier)

    def expression(self, node: ast.expr, depth: int = 0) -> Expression:
        def each(*nodes: ast.expr) -> list[Expression]:
            return [self.expression(part, depth + 1) for part in nodes]

        if depth > MAX_DEPTH:
            raise RecursionError
        match node:
            case ast.Name() | ast.Attribute() if name := dotted(node):
                return _CONSTANTS.get(name) or self.name(name)  # "Sepal.Length" is one name
            case ast.Constant(value=int() | float() as number) if abs(number) < 1e308:
                return float(number)
            case ast.UnaryOp(op=ast.USub() | ast.UAdd() as sign):
                return ("*", -1.0 if isinstance(sign, ast.USub) else 1.0, *each(node.operand))
            case ast.BinOp() if type(node.op) in _OPERATORS:
                return (_OPERATORS[type(node.op)], *each(node.left, node.right))
            case ast.Compare(ops=[comparison]) if type(comparison) in _OPERATORS:
                return (_OPERATORS[type(comparison)], *each(node.left, *node.comparators))
            case ast.Call(func=ast.Name(id="Q"), args=[ast.Constant(value=str() as name)]):
                return name
            case ast.Call(func=ast.Name(id="I"), args=[argument], keywords=[]):
                return each(argument)[0]
            case ast.Call():
                return (_function(node), *each(*node.args))
        raise GramfitError(f"{ast.unparse(node)} is not arithmetic on numeric columns")


def _function(call: ast.Call) -> str:
    """The listed function that a call names."""
    written = dotted(call.func) or ast.unparse(call.func)
    name = written.removeprefix("np.").removeprefix("numpy.")
    if name.rpartition(".")[2] in _NEED_WHOLE_COLUMN:
        raise GramfitError(
            f"{written}() needs the whole column, but rows are read a block at a time; compute it "
            "beforehand, or use numbers, as in I(x - 5.2) or I(x ** 2)"
        )
    if name not in FUNCTIONS:
        raise GramfitError(f"{written}() is not one of the functions: I, C, {', '.join(FUNCTIONS)}")
    if call.keywords or len(call.args) != FUNCTIONS[name].nin:
        raise GramfitError(f"{written}() takes {counted(FUNCTIONS[name].nin, 'argument')}")
    return name


def dotted(node: ast.expr) -> str | None:
    if isinstance(node, ast.Attribute):
        return (owner := dotted(node.value)) and f"{owner}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else None


def is_literal(node: ast.expr) -> bool:
    match node:
        case ast.Constant(value=str() | int() | float()):
            return True
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int() | float())):
            return True
    return False
