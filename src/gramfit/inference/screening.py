"""Dropping the rows that lack a column outside the design, such as the clusters."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from gramfit.design import label_positions
from gramfit.design.rows import columns_in
from gramfit.errors import GramfitError, missing_value
from gramfit.sources.levels import Levels
from gramfit.sources.protocol import Block, Request, Result, Source

if TYPE_CHECKING:
    from gramfit.design import Reader
    from gramfit.models.model import Model


class Screened(Source):
    """A source in which a row that lacks the column at `position` lacks its first number too."""

    def __init__(self, source: Source, position: int, refuse_missing: bool = False) -> None:
        self.fields, self.n_rows, self.named = source.fields, source.n_rows, source.named
        self.extra_fields = source.extra_fields
        self.name = source.fields[position].name
        self.label = (position, Levels())
        self._source, self._refuse_missing = source, refuse_missing
        # After a scan: the rows that lack the column, and how many numbers were hidden in them.
        self.n_missing = self.n_hidden = 0

    def is_view(self, request: Request) -> bool:
        return self._source.is_view(request)

    def scan(
        self, request: Request, work: Callable[[Block], Result], threads: int
    ) -> Iterator[Result]:
        """`self.label` is the last label of `request`, or else is read and kept from `work`."""
        n_labels = len(request.labels)
        if self.label not in request.labels:
            request = request._replace(labels=[*request.labels, self.label])

        def screened(block: Block) -> tuple[Result, int, int]:
            numbers, n_missing, n_hidden = block.numbers, 0, 0
            if block.labels[-1].min(initial=0) < 0:
                lacking = block.labels[-1] < 0
                if self._refuse_missing:
                    raise missing_value(int(lacking.argmax()), self.name)
                pieces = [piece for piece in numbers if piece.size]
                first, *rest = columns_in(pieces[:1])
                n_missing = int(np.count_nonzero(lacking))
                n_hidden = int(np.count_nonzero(lacking & ~np.isnan(first)))
                numbers = [np.where(lacking, np.nan, first), *rest, *pieces[1:]]
            return work(Block(block.n_rows, numbers, block.labels[:n_labels])), n_missing, n_hidden

        self.n_missing = self.n_hidden = 0
        for result, n_missing, n_hidden in self._source.scan(request, screened, threads):
            self.n_missing += n_missing
            self.n_hidden += n_hidden
            yield result


def lost_columns(model: Model, reader: Reader) -> dict[str, str]:
    """The columns outside the design whose missing values cost the fit rows, with their roles.

    They are the clusters, or other columns of the model's moments.
    """
    own = {*reader.numbers, *reader.design.categories, model.weights}
    others = [name for name in model.missing if name not in own]
    return {name: "cluster" if name == model.cluster else "column" for name in others}


def screened_by(source: Source, role: str, given: Any, refuse_missing: bool = False) -> Screened:
    """`given` is the argument called `role`: a column's name, or values passed beside the data."""
    positions = label_positions(source, role, given)
    if len(positions) != 1:
        raise GramfitError(
            f"{role} must be one column, not {len(positions)}; for their combinations, "
            "join them into one"
        )
    return Screened(source, positions[0], refuse_missing)
