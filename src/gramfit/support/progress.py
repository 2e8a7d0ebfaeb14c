"""A progress bar for long reads. It is off unless the command line turns it on."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

DELAY_SECONDS = 1.0

_since: ContextVar[float | None] = ContextVar("since", default=None)


@contextmanager
def shown() -> Iterator[None]:
    """Within this block, reads show a bar on standard error, if it is a terminal."""
    token = _since.set(time.monotonic() if sys.stderr and sys.stderr.isatty() else None)
    try:
        yield
    finally:
        _since.reset(token)


@contextmanager
def reading(total: int | None) -> Iterator[Callable[[int], None]]:
    """Gives a function to call with the number of bytes read so far, out of `total`."""
    since = _since.get()
    bar: Any = None

    def update(done: int) -> None:
        nonlocal bar
        if bar is not None:
            bar.update(bar.task_ids[0], completed=done)
        elif since is not None and time.monotonic() - since > DELAY_SECONDS:
            bar = _new_bar()
            bar.add_task("", total=total, completed=done)
            bar.start()

    try:
        yield update
    finally:
        if bar is not None:
            bar.stop()


def _new_bar() -> Any:
    from rich import progress
    from rich.console import Console

    return progress.Progress(
        progress.BarColumn(),
        progress.DownloadColumn(),
        progress.TransferSpeedColumn(),
        progress.TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    )
