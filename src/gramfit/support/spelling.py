"""When two spellings count as the same name."""

import unicodedata


def fold(name: str) -> str:
    """A name without its case, spacing and normal form."""
    return "".join(unicodedata.normalize("NFKC", name).casefold().split())
