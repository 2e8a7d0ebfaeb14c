"""Finding a column by the name that a user typed."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from datetime import date
from typing import TYPE_CHECKING, Any

import numpy as np

from gramfit.errors import GramfitError
from gramfit.support.spelling import fold, level_name

if TYPE_CHECKING:
    from gramfit.sources.protocol import Source

NAMES_LISTED = 12


class Names:
    """Positions by name: the exact name, else the one that differs in case, spacing or form."""

    def __init__(
        self, names: Sequence[str], noun: str = "column", source: Source | None = None
    ) -> None:
        self.names, self.noun, self.source = names, noun, source
        self._exact = dict(zip(names, range(len(names)), strict=True))
        self._folded: dict[str, list[int]] = {}

    def __contains__(self, name: str) -> bool:
        return bool(self._matches(name))

    def find(self, name: str) -> int:
        matches = self._matches(name)
        if len(matches) == 1:
            return matches[0]
        if not matches:
            raise GramfitError(f"there is no {self.noun} {name!r}; {self._nearest(name)}")
        found = [self.names[position] for position in matches]
        if len(set(found)) == 1:
            raise GramfitError(f"{len(found)} {self.noun}s are named {found[0]!r}; rename them")
        raise GramfitError(f"{name!r} could mean any of {listed(found)}; give the exact name")

    def find_all(self, names: list[str]) -> Sequence[int]:
        if names == self.names[: len(names)] and len(self._exact) == len(self.names):
            return range(len(names))
        return list(map(self.find, names))

    def _matches(self, name: str) -> list[int]:
        if name in self._exact:
            if len(self._exact) == len(self.names):
                return [self._exact[name]]
            return [position for position, known in enumerate(self.names) if known == name]
        if not self._folded:
            for position, known in enumerate(self.names):
                self._folded.setdefault(fold(known), []).append(position)
        return self._folded.get(fold(name), [])

    def _nearest(self, name: str) -> str:
        from difflib import get_close_matches

        if self.source and (cause := self.source.explain_absence(name)):
            return cause
        if any("\ufffd" in known for known in self.names):
            return "some names could not be decoded, so give the file's encoding= (--encoding)"
        if close := get_close_matches(fold(name), self._folded):
            return f"nearest: {listed([self.names[self._folded[key][0]] for key in close])}"
        return f"the {self.noun}s are {listed(self.names)}" if self.names else "there are none"


def quoted(name: object) -> str:
    """The `repr` of a name or key, but with dates as they are written."""
    if isinstance(name, tuple):
        return f"({', '.join(map(quoted, name))})"
    return repr(level_name(name) if isinstance(name, date | np.datetime64) else name)


def listed(names: Sequence[object], show: Callable[[Any], str] = quoted) -> str:
    """Quoted names for a message, cut short when there are many."""
    text = ", ".join(map(show, names[:NAMES_LISTED]))
    return text if len(names) <= NAMES_LISTED else f"{text} and {len(names) - NAMES_LISTED:,} more"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
