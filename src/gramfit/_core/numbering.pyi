import numpy as np
from numpy.typing import NDArray

Codes = NDArray[np.int32]

class CodeNumbers:
    count: int
    def find(self, codes: Codes) -> Codes: ...
    def add(self, codes: Codes) -> tuple[Codes, NDArray[np.int64]]: ...

class PairNumbers:
    count: int
    def find(self, left: Codes, right: Codes) -> Codes: ...
    def add(self, left: Codes, right: Codes) -> tuple[Codes, NDArray[np.int64]]: ...
