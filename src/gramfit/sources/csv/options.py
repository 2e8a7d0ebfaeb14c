"""The reading options, checked. `gramfit.csv` documents them."""

import codecs
import json
import re
import shlex
from collections.abc import Iterable
from typing import Any, NamedTuple

from gramfit.errors import GramfitError
from gramfit.sources.csv.records import Dialect

MISSING = "NA N/A n/a na <NA> NaN nan null NULL Null None #N/A ? .".split()  # noqa: SIM905
SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "whitespace": " "}
MAX_MARKER_BYTES = 255


class CsvOptions(NamedTuple):
    sep: str | None
    quote: str | None
    decimal: str | None
    header: bool | None
    skip: int | None
    footer: int | None
    rows: int | None
    comment: str | None
    encoding: str
    na: tuple[str, ...]
    not_na: tuple[str, ...]
    text: tuple[str, ...]
    numeric: tuple[str, ...]
    date_format: str | None
    totals: str | None

    @property
    def undecodable(self) -> str:
        return f"not {self.encoding} text; name its encoding= (--encoding), such as cp1252 or cp949"

    def dialect(self, sep: int) -> Dialect:
        markers = [m.encode(errors="surrogateescape") for m in (*MISSING, *self.na) if m]
        missing = b"".join(bytes([len(marker)]) + marker for marker in markers)
        quote = ord('"' if self.quote is None else self.quote or "\0")
        comment = ("#" if self.comment is None else self.comment).encode(errors="replace")
        dialect = Dialect(sep, quote, missing, comment=comment, skips_comments=bool(self.comment))
        return dialect._replace(doubts_quotes=self.quote is None)

    def checked(self) -> "CsvOptions":
        """These options in their normal spelling."""
        sep = SEPARATOR_NAMES.get(self.sep, self.sep) if isinstance(self.sep, str) else self.sep
        if sep is not None and not is_separator(sep):
            raise _refusal("sep", sep, 'one ASCII mark such as ";", or "tab" or "space"')
        for name, choices in (
            ("quote", ('"', "'", "", None)),
            ("decimal", (".", ",", None)),
            ("header", (True, False, None)),
            ("totals", ("drop", "keep", None)),
        ):
            value = getattr(self, name)
            # Types count: header=0 means the first line in pandas, and would be False here.
            if not any(isinstance(value, type(choice)) and value == choice for choice in choices):
                raise _refusal(name, value, " or ".join(repr(c) for c in choices if c is not None))
        for name, least in ("skip", 0), ("footer", 0), ("rows", 1):
            count = getattr(self, name)
            if count is not None and not (hasattr(count, "__index__") and count >= least):
                raise _refusal(name, count, f"a number of lines, at least {least}")
        if not isinstance(self.comment, str | None) or not re.fullmatch(r"\S*", self.comment or ""):
            raise _refusal("comment", self.comment, 'a mark such as "#"')
        if self.date_format is not None and "%" not in str(self.date_format):
            raise _refusal("date_format", self.date_format, 'a pattern such as "%d/%m/%Y"')
        try:
            "".encode(self.encoding)  # unlike lookup, this refuses codecs that are not for text
            encoding = codecs.lookup(self.encoding).name.removesuffix("-sig")
        except (LookupError, TypeError, ValueError):
            raise _refusal("encoding", self.encoding, 'a codec such as "cp949"') from None
        na = _texts(self.na)
        if any(len(marker.encode(errors="replace")) > MAX_MARKER_BYTES for marker in na):
            raise _refusal("na", self.na, f"markers of at most {MAX_MARKER_BYTES} bytes")
        if any(re.fullmatch(r"-?[\d.]+(, ?-[\d.]+)+", marker) for marker in na):
            raise _refusal("na", self.na, "separate markers, as in [-9, -8] (--na -9 -8)")
        lists: Any = {name: _texts(getattr(self, name)) for name in ("not_na", "text", "numeric")}
        return self._replace(sep=sep, encoding=encoding, na=na, **lists)


def is_separator(sep: object) -> bool:
    return isinstance(sep, str) and bool(
        re.fullmatch(r"""(?![\0\r\n"'+.-]|[^\W_])[\0-\x7f]""", sep)
    )


def option(name: str, value: object) -> str:
    """An option as it is written in Python and on the command line, for messages."""
    flag = name.replace("_", "-")
    if isinstance(value, bool):
        return f"{name}={value} (--{'' if value else 'no-'}{flag})"
    word = "=" * str(value).startswith("-") or " "  # or else it would be taken for a flag
    shown = json.dumps(value, ensure_ascii=False)
    return f"{name}={shown} (--{flag}{word}{shlex.quote(str(value))})"


def _texts(values: Any) -> tuple[str, ...]:
    if values is None:
        return ()
    several = isinstance(values, Iterable) and not isinstance(values, str)
    return tuple(str(value).strip() for value in (values if several else [values]))


def _refusal(name: str, value: object, wanted: str) -> GramfitError:
    return GramfitError(f"{name} must be {wanted}, not {value!r}")
