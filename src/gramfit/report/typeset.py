"""Prose and equations, written once and set as text, Markdown or LaTeX.

Equations hold only symbols and numbers. Users' names appear in prose alone, marked as `Name`.
"""

import re
from collections.abc import Callable, Sequence
from typing import Self

from gramfit.support.tables import TextTable, printable

INDENT = "    "
# About as many characters of mathematics as fit across a printed page.
LINE_WIDTH = 64

_SYMBOLS = {
    "β": r"\beta ",
    "θ": r"\theta ",
    "λ": r"\lambda ",
    "∂": r"\partial ",
    "Σ": r"\sum ",
    "−": "-",
    "×": r"\times ",
    "…": r"\cdots ",
    "²": "^2",
    "ᵀ": r"^\top ",
}
_SUBSCRIPTS = str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉")
_UNSUBSCRIPTS = str.maketrans("₀₁₂₃₄₅₆₇₈₉", "0123456789")
_LATEX_SPECIALS = {
    **{mark: "\\" + mark for mark in "#$%&_{}"},
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
}


class Name(str):
    """A user's text. No format reads markup in it."""


class Math(str):
    """Symbols within a sentence."""


Matrix = list[list[str]]
# Strings and matrices, side by side.
MatrixLine = tuple[str | Matrix, ...]


class Prose(tuple[str, ...]):
    """A paragraph of plain words, `Name` and `Math`."""

    def __new__(cls, *pieces: str) -> Self:
        return super().__new__(cls, pieces)

    def set(self, name: Callable[[str], str], math: Callable[[str], str]) -> str:
        def set_piece(piece: str) -> str:
            if isinstance(piece, Name):
                return name(printable(piece))
            return math(piece) if isinstance(piece, Math) else piece

        return "".join(map(set_piece, self))


class Equations(tuple[str | MatrixLine, ...]):
    """Displayed lines."""

    def __new__(cls, *lines: str | MatrixLine) -> Self:
        return super().__new__(cls, lines)

    def text(self) -> str:
        rows = [row for line in self for row in _side_by_side(line)]
        return "\n".join(INDENT + row for row in rows)

    def latex(self) -> str:
        lines = []
        for line in self:
            if isinstance(line, str):
                first, *rest = map(_latex, _broken(line))
                lines += [first, *(r"\quad " + part for part in rest)]
            else:
                lines.append("".join(map(_latex, line)))
        return "\\begin{aligned}\n&" + " \\\\\n&".join(lines) + "\n\\end{aligned}"


class Explanation:
    """A derivation. It prints as text, and a notebook typesets it."""

    def __init__(self, parts: Sequence[Prose | Equations]) -> None:
        self._parts = parts

    def __str__(self) -> str:
        return "\n\n".join(
            part.set(str, str) if isinstance(part, Prose) else part.text() for part in self._parts
        )

    __repr__ = __str__

    def latex(self) -> str:
        """A fragment for a document that uses the amsmath package."""
        return self._with_math(_latex_name, r"\[", r"\]")

    _repr_latex_ = latex

    def _repr_markdown_(self) -> str:
        return self._with_math(_markdown_name, "$$", "$$")

    def _with_math(self, name: Callable[[str], str], opening: str, closing: str) -> str:
        return "\n\n".join(
            part.set(name, lambda math: f"${_latex(math).strip()}$")
            if isinstance(part, Prose)
            else f"{opening}\n{part.latex()}\n{closing}"
            for part in self._parts
        )


def subscripted(symbol: str, index: int) -> str:
    return symbol + str(index).translate(_SUBSCRIPTS)


def _broken(line: str) -> list[str]:
    """A long equation in parts, each after the first starting with a sign."""
    parts = [""]
    for piece in re.split(r"(?= [=+−] )", line):
        if parts[-1] and len(parts[-1] + piece) > LINE_WIDTH:
            parts.append("")
        parts[-1] += piece
    return parts


def _side_by_side(line: str | MatrixLine) -> list[str]:
    if isinstance(line, str):
        return [line]
    height = max(len(part) for part in line if isinstance(part, list))
    columns = []
    for part in line:
        if isinstance(part, list):
            columns.append([f"[ {row} ]" for row in TextTable([], part, 0).text().split("\n")])
        else:
            columns.append([part if at == height // 2 else " " * len(part) for at in range(height)])
    return [" ".join(row) for row in zip(*columns, strict=True)]


def _latex(math: str | Matrix) -> str:
    if isinstance(math, list):
        body = r" \\ ".join(" & ".join(map(_latex, row)) for row in math)
        return rf"\begin{{bmatrix}}{body}\end{{bmatrix}}"
    math = re.sub(r"(?<=\d)e\+?(-?)0*(\d+)", r" \\times 10^{\1\2}", math)
    math = re.sub(r"\b(cov|var|mean)\b", r"\\operatorname{\1}", math)
    math = re.sub("[₀-₉]+", lambda digits: f"_{{{digits[0].translate(_UNSUBSCRIPTS)}}}", math)
    return math.translate(str.maketrans(_SYMBOLS))


def _latex_name(name: str) -> str:
    return rf"\texttt{{{name.translate(str.maketrans(_LATEX_SPECIALS))}}}"


def _markdown_name(name: str) -> str:
    """Markdown reads nothing into character references, and MathJax passes over <code>."""
    return f"<code>{''.join(c if c.isalnum() else f'&#{ord(c)};' for c in name)}</code>"
