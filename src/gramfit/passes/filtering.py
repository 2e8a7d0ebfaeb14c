"""Which rows a pass reads at all: those that meet `where`, and have the `required` columns.

As in SQL, a condition on a missing value is neither true nor false, and only true keeps a row.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import TYPE_CHECKING, Any

import numpy as np

from gramfit.design.arithmetic import QUOTED, QUOTING, Arithmetic, is_literal
from gramfit.design.expressions import Expression, columns_of, evaluate, renamed
from gramfit.errors import GramfitError
from gramfit.sources.cells import days, instant
from gramfit.sources.levels import Levels, parse_time, parsed_level_of
from gramfit.sources.orders import DeclaredOrder

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from gramfit.design.names import Names
    from gramfit.sources.protocol import Field, Source
    from gramfit.support.array_types import Codes

    # From a block's numeric columns by name, and the filter's own labels, to the rows that pass.
    Test = Callable[[Mapping[str, NDArray[Any]], Sequence[Codes]], NDArray[np.bool_]]

MAX_LENGTH = 100_000
# In Python these would bind more tightly than the comparisons beside them.
_LOGIC = {"&": " and ", "|": " or ", "~": " not ", "!": " not ", "%": " in "}
_TEXT_OR_LOGIC = re.compile(QUOTED + r"""|&&?|\|\|?|~|!(?!=)|%in%""")
_TRUTH = {"TRUE": True, "true": True, "FALSE": False, "false": False}
_MISSING = {"None", "NA", "NULL", "NaN", "nan", "np.nan", "pd.NA", "''"}


def _differs(left: Any, right: Any) -> Any:
    return (left < right) | (left > right)


# Each comparison and its opposite. Beside NaN, both are false.
_COMPARISONS: dict[str, tuple[Any, Any]] = {
    "<": (np.less, np.greater_equal),
    "<=": (np.less_equal, np.greater),
    ">": (np.greater, np.less_equal),
    ">=": (np.greater_equal, np.less),
    "==": (np.equal, _differs),
    "!=": (_differs, np.equal),
}


class RowFilter:
    """A design's conditions, bound to a source."""

    def __init__(
        self, where: str | None, required: Sequence[str], source: Source, names: Names
    ) -> None:
        self._source, self._names, self._arithmetic = source, names, Arithmetic()
        # The columns that it reads: numbers by name, and labels as a `Request` lists them.
        self.numbers: dict[str, int] = {}
        self.labels: list[tuple[int, Levels]] = []
        # For each comparison of a column with keys, those that no row has had yet, by their codes.
        self._sought: list[tuple[str, dict[int, Any]]] = []
        tests = list(map(self._has_value, required))
        if where is not None:
            tests.append(self._parse(where))
        self.keeps = _joined(np.logical_and, tests)

    def _parse(self, text: str) -> Test:
        try:
            if len(text) > MAX_LENGTH:
                raise MemoryError
            masked = self._arithmetic.masked(text)
            masked = _TEXT_OR_LOGIC.sub(lambda match: _LOGIC.get(match[0][0], match[0]), masked)
            return self._condition(ast.parse(f"({masked}\n)", mode="eval").body, False)
        except GramfitError as error:
            problem = self._arithmetic.restored(str(error))
        except (SyntaxError, ValueError):
            problem = f"it is not a condition such as \"x > 0 & g == 'a'\"; {QUOTING}"
        except (RecursionError, MemoryError):
            problem = "it is too long or too deeply nested"
        raise GramfitError(f"in the condition {text!r:.200}: {problem}")

    def _condition(self, node: ast.expr, negated: bool) -> Test:
        """The rows for which `node` is surely true or, if `negated`, surely false."""
        match node:
            case ast.UnaryOp(op=ast.Not()):
                return self._condition(node.operand, not negated)
            case ast.BoolOp():
                join = np.logical_and if isinstance(node.op, ast.And) != negated else np.logical_or
                return _joined(join, [self._condition(part, negated) for part in node.values])
            case ast.Compare(ops=[_, _, *_]):  # 0 < x < 1
                links = zip(
                    [node.left, *node.comparators], node.ops, node.comparators, strict=False
                )
                pairs: list[ast.expr] = [ast.Compare(a, [sign], [b]) for a, sign, b in links]
                return self._condition(ast.BoolOp(ast.And(), pairs), negated)
            case ast.Compare(ops=[ast.Is() | ast.IsNot()], comparators=[ast.Constant(value=None)]):
                if not (field := self._field(node.left)):
                    raise GramfitError("only a column's name can stand before is None")
                present = self._has_value(field.name)
                is_wanted = isinstance(node.ops[0], ast.IsNot) != negated
                return lambda columns, labels: present(columns, labels) == is_wanted
            case ast.Compare(comparators=[right]) if ast.unparse(right) in _MISSING:
                raise GramfitError("test for a missing value with x is None, or x is not None")
            case ast.Compare(ops=[ast.In() | ast.NotIn() as sign], comparators=[items]):
                choices = getattr(items, "elts", [items])
                return self._membership(node.left, choices, negated != isinstance(sign, ast.NotIn))
            case ast.Compare(ops=[sign], comparators=[right]):
                left = node.left
                if isinstance(sign, ast.Eq | ast.NotEq) and _is_value(left) != _is_value(right):
                    left, right = (right, left) if _is_value(left) else (left, right)
                    return self._membership(left, [right], negated != isinstance(sign, ast.NotEq))
                node = ast.Compare(self._beside(left, right), [sign], [self._beside(right, left)])
        expression = self._expression(node)
        if not isinstance(expression, tuple) or expression[0] not in _COMPARISONS:
            expression = ("!=", expression, 0.0)
        symbol, *sides = expression
        compare = _COMPARISONS[symbol][negated]
        return lambda columns, _: compare(*(evaluate(side, columns) for side in sides))

    def _membership(self, node: ast.expr, choices: Sequence[ast.expr], negated: bool) -> Test:
        if not all(map(_is_value, choices)):
            raise GramfitError("in takes a list of numbers or quoted text, such as ['a', 'b']")
        literals, field = list(map(_value, choices)), self._field(node)
        if field and field.kind == "number":
            literals = [_as_number(value, field) for value in literals]
        is_quoted = any(isinstance(_value(choice), str) for choice in choices)
        is_long = any(isinstance(value, int) and abs(value) >= 2**53 for value in literals)
        if field and field.kind != "date" and (field.kind == "text" or is_quoted or is_long):
            return self._among_keys(field, literals, negated)
        expression = self._expression(node)
        numbers = [
            evaluate(self._arithmetic.expression(self._beside(c, node)), {}) for c in choices
        ]

        def test(columns: Mapping[str, NDArray[Any]], _: object) -> NDArray[np.bool_]:
            found = evaluate(expression, columns)
            return np.isin(found, numbers, invert=negated) & (found == found)

        return test

    def _among_keys(self, field: Field, literals: Sequence[Any], negated: bool) -> Test:
        types, at = set(map(type, literals)), len(self.labels)
        levels = Levels(as_text=str in types, parses=types == {bool})
        self.labels.append((self._names.find(field.name), levels))
        wanted = levels.of_values(literals)
        unmet = {code: v for code, v in zip(wanted.tolist(), literals, strict=True) if code >= 0}
        if literals:
            self._sought.append((field.name, unmet))

        def test(_: object, labels: Sequence[Codes]) -> NDArray[np.bool_]:
            matches = np.isin(labels[at], wanted)
            for code in np.flatnonzero(np.bincount(labels[at][matches])).tolist() if unmet else ():
                unmet.pop(code, None)
            return (matches != negated) & (labels[at] >= 0)

        return test

    def doubts(self) -> tuple[str, ...]:
        """After a scan: the values that no row had, and text that was taken for missing."""
        doubts = []
        for name, unmet in self._sought:
            doubts += [f"no row has {value!r:.60} in column {name!r}" for value in unmet.values()]
            if hint := self._source.explain_missing(name):
                doubts.append(f"in column {name!r}, {hint}")
        return tuple(f"check the condition: {doubt}" for doubt in dict.fromkeys(doubts))

    def _beside(self, node: ast.expr, other: ast.expr) -> ast.expr:
        """A constant as the column that it is compared with would hold it: a date, or a float32."""
        value = _value(node) if _is_value(node) else None
        if value is None and any(isinstance(part, ast.Name) for part in ast.walk(node)):
            return node
        field = self._field(other)
        if isinstance(value, str):
            if not field or field.kind not in ("date", "empty"):
                raise GramfitError(f"the text {value!r} can only be compared with ==, != or in")
            return ast.Constant(_as_days(value, field))
        if field and field.kind == "date":
            raise GramfitError(f"{field.name!r} holds dates; quote the date, as in '2024-03-01'")
        if value is None:
            with np.errstate(all="ignore"):
                value = float(evaluate(self._arithmetic.expression(node), {}))
        is_whole = not any(isinstance(getattr(n, "value", 0), float) for n in ast.walk(node))
        if is_whole and abs(value) >= 2**53:
            raise GramfitError(
                "a whole number of 2^53 or more is exact only in digits after a column's name and "
                "==, != or in; to compare with it roughly, write it as in 1.7e18"
            )
        if field and field.dtype.kind == "f" and abs(value) <= float(np.finfo(field.dtype).max):
            value = float(field.dtype.type(value))
        return ast.Constant(value)

    def _expression(self, node: ast.expr) -> Expression:
        expression = renamed(self._arithmetic.expression(node), self._read_as_numbers)
        if not any(True for _ in columns_of(expression)):
            raise GramfitError(f"{ast.unparse(node)} uses no column")
        return expression

    def _has_value(self, name: str) -> Test:
        if self._named(name).kind == "text":
            return self._membership(ast.Name(name), [], True)
        name = self._read_as_numbers(name)
        return lambda columns, _: ~np.isnan(columns[name])

    def _read_as_numbers(self, name: str) -> str:
        field = self._named(name)
        if field.kind == "text" and not isinstance(field.order, DeclaredOrder):  # may be numbers
            raise GramfitError(f"{field.name!r} holds text; compare it with a value in quotes")
        self.numbers[field.name] = self._names.find(name)
        return field.name

    def _field(self, node: ast.expr) -> Field | None:
        """The column that `node` names, if it is no more than a name."""
        name = None if _is_value(node) else self._arithmetic.expression(node)
        return self._named(name) if isinstance(name, str) else None

    def _named(self, name: str) -> Field:
        position = self._names.find(name)
        self._source.look_for_values([position])
        field = self._source.fields[position]
        return field._replace(kind="empty") if field.is_assumed else field


def _is_value(node: ast.expr) -> bool:
    return is_literal(node) or getattr(node, "id", None) in _TRUTH


def _value(node: ast.expr) -> Any:
    return _TRUTH[node.id] if isinstance(node, ast.Name) else ast.literal_eval(node)


def _as_number(value: Any, field: Field) -> Any:
    """What a numeric column is to equal. One that could never do so is a slip."""
    number: Any = parsed_level_of(value) if isinstance(value, str) else value
    holds = {"b": "booleans", "f": "numbers"}.get(field.dtype.kind, "whole numbers")
    if (
        not isinstance(number, int | float)
        or (holds == "whole numbers" and number % 1)
        or (holds == "booleans" and number not in (0, 1))
    ):
        raise GramfitError(f"{field.name!r} holds {holds}, so it never equals {value!r:.60}")
    return number


def _as_days(text: str, field: Field) -> float:
    try:
        moment = parse_time(text)
    except ValueError:
        raise GramfitError(f"write the date {text!r} as in '2024-03-01'") from None
    if field.is_local and moment.tzinfo is None:
        raise GramfitError(
            f"{field.name!r} has a time zone, so {text!r} needs its offset from UTC, as in "
            f"'{moment.isoformat()}+09:00' or '{moment.isoformat()}Z'"
        )
    return float(days(instant(moment)))


def _joined(join: np.ufunc, tests: Sequence[Test]) -> Test:
    if len(tests) == 1:
        return tests[0]
    return lambda columns, labels: reduce(join, (test(columns, labels) for test in tests))
