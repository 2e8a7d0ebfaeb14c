"""A linear hypothesis, from text or a matrix, as restrictions `matrix @ coef = values`.

Terms may have any name, so they are found first and replaced by plain ones. Python's parser then
reads the arithmetic, and nothing is evaluated.
"""

import ast
import re
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from gramfit.design.names import Names
from gramfit.design.terms import Design
from gramfit.errors import GramfitError
from gramfit.support.array_types import Floats
from gramfit.support.tables import signed_sum

NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
# What follows a whole name. Without it, the term `a` would be found in `age`.
END = r"(?=\s*(?:[-+*/=,;)<>!]|$))"
OTHER_TOKENS = re.compile(
    rf"`(?P<quoted>[^`]+)`|(?P<number>{NUMBER}){END}|(?P<sign>==|[-+*/=,;()])"
    r"|(?P<loose>(?:[^-+*/=,;()<>!\[]|\[[^\]]*\]|\([^()]*\))+)"
)
EXAMPLE = 'write equations in the terms, such as "a = b, 2 * c + d = 1"'


def restrictions(design: Design, hypothesis: Any, values: Any) -> tuple[Floats, Floats]:
    if isinstance(hypothesis, list | tuple) and {*map(type, hypothesis)} == {str}:
        hypothesis = ", ".join(hypothesis)
    if not isinstance(hypothesis, str):
        return _from_matrix(len(design.names), hypothesis, values)
    if values is not None:
        raise GramfitError('values go with a matrix; in text, write them after "="')
    try:
        with np.errstate(all="ignore"):
            rows = np.concatenate(_HypothesisParser(design, hypothesis).equations())
    except (SyntaxError, RecursionError):
        raise GramfitError(f"cannot read the hypothesis {hypothesis!r}; {EXAMPLE}") from None
    return _from_matrix(len(design.names), rows[:, :-1], 0 - rows[:, -1])


def spelled(names: Sequence[str], row: Floats) -> str:
    """The left side of one restriction."""
    terms = [
        (row[at], names[at] if abs(row[at]) == 1 else f"{abs(row[at]):.12g} * {names[at]}")
        for at in np.flatnonzero(row).tolist()
    ]
    return signed_sum(terms, minus="-")


def _from_matrix(n_terms: int, given: Any, given_values: Any) -> tuple[Floats, Floats]:
    try:
        matrix = np.array(given, ndmin=2).astype(np.float64, casting="same_kind")
        values = np.array(0 if given_values is None else given_values)
        values = values.astype(np.float64, casting="same_kind")
    except (TypeError, ValueError):
        raise GramfitError("a hypothesis must be text, or a matrix of real numbers") from None
    if matrix.ndim > 2 or matrix.shape[1] != n_terms or not len(matrix):
        raise GramfitError(
            f"the matrix must have a row for each restriction and a column for each of the "
            f"{n_terms:,} terms, but its shape is {matrix.shape}"
        )
    if values.shape not in ((), matrix.shape[:1]):
        raise GramfitError(f"values must be one number, or one for each of the {len(matrix)} rows")
    if not (np.isfinite(matrix).all() and np.isfinite(values).all()):
        raise GramfitError("the numbers in a hypothesis must be finite")
    if not (has_terms := matrix.any(axis=1)).all():
        raise GramfitError(f"restriction {has_terms.argmin() + 1} involves no coefficient")
    return matrix, np.broadcast_to(values, len(matrix)).copy()


class _HypothesisParser:
    """An expression is an array: a row for each coefficient that it stands for, with a column for
    each term and a last one for the constant. Only a category's own name has several rows."""

    def __init__(self, design: Design, text: str) -> None:
        self.text, self.n_terms = text.strip(), len(design.names)
        names, first = list(design.names), int(design.intercept)
        self.positions = [range(at, at + 1) for at in range(self.n_terms)]
        for term, span in zip(design.terms, design.spans, strict=True):
            if term.categories and span.stop > span.start:
                names.append(term.name)
                self.positions.append(range(first + span.start, first + span.stop))
        self.names = Names(names, "term")
        longest_first = sorted(filter(None, names), key=len, reverse=True)
        self.exact = re.compile(f"(?:{'|'.join(map(re.escape, longest_first))}){END}")

    def equations(self) -> list[Floats]:
        """The expressions that the hypothesis sets to zero."""
        body = ast.parse(self._plain_text() + ",", mode="eval").body
        assert isinstance(body, ast.Tuple)
        equations = []
        for node in body.elts:
            if isinstance(node, ast.Compare):
                sides = pairwise(map(self._value, [node.left, *node.comparators]))
                equations += [np.subtract(*self._matched(*pair)) for pair in sides]
            else:
                equations.append(self._value(node))
        return equations

    def _plain_text(self) -> str:
        text, tokens, on_right = self.text, [], False
        while text:
            match = self.exact.match(text) or OTHER_TOKENS.match(text)
            if match is None:
                raise SyntaxError
            kind, token, text = match.lastgroup, match[0].strip(), text[match.end() :].lstrip()
            if kind == "sign":
                tokens.append({"=": "==", ";": ","}.get(token, token))
                on_right = tokens[-1] == "==" or (on_right and tokens[-1] != ",")
            elif kind == "number":
                tokens.append(token if re.search("[.eE]", token) else f"{token}.0")
            else:
                if kind is None and re.fullmatch(NUMBER, token) and (on_right or text[:1] == "*"):
                    padded = token + ("0" if "." in token else ".0")
                    raise GramfitError(
                        f"{token} could be a number or the term of that name; write "
                        f"{padded} for the number, or `{token}` for the term"
                    )
                tokens.append(f"t{self.names.find(match['quoted'] if kind == 'quoted' else token)}")
        return " ".join(tokens).rstrip(",")

    def _value(self, node: ast.expr) -> Floats:
        match node:
            case ast.Name(id=name):
                positions = self.positions[int(name[1:])]
                return np.eye(len(positions), self.n_terms + 1, positions.start)
            case ast.Constant(value=float(number)):
                return number * np.eye(1, self.n_terms + 1, self.n_terms)
            case ast.UnaryOp(op=sign, operand=operand):
                return 0 - self._value(operand) if type(sign) is ast.USub else self._value(operand)
            case ast.BinOp(left=left, op=operator, right=right):
                return self._combined(self._value(left), operator, self._value(right))
        raise SyntaxError

    def _combined(self, left: Floats, operator: ast.operator, right: Floats) -> Floats:
        if isinstance(operator, ast.Add | ast.Sub):
            left, right = self._matched(left, right)
            return left + right if isinstance(operator, ast.Add) else left - right
        if isinstance(operator, ast.Mult) and _is_number(left):
            left, right = right, left
        if not _is_number(right):
            raise GramfitError(
                f"the hypothesis {self.text!r} is not linear: terms can be multiplied or divided "
                'only by numbers, and an interaction is written "a:b"'
            )
        number = float(right[0, -1])
        return left * number if isinstance(operator, ast.Mult) else left / number

    def _matched(self, left: Floats, right: Floats) -> tuple[Floats, Floats]:
        if max(len(left), len(right)) > 1 and not (_is_number(left) or _is_number(right)):
            raise GramfitError(
                "a category's name stands for all its coefficients, so it can be compared only "
                "with a number; name single levels, as in the model's terms"
            )
        return left, right


def _is_number(expression: Floats) -> bool:
    return not expression[:, :-1].any()
