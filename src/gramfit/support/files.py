"""Writing a file so that a failure leaves the old one in place."""

import io
import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any, BinaryIO

from gramfit.errors import GramfitError

MAX_LINKS = 40

_DESCRIPTOR = re.compile(r"/(?:dev|proc/(?P<process>\d+)(?:/task/\d+)?)/fd/(?P<number>\d+)")


@contextmanager
def replacing(target: str | os.PathLike[str] | IO[Any]) -> Iterator[BinaryIO]:
    """A binary file that takes the place of `target` if the block ends without an error.

    An open file, or a name for one such as /dev/stdout, is written where it stands and left open.
    """
    if isinstance(target, str | os.PathLike):
        name = os.fsdecode(target)
        writer = _writer_for(os.path.expanduser(name))
    elif hasattr(target, "write") and not getattr(target, "closed", False):
        name, writer = getattr(target, "name", "the file"), _buffer_for(target)
    else:
        raise GramfitError(f"give a path or an open file to write to, not {target!r:.60}")
    try:
        with writer as file:
            yield file
    except BrokenPipeError:
        raise
    except OSError as error:
        raise GramfitError(f"cannot write {name}: {error.strerror or error}") from error


@contextmanager
def _buffer_for(file: IO[Any]) -> Iterator[BinaryIO]:
    buffer = io.BytesIO()
    yield buffer
    unwritten = buffer.getvalue()
    try:
        while unwritten:  # an unbuffered file may take only a part
            unwritten = unwritten[file.write(unwritten) or len(unwritten) :]
    except TypeError:  # text files share no base class, but all refuse bytes
        file.write(unwritten.decode())
    if hasattr(file, "flush"):
        file.flush()


@contextmanager
def _writer_for(path: str) -> Iterator[BinaryIO]:
    descriptor = _descriptor_behind(path)
    if descriptor and descriptor["process"] in (None, str(os.getpid())):
        # Opening it by name would lose the position, and the shell's choice to append.
        with open(int(descriptor["number"]), "wb", closefd=False) as stream:
            yield stream
    elif descriptor or (os.path.exists(path) and not os.path.isfile(path)):
        with open(path, "ab") as stream:  # a pipe or a device cannot be replaced
            yield stream
    else:
        with _draft_of(os.path.realpath(path)) as draft:
            yield draft


def _descriptor_behind(path: str) -> re.Match[str] | None:
    """Follows links one at a time, because `realpath` goes on past /dev/fd/1 to the file."""
    for _ in range(MAX_LINKS):
        folder = os.path.realpath(os.path.dirname(path))
        path = os.path.join(folder, os.path.basename(path))
        if (match := _DESCRIPTOR.fullmatch(path)) or not os.path.islink(path):
            return match
        path = os.path.join(folder, os.readlink(path))
    return None


@contextmanager
def _draft_of(target: str) -> Iterator[BinaryIO]:
    draft_path = os.path.join(os.path.dirname(target), f".gramfit-{os.urandom(8).hex()}.tmp")
    try:
        with open(draft_path, "xb") as draft:
            with suppress(FileNotFoundError):
                os.chmod(draft_path, stat.S_IMODE(os.stat(target).st_mode))
            yield draft
        os.replace(draft_path, target)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(draft_path)
