"""Writing a file so that a failure leaves the old one in place."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from gramfit.errors import GramfitError


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A binary file that takes the place of `path` if the block ends without an error."""
    try:
        if os.path.exists(path) and not os.path.isfile(path):
            with open(path, "wb") as stream:  # a pipe or a device cannot be replaced
                yield stream
        else:
            with _draft_of(os.path.realpath(path)) as draft:
                yield draft
    except BrokenPipeError:
        raise
    except OSError as error:
        raise GramfitError(f"cannot write {os.fspath(path)}: {error.strerror or error}") from error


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
