"""Formulas. formulaic expands the terms; what each factor means is read here, without `eval`."""

import ast
import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

from gramfit.design.arithmetic import QUOTED_OR_CARET, QUOTING, Arithmetic, dotted, is_literal
from gramfit.design.expressions import columns_of
from gramfit.design.terms import Factor, Term
from gramfit.errors import GramfitError, import_extra
from gramfit.sources.levels import level_of
from gramfit.support.spelling import level_name

MAX_LENGTH = 100_000
# The most products that one operator may expand to.
MAX_EXPANSION = 100_000

_LONE_DOT = re.compile(r"(?<![\w.])\.(?![\w.])")

_QUOTED_OR_MARK = re.compile(r"""`[^`]*`|"[^"]*"|'[^']*'|[()|~+^]""")
_BARE_NAME = re.compile(r"((?:C|factor)\()?(?:`(?P<quoted>[^`]+)`|(?P<plain>[\w.]+))(?(1)\))")

_CATEGORICAL = {"C", "factor"}
_TREATMENT = {"Treatment", "contr.treatment"}


class Formula(NamedTuple):
    """Names are as the formula spells them, and only `C()` marks a factor as categorical."""

    responses: tuple[Factor, ...]
    terms: tuple[Term, ...]
    intercept: bool


class FormulaParts(NamedTuple):
    """What the bars of "y ~ x | firm + year | price ~ tariff" divide."""

    main: str
    # The columns of each absorbed factor.
    absorbed: list[list[str]]
    # As formulas of their own, with the same response; None without instruments.
    endogenous: str | None
    instruments: str | None


def split(text: str) -> FormulaParts:
    main, *others = _divided(text[: MAX_LENGTH + 1], "|")
    absorbed, endogenous, instruments = [], None, None
    if others and len(sides := _divided(others[-1], "~")) == 2:
        endogenous, instruments = (f"{_divided(main, '~')[0]}~ {side}" for side in sides)
        others.pop()
    if len(others) > 1 or any(len(_divided(part, "~")) > 1 for part in others):
        raise GramfitError(
            f"in the formula {text!r:.200}: write the parts in the order "
            '"y ~ x | absorbed factors | endogenous ~ instruments"'
        )
    for factor in _divided(others[0], "+") if others and others[0].strip() != "0" else ():
        names = [_BARE_NAME.fullmatch(name.strip()) for name in _divided(factor, "^")]
        if not all(names):
            raise GramfitError(
                f"in the formula {text!r:.200}: {factor.strip()!r} cannot be absorbed; name "
                f"columns, as in | firm + year or | firm^year, and {QUOTING}"
            )
        absorbed.append([name["quoted"] or name["plain"] for name in names if name])
    return FormulaParts(
        main if absorbed or others or endogenous else text, absorbed, endogenous, instruments
    )


def _divided(text: str, mark: str) -> list[str]:
    """At each mark that is outside quotes and brackets."""
    edges, depth = [-1], 0
    for match in _QUOTED_OR_MARK.finditer(text):
        depth += (match[0] == "(") - (match[0] == ")")
        edges += [match.start()] * (match[0] == mark and not depth)
    return [text[start + 1 : stop] for start, stop in pairwise([*edges, len(text)])]


def parse(text: str, others: Callable[[Sequence[Factor]], list[str]]) -> Formula:
    """Read a formula. `others` gives the columns that "." stands for, given the responses."""
    if len(text) > MAX_LENGTH:
        raise GramfitError(f"a formula may have at most {MAX_LENGTH:,} characters")
    dot: list[str] = []
    unquoted = QUOTED_OR_CARET.sub(lambda match: " " * len(match[0]), text)
    if _LONE_DOT.search(unquoted):
        dot = others(_parse(text[: unquoted.find("~") + 1] + " 1", ()).responses)
    return _parse(text, tuple(dot))


@lru_cache(maxsize=64)
def _parse(text: str, dot: tuple[str, ...]) -> Formula:
    errors = import_extra("formulaic.errors", "formula")
    parser = _FormulaParser()
    try:
        return parser.parse(text, dot)
    except (GramfitError, errors.FormulaicError) as error:
        problem = parser.restored(str(error).partition("\n\n")[0]).replace("``", "`")
        if problem.startswith("Missing operator"):
            problem += f" To keep it whole, {QUOTING}"
    except SyntaxError as error:
        problem = f"{error.msg}; {QUOTING}"
    except (RecursionError, MemoryError):
        problem = "it is too long or too deeply nested; give x as a list of columns"
    raise GramfitError(f"in the formula {text!r:.200}: {problem}")


class _FormulaParser(Arithmetic):
    def __init__(self) -> None:
        super().__init__()
        self.context: dict[str, Any] = {"__formulaic_variables_used_lhs__": []}

    def parse(self, text: str, dot: tuple[str, ...]) -> Formula:
        from formulaic.parser import DefaultFormulaParser

        self.context["__formulaic_variables_available__"] = list(map(self.placeholder, dot))
        parser = DefaultFormulaParser(feature_flags=DefaultFormulaParser.FeatureFlags.TWOSIDED)
        tree: Any = parser.get_ast(self.masked(text))
        if _symbol(tree) != "~" or text.rstrip().endswith("~"):
            raise GramfitError('it needs one "~", with the response before it and terms after it')
        for token in _leaves(tree):
            if token.kind.value == "name":  # the same term, whether it was quoted or not
                token.token = self.placeholder(self.name(token.token))
        *left, right = tree.args
        responses = [self._factor(token) for side in left for token in self._summands(side)]
        # Refuse what looks like arithmetic, but in a formula would quietly mean something else.
        for operation in _operations(right):
            _check_numbers(operation)
            if _symbol(operation) != "+" and len(operation.args) == 2:
                self._check_sides(operation)

        products = [list(term.factors) for term in right.to_terms(context=self.context)]
        terms = [[self._factor(f.token or f.expr) for f in p if f.expr != "1"] for p in products]
        return Formula(tuple(responses), self._ordered(terms, right), [] in terms)

    def _summands(self, node: Any) -> list[Any]:
        if _symbol(node) == "+":
            return [token for argument in node.args for token in self._summands(argument)]
        if _symbol(node) is not None or _is_number(node):
            raise GramfitError("write arithmetic on the response inside I(), as in I(y - z)")
        return [node]

    def _check_sides(self, operation: Any) -> None:
        symbol, second = _symbol(operation), operation.args[1]
        if symbol == "in":
            raise GramfitError("write a %in% b as a:b, or as b/a to have b's own terms too")
        left, right = (list(side.to_terms(context=self.context)) for side in operation.args)
        if symbol == "-":
            if not _is_number(second) and not set(left) & set(right):
                raise GramfitError(
                    f"there is no term {' + '.join(map(str, right))} to remove; "
                    "write a difference inside I(), as in I(x - z)"
                )
            return
        if not (left and right):
            raise GramfitError(f"one side of {symbol} has no terms")
        is_power = symbol == "**"
        if is_power and not (_is_number(second) and second.token.isdecimal()):
            raise GramfitError("write a power inside I(), as in I(x ** 0.5)")
        if len(left) == 1 and (is_power or left == right):
            base, exponent = left[0], right[0] if is_power else 2
            raise GramfitError(
                f"outside I(), {base} {symbol} {right[0]} means just {base}; "
                f"for the power, write I({base} ** {exponent})"
            )
        size = len(left) ** min(int(second.token), 99) if is_power else len(left) * len(right)
        if size > MAX_EXPANSION:
            raise GramfitError(f"it expands to more than {MAX_EXPANSION:,} products")

    def _ordered(self, terms: list[list[Factor]], tree: Any) -> tuple[Term, ...]:
        """R's order: terms by degree, and the factors of each as they first appear in the text."""
        tokens = [token for token in _leaves(tree) if not _is_number(token)]
        factors = [*map(self._factor, tokens), *(factor for term in terms for factor in term)]
        rank = {factor: at for at, factor in enumerate(dict.fromkeys(factors))}
        ordered = [Term(sorted(term, key=rank.__getitem__)) for term in terms if term]
        return tuple(sorted(ordered, key=len))

    def _factor(self, token: Any) -> Factor:
        text = getattr(token, "token", token)
        if isinstance(token, str) or token.kind.value == "name":
            return Factor(self.name(text), self.name(text))
        if token.kind.value != "python":
            raise GramfitError(f"{text} is not a term; put backticks round a column's name")
        node, name = ast.parse(text, mode="eval").body, self.restored(text)
        if isinstance(node, ast.Call) and dotted(node.func) in _CATEGORICAL:
            return self._category(node, name)
        expression = self.expression(node)
        if not list(columns_of(expression)):
            raise GramfitError(f"{name} uses no column")
        is_quoted_name = isinstance(node, ast.Call) and dotted(node.func) == "Q"
        return Factor(str(expression) if is_quoted_name else name, expression)

    def _category(self, call: ast.Call, name: str) -> Factor:
        column = self.expression(call.args[0]) if call.args else None
        options = _arguments(call, ("ref", "reference"))[1:]
        match options:
            case [ast.Call() as coding] if dotted(coding.func) in _TREATMENT:
                options = _arguments(coding, ("base", "reference"))
        if not isinstance(column, str) or len(options) > 1 or not all(map(is_literal, options)):
            raise GramfitError(f'{name} must have the form C(column) or C(column, ref="level")')
        if not options:
            return Factor(name, column, True)
        return Factor(name, column, True, level_name(level_of(ast.literal_eval(options[0]))))


def _check_numbers(operation: Any) -> None:
    """Other than as an exponent, a number can only add or remove the intercept."""
    symbol, arguments = _symbol(operation), operation.args
    is_sum = symbol in ("+", "-")
    for number in filter(_is_number, arguments[:1] if symbol == "**" else arguments):
        if not is_sum or number.token != "1":
            raise GramfitError(
                f"{number.token} is not a term; write arithmetic inside I(), as in "
                "I(2 * x), and a column's name in backticks, as in `2015`"
            )
    # R and formulaic disagree on what the intercept means in some brackets.
    ambiguous = ("-",) if is_sum or symbol == "*" else ("-", "+")
    for side in arguments[1:] if is_sum else arguments:
        for part in _operations(side):
            if _symbol(part) in ambiguous and any(map(_is_number, part.args)):
                raise GramfitError(
                    "write + 1, - 1 or + 0 outside any brackets; for arithmetic, write I(...)"
                )


def _arguments(call: ast.Call, keywords: tuple[str, ...]) -> list[ast.expr]:
    for keyword in call.keywords:
        if keyword.arg not in keywords:
            raise GramfitError(f"{ast.unparse(call.func)}() has no option {keyword.arg}=")
    return [*call.args, *(keyword.value for keyword in call.keywords)]


# formulaic's tree has operations, each with `args`, and tokens as its leaves.


def _symbol(node: Any) -> str | None:
    return node.operator.symbol if hasattr(node, "operator") else None


def _is_number(node: Any) -> bool:
    return _symbol(node) is None and node.kind.value == "value"


def _walk(tree: Any) -> list[Any]:
    """Every node, left to right, with each operation after its arguments."""
    nodes, stack = [], [tree]
    while stack:
        nodes.append(stack.pop())
        stack += getattr(nodes[-1], "args", [])
    return nodes[::-1]


def _operations(tree: Any) -> list[Any]:
    return [node for node in _walk(tree) if _symbol(node) is not None]


def _leaves(tree: Any) -> list[Any]:
    return [node for node in _walk(tree) if _symbol(node) is None]
