"""Results go to standard output; notes, warnings and errors to standard error."""

import codecs
import io
import json
import os
import re
import sys
import warnings
from collections.abc import Iterable
from typing import Any, TextIO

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
    r"""|absorb|lasso|folds|alphas|terms|step|max_steps|response)=(?:"(\w+)"|(?![\w"]))(?! \(--)"""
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


def tell_remarks(caught: Iterable[warnings.WarningMessage], notes: Iterable[str]) -> None:
    """After the results: each warning once, then the notes that were not also warnings."""
    sys.stdout.flush()
    kinds = {str(warning.message): "warning" for warning in caught}
    for note in notes:
        kinds.setdefault(note, "note")
    for message, kind in kinds.items():
        tell(kind, message)


def _as_flag(match: re.Match[str]) -> str:
    keyword, value = match.groups()
    return f"--{keyword.replace('_', '-')} {value or ''}".rstrip() if keyword else match[0]


def _respell(error: UnicodeError) -> tuple[str, int]:
    if not isinstance(error, UnicodeEncodeError):
        raise error
    text = error.object[error.start : error.end]
    return "".join(_SPELLINGS.get(c) or ascii(c)[1:-1] for c in text), error.end
