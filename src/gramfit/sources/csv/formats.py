"""What a file's first bytes show it to be: an archive to unpack, or no text at all."""

import importlib
import io
import re
from collections.abc import Iterator
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from gramfit.errors import GramfitError
from gramfit.sources.csv.options import option

MAGIC_BYTES = 10
READ_BYTES = 1 << 17

# The module, class and arguments of each decompressor. ISA-L's is over twice as fast as zlib's.
_PACKINGS = {
    rb"\x1f\x8b": ("isal.igzip_lib", "IgzipDecompressor", 1),  # 1 is DECOMP_GZIP
    rb"BZh.(1AY&SY|\x17rE8P\x90)": ("bz2", "BZ2Decompressor"),
    rb"\xfd7zXZ\0": ("lzma", "LZMADecompressor"),
}
_OTHER_FORMATS = {
    rb"PK\x03\x04": "a spreadsheet (.xlsx, .ods) or a zip archive; save or unpack it as CSV",
    rb"\xd0\xcf\x11\xe0": "a spreadsheet (.xls); save it as CSV",
    rb"\x28\xb5\x2f\xfd": "a zstd archive; unpack it, or pipe it to standard input",
    rb"<stata_dta>|[f-s][\x00-\x02]\x01\0": "a Stata file; export it as CSV",
    rb"\$FL[23]@|.{40}ASCII SPSS PORT FILE": "an SPSS file; export it as CSV",
    rb"\0{12}\xc2\xea\x81|HEADER RECORD\*{7}LIB": "a SAS file; export it as CSV",
    rb"RD[AX][23]\n|X\n\0\0\0": "an R data file; export it as CSV",
    rb"PAR1\x15": "a Parquet file, not CSV",
    rb"%PDF-": "a PDF document, not CSV",
    rb"\xff\xfe\0\0": f"UTF-32 text; pass {option('encoding', 'utf-32')}",
    rb"\xff\xfe|\xfe\xff": f"UTF-16 text; pass {option('encoding', 'utf-16')}",
}


def packing_of(magic: bytes) -> Any:
    return next((packing for key, packing in _PACKINGS.items() if re.match(key, magic)), None)


def refuse_other_formats(name: str, head: bytes) -> None:
    start = head[:1024]
    for magic, description in _OTHER_FORMATS.items():
        if re.match(magic, start, re.DOTALL):
            raise GramfitError(f"{name} is {description}")
    # A stray NUL does not make a file binary.
    if b"\0" in start and len(re.findall(rb"[\0-\x08\x0e-\x1a]", start)) > 1 + len(start) // 50:
        advice = "if it is text in UTF-16 or the like, name its encoding= (--encoding)"
        raise GramfitError(f"{name} is a binary file, not CSV; {advice}")


class Unpacked(io.RawIOBase):
    """A file's bytes, unpacked if they are an archive. It neither seeks nor closes the file."""

    def __init__(self, file: Any, name: str) -> None:
        # A buffered `read` loops in C until it has enough, and misses a Ctrl-C between two turns.
        self.fetch = file.read1 if isinstance(file, io.BufferedReader) else file.read
        self.name, self.count, self.unread, magic = name, 0, memoryview(b""), b""
        while len(magic) < MAGIC_BYTES and (more := self._stored(MAGIC_BYTES)):
            magic += more
        self.parts: Iterator[bytes] = chain([magic], iter(partial(self._stored, READ_BYTES), b""))
        if packing := packing_of(magic):
            self.parts = filter(None, self._unpack(self.parts, *packing))

    def _stored(self, size: int) -> bytes:
        data: bytes = self.fetch(size)
        self.count += len(data)
        return data

    def _unpack(
        self, parts: Iterator[bytes], module: str, kind: str, *flags: int
    ) -> Iterator[bytes]:
        """Every stream in turn. `lzma.open` and `bz2.open` take a damaged one for the end."""
        data, line = b"", 1
        while data or (data := next(parts, b"")):
            if not (data := data.lstrip(b"\0")):  # padding
                continue
            stream = getattr(importlib.import_module(module), kind)(*flags)
            while not stream.eof:
                if stream.needs_input and not (data := data or next(parts, b"")):
                    problem = "the archive is cut short (truncated) about here"
                    raise GramfitError(f"{self.name}, line {line}: {problem}")
                try:
                    text, data = stream.decompress(data, 8 * READ_BYTES), b""
                except Exception as error:  # each module has its own
                    problem = f"the archive is damaged after this line ({error})"
                    raise GramfitError(f"{self.name}, line {line}: {problem}") from error
                line += int(np.count_nonzero(np.frombuffer(text, np.uint8) == ord("\n")))
                yield text
            data = stream.unused_data

    def readable(self) -> bool:
        return True

    def readinto(self, view: Any) -> int:
        data = self.unread or memoryview(next(self.parts, b""))
        size = min(len(view), len(data))
        view[:size], self.unread = data[:size], data[size:]
        return size
