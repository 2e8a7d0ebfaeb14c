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

from gramfit.design.arithmetic import QUOTING, Arithmetic, is_literal
from gramfit.design.expressions import Expression, columns_of, evaluate, renamed
from gramfit.errors import GramfitError
from gramfit.sources.cells import days
from gramfit.sources.levels import Levels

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
_TEXT_OR_LOGIC = re.compile(r""""[^"]*"|'[^']*'|&&?|\|\|?|~|!(?!=)|%in%""")
_TRUTH = {"TRUE": True, "true": True, "FALSE": False, "false": False}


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
        is_text = any(isinstance(value, str) for value in literals)
        is_long = any(isinstance(value, int) and abs(value) >= 2**53 for value in literals)
        if field and field.kind != "date" and (field.kind == "text" or is_text or is_long):
            levels, at = Levels(as_text=is_text), len(self.labels)
            self.labels.append((self._names.find(field.name), levels))
            wanted = levels.of_values(literals)
            return lambda _, labels: np.isin(labels[at], wanted, invert=negated) & (labels[at] >= 0)
        expression = self._expression(node)
        numbers = [
            evaluate(self._arithmetic.expression(self._beside(c, node)), {}) for c in choices
        ]

        def test(columns: Mapping[str, NDArray[Any]], _: object) -> NDArray[np.bool_]:
            found = evaluate(expression, columns)
            return np.isin(found, numbers, invert=negated) & (found == found)

        return test

    def _beside(self, node: ast.expr, other: ast.expr) -> ast.expr:
        """A value as the column that it is compared with would hold it: a date, or a float32."""
        if not _is_value(node):
            return node
        value, field = _value(node), self._field(other)
        if isinstance(value, str):
            if not field or field.kind not in ("date", "empty"):
                raise GramfitError(f"the text {value!r} can only be compared with ==, != or in")
            try:
                value = float(days(np.datetime64(value)))
            except ValueError:
                raise GramfitError(f"write the date {value!r} as in '2024-03-01'") from None
        elif field and field.kind == "date":
            raise GramfitError(f"{field.name!r} holds dates; quote the date, as in '2024-03-01'")
        elif field and field.dtype.kind == "f" and abs(value) <= np.finfo(field.dtype).max:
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
        if field.kind == "text":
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
        return self._source.fields[position]


def _is_value(node: ast.expr) -> bool:
    return is_literal(node) or getattr(node, "id", None) in _TRUTH


def _value(node: ast.expr) -> Any:
    return _TRUTH[node.id] if isinstance(node, ast.Name) else ast.literal_eval(node)


def _joined(join: np.ufunc, tests: Sequence[Test]) -> Test:
    if len(tests) == 1:
        return tests[0]
    return lambda columns, labels: reduce(join, (test(columns, labels) for test in tests))
