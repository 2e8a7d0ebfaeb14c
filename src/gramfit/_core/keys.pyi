from collections.abc import Callable, Set
from typing import Any

import numpy as np
from numpy.typing import NDArray

class LevelDictionary:
    levels: list[Any]
    def __init__(
        self, level_of: Callable[[Any], Any], identity_of: Callable[[Any], Any]
    ) -> None: ...
    def of_objects(self, values: NDArray[np.object_]) -> NDArray[np.int32]: ...

class HashTable:
    def __init__(self, dictionary: LevelDictionary) -> None: ...
    def has_integer(self, value: int) -> bool: ...
    def of_words(
        self, words: NDArray[Any], decode: Callable[[int], Any] | None
    ) -> NDArray[np.int32]: ...
    def of_spans(
        self,
        buffer: NDArray[np.uint8],
        starts: NDArray[np.int64],
        ends: NDArray[np.int64],
        decode: Callable[[bytes], Any],
        reserved: Set[str] | None = None,
    ) -> NDArray[np.int32]: ...

def plain_integers(
    buffer: NDArray[np.uint8], starts: NDArray[np.int64], ends: NDArray[np.int64]
) -> NDArray[np.int64]: ...
