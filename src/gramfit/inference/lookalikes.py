"""Cautions about levels and keys that look like slips of the hand."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

import numpy as np

from gramfit._core.level_lists import letter_hashes
from gramfit.design.names import listed
from gramfit.design.terms import Design
from gramfit.sources.levels import Level

# Spacing and punctuation, except where it tells numbers or grades apart: 1.1 and 11, A- and A.
_SLIPS = r"""[.,;:'"_](?<!\d.(?=\d))(?<!\0\.(?=\d))|[^\S\0]|-(?<=[^\W\d]-)(?=[^\W\d])"""


def cautions_of_levels(design: Design) -> list[str]:
    if not (design.levels or design.by or design.absorbed):
        return []
    keys = zip(design.by, design.groups.columns, strict=True) if design.groups else ()
    absorbed = {name: levels.values for name, levels in design.dictionaries.items()}
    return [
        f"column {name!r} has levels that differ only in case, spacing, punctuation or character "
        f"width, kept apart: {listed(alike)}"
        for name, levels in {**absorbed, **dict(keys), **design.levels}.items()
        if (alike := _lookalikes(levels))
    ]


def _lookalikes(levels: Sequence[Level]) -> list[str]:
    if not levels or not isinstance(levels[-1], str):  # text sorts last
        return []
    hashes = letter_hashes(list(levels))
    if hashes is not None and np.diff(np.sort(hashes)).all():  # the usual case, found quickly
        return []
    texts = [level for level in dict.fromkeys(levels) if isinstance(level, str)]
    # As one string, because there may be millions.
    whole = unicodedata.normalize("NFKC", "\0" + "\0".join(texts)).casefold()
    folded = re.sub(_SLIPS, "", whole).split("\0")[1:]
    if len(set(folded)) == len(folded):
        return []
    spellings = Counter(folded)
    return sorted(text for text, same in zip(texts, folded, strict=False) if spellings[same] > 1)
