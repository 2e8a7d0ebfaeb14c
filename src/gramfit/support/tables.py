"""Sentences and tables, laid out for a terminal and for a notebook.

    Report("Analysis of variance", TextTable(["", "Df", "p"], [["size", 1, p_value(0.03)]]))

Any text may be a user's: control characters are shown escaped, and markup has no effect.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from numbers import Integral, Real
from typing import NamedTuple
from unicodedata import category

DIGITS = 6
GAP = "  "
ELLIPSIS = "..."


class TextTable(NamedTuple):
    """Cells are text or numbers. The first `n_labels` columns align left, and the others right."""

    # Empty for a table without one.
    header: Sequence[str]
    rows: Sequence[Sequence[object]]
    n_labels: int = 1

    def text(self) -> str:
        grid = self._grid()
        widths = [max(map(width, column)) for column in zip(*grid, strict=True)]

        def padded(position: int, cell: str) -> str:
            spaces = " " * (widths[position] - width(cell))
            return cell + spaces if position < self.n_labels else spaces + cell

        return "\n".join(GAP.join(map(padded, range(len(row)), row)).rstrip() for row in grid)

    def html(self) -> str:
        def cell(tag: str, position: int, text: str) -> str:
            side = "left" if position < self.n_labels else "right"
            return f'<{tag} style="text-align:{side}">{_escaped(text)}</{tag}>'

        def line(tag: str, row: list[str]) -> str:
            return f"<tr>{''.join(cell(tag, at, text) for at, text in enumerate(row))}</tr>"

        grid = self._grid()
        head = f"<thead>{line('th', grid.pop(0))}</thead>" if self.header else ""
        return f"<table>{head}<tbody>{''.join(line('td', row) for row in grid)}</tbody></table>"

    def _grid(self) -> list[list[str]]:
        rows = [self.header, *self.rows] if self.header else self.rows
        return [[_cell(value) for value in row] for row in rows]


# A table or a paragraph, which is one line of text or a list of lines.
Part = str | list[str] | TextTable


class Report:
    """Paragraphs and tables, in order."""

    def __init__(self, *parts: Part) -> None:
        self.parts = [[part] if isinstance(part, str) else part for part in parts if part]

    def __str__(self) -> str:
        return "\n\n".join(
            part.text() if isinstance(part, TextTable) else "\n".join(map(printable, part))
            for part in self.parts
        )

    __repr__ = __str__

    def _repr_html_(self) -> str:
        body = "".join(
            part.html()
            if isinstance(part, TextTable)
            else f"<p>{'<br>'.join(_escaped(printable(line)) for line in part)}</p>"
            for part in self.parts
        )
        # These classes stop a notebook from typesetting what stands between two dollar signs.
        return f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'


def abridged(
    n_rows: int, row_at: Callable[[int], Sequence[object]], limit: int = 20
) -> list[Sequence[object]]:
    """All the rows of a table, or past `limit` the first and last few with dots between."""
    if n_rows <= limit:
        return [row_at(at) for at in range(n_rows)]
    head = [row_at(at) for at in range(limit // 2)]
    tail = [row_at(at) for at in range(n_rows - limit // 2, n_rows)]
    return [*head, [ELLIPSIS] * len(head[0]), *tail]


def number(value: float, digits: int = DIGITS) -> str:
    """To `digits` significant digits; in full up to ten places before the point."""
    if math.isnan(value):
        return "NaN"
    if 10**digits - 0.5 <= abs(value) < 1e10:
        return f"{value:.0f}"
    return f"{value + 0.0:.{digits}g}"  # adding zero turns -0 into 0


def p_value(value: float) -> str:
    return "<1e-300" if value < 1e-300 else number(value, 3)


def percent(share: float) -> str:
    return f"{100 * share:.10g}%"


def signed_sum(terms: Iterable[tuple[float, str]], minus: str = "−") -> str:
    """Each term is a value, for its sign, and its text: (-2, "2x") and (1, "y") give −2x + y."""
    text = "".join(f" {minus if value < 0 else '+'} {term}" for value, term in terms)
    return minus + text[3:] if text.startswith(f" {minus}") else text[3:]


def printable(text: str) -> str:
    """The text with control characters, such as line breaks and escapes, spelled out."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or category(c) == "Zs" else ascii(c)[1:-1] for c in text)


def width(text: str) -> int:
    """How many cells of a terminal the text fills. A Korean syllable fills two."""
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def _cell(value: object) -> str:
    if isinstance(value, float):
        return number(value)
    if isinstance(value, str | bool) or not isinstance(value, Real):
        return printable(str(value))
    return f"{int(value):,}" if isinstance(value, Integral) else number(float(value))


def _escaped(text: str) -> str:
    from html import escape

    return escape(text)
