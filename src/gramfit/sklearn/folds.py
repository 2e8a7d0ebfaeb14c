"""From one of scikit-learn's splitters to the sums of each split's training and test rows."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import reduce
from itertools import pairwise
from operator import add
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.model_selection import KFold

from gramfit.errors import GramfitError
from gramfit.estimators.path import training_sums
from gramfit.support.parallel import ordered_map, thread_count

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from gramfit.sklearn.samples import Samples
    from gramfit.sums.dense import Sums
    from gramfit.sums.named import NamedSums
    from gramfit.support.array_types import Floats


class SplitSums:
    """`total` has all the rows. Where the splits are folds, each row is read only once."""

    def __init__(
        self, samples: Samples, intercept: bool, splitter: Any, x: Any, params: dict[str, Any]
    ) -> None:
        """`x` and `params` are what the splitter is shown."""
        self._samples, self._intercept = samples, intercept
        n, p = samples.x.shape
        # Listing a plain KFold's indices would take longer than summing its rows.
        is_plain = type(splitter) is KFold and not splitter.shuffle
        # The sums of very many folds would outgrow the data.
        if is_plain and splitter.n_splits <= _most_folds(n, p):
            size, n_longer = divmod(n, splitter.n_splits)
            edges = [k * size + min(k, n_longer) for k in range(splitter.n_splits + 1)]
            folds: list[Any] = [slice(*ends) for ends in pairwise(edges)]
        else:
            splits = splitter.split(x, samples.y, **params)
            self._splits = [tuple(map(_positions, split)) for split in splits]
            if not self._splits:
                raise GramfitError("cv gave no splits")
            folds = [test for _, test in self._splits]
            are_folds = 1 < len(folds) <= _most_folds(n, p) and _is_partition(folds, n)
            if not (are_folds and all(_is_partition(split, n) for split in self._splits)):
                folds = []
        try:
            parts = list(ordered_map(self._sum, folds or [slice(None)], thread_count()))
        except GramfitError:  # for the message about the whole, not about a part
            self._sum(slice(None))
            raise
        self.total = reduce(add, parts)
        self._folds = [part.sums for part in parts] if folds else None

    def map(self, score: Callable[[Sums, Sums], Floats], threads: int | None = None) -> Floats:
        """`score(training, test)`, with a last axis for the splits."""

        def of_split(split: tuple[Sums, Sums]) -> Floats:
            if not all(sums.n for sums in split):
                raise GramfitError("a split has no training or no test rows that weigh anything")
            return score(*split)

        splits: Iterable[tuple[Sums, Sums]]
        if self._folds:
            splits = zip(training_sums(self._folds), self._folds, strict=True)
        else:
            splits = ((self._sum(train).sums, self._sum(test).sums) for train, test in self._splits)
        return np.stack(list(ordered_map(of_split, splits, thread_count(threads))), axis=-1)

    def _sum(self, rows: Any) -> NamedSums:
        """Parts whose float32 columns are rounded differently add only with all their products."""
        samples = self._samples.take(rows)
        return samples.summed(self._intercept, cross_responses=samples.n_targets > 1)


def _most_folds(n_rows: int, n_features: int) -> int:
    return min(n_rows, max(20, n_rows // n_features))


def _positions(rows: Any) -> NDArray[np.intp]:
    rows = np.asarray(rows)
    return np.flatnonzero(rows) if rows.dtype == bool else rows.astype(np.intp, copy=False)


def _is_partition(parts: Iterable[NDArray[np.intp]], n_rows: int) -> bool:
    is_covered, count = np.zeros(n_rows, bool), 0
    for rows in parts:
        is_covered[rows] = True
        count += len(rows)
    return count == n_rows and bool(is_covered.all())
