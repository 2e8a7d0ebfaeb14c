"""Arrays that start on a cache line, so that no vector straddles two."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from gramfit.support.array_types import Floats

LINE = 64


def aligned_zeros(*shape: int) -> Floats:
    return _aligned(np.zeros(math.prod(shape) + LINE // 8), shape)


def aligned_empty(*shape: int) -> Floats:
    return _aligned(np.empty(math.prod(shape) + LINE // 8), shape)


def _aligned(memory: Floats, shape: tuple[int, ...]) -> Floats:
    skip = -memory.ctypes.data % LINE // 8
    return memory[skip : skip + math.prod(shape)].reshape(shape)
