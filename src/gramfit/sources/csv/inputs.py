"""A file, pipe or archive as chunks of UTF-8 text."""

import io
import itertools
import os
import stat
import sys
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from typing import Any, NamedTuple

from gramfit.errors import GramfitError
from gramfit.sources.csv.formats import Unpacked, packing_of
from gramfit.sources.csv.records import MAX_RECORD_BYTES, TOO_LONG

# Chunks are cut at multiples of this, so a file and a pipe of the same text give the same bits.
PIECE_BYTES = 1 << 20
# The last chunk is at least this long, so that it holds all of a footer and the last row.
LAST_CHUNK_BYTES = 1 << 16
# The first and last chunks are read by one thread, so long ones are cut down to this.
EDGE_BYTES = 1 << 18


class Chunk(NamedTuple):
    """A part of the text, cut without regard to records."""

    offset: int
    size: int
    is_last: bool
    progress: int  # how many bytes of the input, as it is stored, end here
    # Fills a view with the text that ends at an offset.
    read_up_to: Callable[[int, memoryview], None]

    def fill(self, view: memoryview) -> None:
        """Write the chunk, preceded by as much earlier text as the view has room for."""
        self.read_up_to(self.offset + self.size, view)


class Input:
    """One path, "-" or file object."""

    def __init__(self, origin: Any, encoding: str) -> None:
        self.encoding = encoding
        self.path: str | None = None
        self.file: Any = None
        self.size: int | None = None  # as stored
        if isinstance(origin, str) and origin == "-":
            self.name, self.file = "standard input", getattr(sys.stdin, "buffer", sys.stdin)
        elif isinstance(origin, str | os.PathLike):
            self.name = os.fsdecode(origin)
            self.path = os.path.abspath(os.path.expanduser(self.name))
        else:
            name = getattr(origin, "name", None)
            self.name, self.file = name if isinstance(name, str) and name else "the file", origin
        if self.path is None and not hasattr(self.file, "read"):
            raise GramfitError(f"a CSV file is given as a path or an open file, not as {origin!r}")

        self.is_plain = False  # whether threads can read their own chunks
        with self._failures_explained():
            if self.path is None:
                self.rereadable = bool(getattr(self.file, "seekable", bool)())
                self.position = self.file.tell() if self.rereadable else 0
            else:
                status = os.stat(self.path)
                self.rereadable = stat.S_ISREG(status.st_mode)
                if self.rereadable and status.st_size:
                    self.size = status.st_size
                    with open(self.path, "rb") as file:
                        self.is_plain = encoding == "utf-8" and not packing_of(file.read(16))
        # What can be read only once is opened once, and its head kept for the scan.
        self._unread = None if self.rereadable else self._pieces()
        self._kept: list[tuple[bytes, int]] = []

    def head(self, size: int) -> bytes:
        """The first `size` bytes of the text."""
        if self.is_plain:
            with self._failures_explained(), open(str(self.path), "rb") as file:
                text = file.read(size)
        else:
            kept = [] if self.rereadable else self._kept
            pieces = self._unread or self._pieces()
            while sum(len(text) for text, _ in kept) < size and (piece := next(pieces, None)):
                kept.append(piece)
            text = b"".join(text for text, _ in kept)[:size]
        return text

    @contextmanager
    def chunks(self, start: int, n_pieces: int) -> Iterator[Iterator[Chunk]]:
        """The text from `start` on, in chunks of `n_pieces` pieces."""
        if self.is_plain:
            with self._failures_explained():
                descriptor = os.open(str(self.path), os.O_RDONLY)
            try:
                yield _short_at_ends(self._ranges(descriptor, start, n_pieces * PIECE_BYTES))
            finally:
                os.close(descriptor)
            return
        if not self.rereadable and self._unread is None:
            raise GramfitError(f"{self.name} can be read only once; save it to a file first")
        pieces, kept = self._unread or self._pieces(), self._kept
        self._unread, self._kept = None, []
        with closing(pieces):
            yield _short_at_ends(_joined(itertools.chain(kept, pieces), start, n_pieces))

    def check_length(self, n_bytes: int, line: int) -> None:
        if n_bytes > MAX_RECORD_BYTES:
            raise GramfitError(f"{self.name}, line {line}: {TOO_LONG}")

    def changed(self) -> GramfitError:
        return GramfitError(f"{self.name} changed or shrank while it was being read")

    def _ranges(self, descriptor: int, offset: int, step: int) -> Iterator[Chunk]:
        size = os.fstat(descriptor).st_size
        if size < (self.size or 0):
            raise self.changed()
        read_up_to = partial(self._read_up_to, descriptor)
        while offset < size:
            stop = (offset // step + 1) * step
            if size - stop < LAST_CHUNK_BYTES:
                stop = size
            yield Chunk(offset, stop - offset, stop == size, stop, read_up_to)
            offset = stop

    def _read_up_to(self, descriptor: int, stop: int, view: memoryview) -> None:
        while view:
            try:
                count = os.preadv(descriptor, [view], stop - len(view))
            except OSError as error:
                raise GramfitError(f"cannot read {self.name}: {error.strerror}") from error
            if not count:
                raise self.changed()
            view = view[count:]

    def _pieces(self) -> Generator[tuple[bytes, int], None, None]:
        """The whole text, unpacked and as UTF-8, each piece with the stored bytes read so far."""
        with self._failures_explained(), ExitStack() as stack:
            file = self.file or stack.enter_context(open(str(self.path), "rb"))
            if self.rereadable and self.file:
                file.seek(self.position)
            stream, stored = file, None
            if not isinstance(file.read(0), str):
                stream = io.BufferedReader(stored := Unpacked(file, self.name))
                if self.encoding != "utf-8":
                    stream = io.TextIOWrapper(stream, self.encoding, "surrogateescape", newline="")
            n_bytes = 0
            while text := stream.read(PIECE_BYTES):
                if isinstance(text, str):
                    text = text.encode(errors="surrogateescape")
                n_bytes += len(text)
                yield text, stored.count if stored else n_bytes

    @contextmanager
    def _failures_explained(self) -> Iterator[None]:
        try:
            yield
        except GramfitError:
            raise
        except UnicodeError as error:
            advice = "name its encoding with encoding= (--encoding)"
            raise GramfitError(f"{self.name} cannot be decoded ({error}); {advice}") from error
        except Exception as error:  # a file object may raise anything
            cause = getattr(error, "strerror", None) or error
            raise GramfitError(f"cannot read {self.name}: {cause}") from error


def _joined(pieces: Iterator[tuple[bytes, int]], start: int, n_pieces: int) -> Iterator[Chunk]:
    before, text, offset, progress = b"", b"", 0, 0
    while True:
        group = list(itertools.islice(pieces, n_pieces))
        following = b"".join(piece for piece, _ in group)
        if len(following) < LAST_CHUNK_BYTES and group:
            text, progress = text + following, group[-1][1]
            continue
        skipped = max(start - offset, 0)
        if len(text) > skipped:
            copy = partial(_copy, before, text, offset)
            yield Chunk(offset + skipped, len(text) - skipped, not group, progress, copy)
        if not group:
            return
        before, text, offset, progress = text, following, offset + len(text), group[-1][1]


def _copy(before: bytes, text: bytes, offset: int, stop: int, view: memoryview) -> None:
    """`text` starts at `offset`, and `before` ends there."""
    stop -= offset
    n_before = max(len(view) - stop, 0)
    view[:n_before] = before[max(len(before) - n_before, 0) :].rjust(n_before, b"\n")
    view[n_before:] = memoryview(text)[stop + n_before - len(view) : stop]


def _short_at_ends(chunks: Iterator[Chunk]) -> Iterator[Chunk]:
    for number, chunk in enumerate(chunks):
        start, stop = chunk.offset, chunk.offset + chunk.size
        cuts = [start + EDGE_BYTES] * (number == 0) + [stop - EDGE_BYTES] * chunk.is_last
        if not cuts or chunk.size <= 4 * EDGE_BYTES:
            yield chunk
            continue
        for left, right in itertools.pairwise([start, *cuts, stop]):
            is_last = chunk.is_last and right == stop
            yield chunk._replace(offset=left, size=right - left, is_last=is_last)
