"""From the columns of a source to the columns of a model.

    source, design, notes = choose(data, y, x, ...)    what the arguments ask for
    Reader(design, source).scan(work, threads)         `work` gets the `Rows` of each block

A `Design` holds no data, so the one in a fitted model can be bound to any other source.
"""

from gramfit.design.choosing import choose, label_positions, open_with
from gramfit.design.names import Names
from gramfit.design.reader import Reader
from gramfit.design.rows import Rows
from gramfit.design.terms import Design, Factor, Term

__all__ = [
    "Design",
    "Factor",
    "Names",
    "Reader",
    "Rows",
    "Term",
    "choose",
    "label_positions",
    "open_with",
]
