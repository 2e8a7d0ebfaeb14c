"""Names: when two spellings count as the same, and how levels are spelled."""

from collections.abc import Container
from datetime import date

import numpy as np


def fold(name: str) -> str:
    """A name without its case, spacing and normal form."""
    import unicodedata

    return "".join(unicodedata.normalize("NFKC", name).casefold().split())


def unused_name(name: str, taken: Container[str]) -> str:
    while name in taken:
        name += "_"
    return name


def level_name(level: object) -> str:
    """How a level is shown in a term's name. True is "1", as it is as a number."""
    if isinstance(level, date | np.datetime64):
        return str(np.datetime_as_string(np.datetime64(level), unit="auto"))
    return str(int(level) if isinstance(level, bool) else level)


def shared_name(level: object) -> str:
    """The same for one level from any source: the text "True" is the boolean."""
    name = level_name(level)
    return {"False": "0", "True": "1"}.get(name, name)
