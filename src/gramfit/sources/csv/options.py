"""The reading options, checked. `gramfit.csv` documents them."""

import codecs
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from gramfit.errors import GramfitError

SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "whitespace": " "}
MAX_MARKER_BYTES = 255


class Options(NamedTuple):
    sep: str | None
    quote: str
    decimal: str | None
    header: bool | None
    skip: int | None
    footer: int | None
    encoding: str
    na: tuple[str, ...]
    text: tuple[str, ...]
    numeric: tuple[str, ...]
    date_format: str | None
    totals: str | None

    def checked(self) -> "Options":
        """These options in their normal spelling."""
        sep = SEPARATOR_NAMES.get(self.sep, self.sep) if isinstance(self.sep, str) else self.sep
        if sep is not None and not is_separator(sep):
            raise _refusal("sep", sep, 'one ASCII mark such as ";", or "tab" or "space"')
        for name, choices in (
            ("quote", ('"', "'", "")),
            ("decimal", (".", ",", None)),
            ("header", (True, False, None)),
            ("totals", ("drop", "keep", None)),
        ):
            value = getattr(self, name)
            # Types count: header=0 means the first line in pandas, and would be False here.
            if not any(isinstance(value, type(choice)) and value == choice for choice in choices):
                raise _refusal(name, value, " or ".join(repr(c) for c in choices if c is not None))
        for name, count in (("skip", self.skip), ("footer", self.footer)):
            if count is not None and not (hasattr(count, "__index__") and count >= 0):
                raise _refusal(name, count, "a number of lines")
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
        return self._replace(
            sep=sep, encoding=encoding, na=na, text=_texts(self.text), numeric=_texts(self.numeric)
        )


def is_separator(sep: object) -> bool:
    return (
        isinstance(sep, str)
        and len(sep) == 1
        and sep.isascii()
        and not sep.isalnum()
        and sep not in "\0\r\n\"'+-."
    )


def option(name: str, value: object) -> str:
    """An option as it is written in Python and on the command line, for messages."""
    flag = name.replace("_", "-")
    if isinstance(value, bool):
        return f"{name}={value} (--{'' if value else 'no-'}{flag})"
    shown = f'"{value}"' if isinstance(value, str) else value
    return f"{name}={shown} (--{flag})"


def _texts(values: Any) -> tuple[str, ...]:
    if values is None:
        return ()
    several = isinstance(values, Iterable) and not isinstance(values, str)
    return tuple(str(value).strip() for value in (values if several else [values]))


def _refusal(name: str, value: object, wanted: str) -> GramfitError:
    return GramfitError(f"{name} must be {wanted}, not {value!r}")
