"""Data that are generated once and shared between the contenders' processes."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

QUICK_ROWS = 2000
QUICK_COLUMNS = 24


@dataclass(frozen=True)
class Store:
    folder: Path
    quick: bool
    reference: Path  # the folder of reference data, such as NIST's sets

    def rows(self, count: int) -> int:
        """`count`, or a small number in quick mode."""
        return min(count, QUICK_ROWS) if self.quick else count

    def columns(self, count: int) -> int:
        return min(count, QUICK_COLUMNS) if self.quick else count

    def path(self, name: str) -> Path:
        """A place for a contender's output."""
        return self.folder / (f"quick-{name}" if self.quick else name)

    def file(self, name: str, write: Callable[[Path], object]) -> Path:
        """The file of this name, which `write` makes if it is not there yet."""
        path = self.path(name)
        if not path.exists():
            unfinished = path.with_name(f"unfinished-{path.name}")
            write(unfinished)
            with unfinished.open("rb") as written:
                os.fsync(written.fileno())  # or the disk would be busy during the timings
            unfinished.replace(path)
        return path

    def array(self, name: str, make: Callable[[], np.ndarray]) -> np.ndarray:
        """The array of this name, in ordinary memory."""
        return np.load(self.file(f"{name}.npy", lambda path: np.save(path, make())))

    def normals(self, count: int) -> np.ndarray:
        """Standard normal numbers, mapped read-only from a pool that cases of like size share."""
        size = 1 << (count - 1).bit_length()
        pool = self.file(
            f"normals-{size}.npy",
            lambda path: np.save(path, np.random.default_rng(0).standard_normal(size)),
        )
        return np.asarray(np.load(pool, mmap_mode="r")[:count])
