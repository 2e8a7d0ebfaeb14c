"""From the columns of a source to the columns of a model.

    source, design, notes = choose(data, y, x, ...)    what the arguments ask for
    Reader(design, source).scan(work, threads)         `work` gets the `Rows` of each block

A `Design` holds no data, so the one in a fitted model can be bound to any other source.
"""

import importlib
from typing import TYPE_CHECKING, Any

from gramfit.design.names import Names
from gramfit.design.terms import Design, Factor, Term

if TYPE_CHECKING:
    from gramfit.design.choosing import choose, label_positions, open_with
    from gramfit.design.reader import Reader
    from gramfit.design.rows import Rows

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

# These load on first use, because a fit of small arrays needs no source.
_MODULE_OF = {
    **dict.fromkeys(["choose", "label_positions", "open_with"], "choosing"),
    "Reader": "reader",
    "Rows": "rows",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(f"{__name__}.{_MODULE_OF[name]}"), name)
    return globals()[name]
