"""When two spellings count as the same name."""

import unicodedata
from collections.abc import Container


def fold(name: str) -> str:
    """A name without its case, spacing and normal form."""
    return "".join(unicodedata.normalize("NFKC", name).casefold().split())


def unused_name(name: str, taken: Container[str]) -> str:
    while name in taken:
        name += "_"
    return name
