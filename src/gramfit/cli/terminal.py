"""Results go to standard output; notes, warnings and errors to standard error."""

import codecs
import io
import json
import os
import re
import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TextIO

from gramfit.errors import GramfitWarning
from gramfit.support.tables import printable

# How our own symbols are spelled on a terminal that lacks them. Anything else is escaped.
_SPELLINGS = dict(
    zip(
        "₀₁₂₃₄₅₆₇₈₉β∂ᵀ−×θλΣ²…",
        [*"0123456789bd'-*", "theta", "lambda", "sum ", "^2", "..."],
        strict=True,
    )
)
# A keyword as a message spells it for Python, unless quoted or followed by its flag already.
_KEYWORD = re.compile(
    r"""(?<!\w)'[^']*'|(?<![\w-])(missing|where|weights|cluster|lags|se|ridge|interval|min_rows|window"""
    r"""|step|max_steps|response)=(?:"(\w+)"|(?![\w"]))(?! \(--)"""
)


def prepare_streams() -> None:
    """Stand in for streams that are closed, and let any name be printed in any encoding."""
    # In this order each takes its own descriptor, which a data file would otherwise get.
    # Standard output cannot be written, so that results that have nowhere to go are an error.
    for name, mode, access in [
        ("stdin", "r", os.O_RDONLY),
        ("stdout", "w", os.O_RDONLY),
        ("stderr", "w", os.O_WRONLY),
    ]:
        if getattr(sys, name) is None:
            setattr(sys, name, os.fdopen(os.open(os.devnull, access), mode, closefd=False))
    codecs.register_error("gramfit", _respell)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="gramfit")


def tell(kind: str, message: str) -> None:
    try:
        print(f"{kind}: {printable(_KEYWORD.sub(_as_flag, message))}", file=sys.stderr, flush=True)
    except OSError:
        discard(sys.stderr)


def discard(stream: TextIO) -> None:
    """Python flushes a stream again as it exits, and would report the same failure."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def print_json(values: dict[str, Any]) -> None:
    print(json.dumps(values, allow_nan=False, default=lambda date: date.isoformat()))


class Remarks:
    """Warnings and notes, each to be told once."""

    def __init__(self) -> None:
        self.kinds: dict[str, str] = {}

    def note(self, notes: Iterable[str]) -> None:
        for note in notes:
            self.kinds.setdefault(note, "note")

    def warn(self, message: Warning | str, *_: Any, **__: Any) -> None:
        self.kinds[str(message)] = "warning"


@contextmanager
def remarks() -> Iterator[Remarks]:
    """Collect remarks, and tell them after the results. A failure leaves only its own message."""
    collected = Remarks()
    with warnings.catch_warnings():
        warnings.simplefilter("always", GramfitWarning)
        warnings.filterwarnings("ignore", "Glyph")  # one warning of ours stands for them all
        warnings.showwarning = collected.warn
        yield collected
    sys.stdout.flush()
    for message, kind in collected.kinds.items():
        tell(kind, message)


def _as_flag(match: re.Match[str]) -> str:
    keyword, value = match.groups()
    return f"--{keyword.replace('_', '-')} {value or ''}".rstrip() if keyword else match[0]


def _respell(error: UnicodeError) -> tuple[str, int]:
    if not isinstance(error, UnicodeEncodeError):
        raise error
    text = error.object[error.start : error.end]
    return "".join(_SPELLINGS.get(c) or ascii(c)[1:-1] for c in text), error.end
