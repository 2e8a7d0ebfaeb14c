"""A design bound to a source: which fields to request, and what each block then means."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain
from typing import TYPE_CHECKING

from gramfit.design.names import Names, counted, listed
from gramfit.design.rows import Rows
from gramfit.design.terms import Design
from gramfit.errors import GramfitError, RowError
from gramfit.sources.protocol import Block, Request, Result, Source

if TYPE_CHECKING:
    from gramfit.sources.levels import Levels

VALUES_PER_BLOCK = 1 << 18
MIN_BLOCK_ROWS = 256


class Reader:
    """Reads a source as a design's columns, matched by name.

    Responses and weights that were passed beside the data (as the source's extras "y" and
    "weights") take the place of the named columns. `labels` are further columns to read as codes.
    If the design has no levels yet, codes are positions in `self.levels`, which grow as they are
    found; otherwise they are positions in `design.levels`, and any other level is an error.
    """

    def __init__(
        self,
        design: Design,
        source: Source,
        *,
        responses: bool = True,
        labels: Sequence[tuple[int, Levels]] = (),
    ) -> None:
        self.design, self.source = design, source
        self.predicting = not responses
        self.responses = design.responses if responses else ()
        # The numeric data columns in each block, in order.
        self.numbers = design.numeric_variables + design.response_variables * responses
        if not design.is_plain:
            self.numbers = list(dict.fromkeys(self.numbers))
        self.is_plain = design.is_plain and design.weights not in self.numbers
        if design.weights is not None and design.weights not in self.numbers:
            self.numbers.append(design.weights)
        self.levels: dict[str, Levels] = {}
        if design.categories:
            from gramfit.sources.levels import Levels

            self.levels = {name: Levels(design.levels.get(name, ())) for name in design.categories}
        where = self._locate()
        self.request = Request(
            [where[name] for name in self.numbers],
            [*((where[name], levels) for name, levels in self.levels.items()), *labels],
            1
            if source.sizes_blocks
            else max(MIN_BLOCK_ROWS, VALUES_PER_BLOCK // max(len(self.numbers), 4)),
        )

    def scan(
        self, work: Callable[[Rows], Result], threads: int, min_rows: int | None = None
    ) -> Iterator[Result]:
        """`Source.scan` over `Rows`, in pieces short enough for `Rows.x` to be expanded."""
        request = self.request if min_rows is None else self.request._replace(min_rows=min_rows)
        return chain.from_iterable(
            self.source.scan(request, lambda block: self.apply(work, block), threads)
        )

    def apply(self, work: Callable[[Rows], Result], block: Block) -> list[Result]:
        """What `scan` does with one block."""
        if not self.design.levels:
            return [work(Rows(self, block))]
        step = max(MIN_BLOCK_ROWS, VALUES_PER_BLOCK // max(len(self.design.columns), 1))
        results = []
        for start in range(0, block.n_rows, step):
            part = slice(start, start + step)
            piece = Block(
                min(step, block.n_rows - start),
                [values[part] for values in block.numbers],
                [codes[part] for codes in block.labels],
            )
            try:
                results.append(work(Rows(self, piece)))
            except RowError as error:
                raise RowError(start + error.row, error.problem) from None
        return results

    def in_order(self, counts: Mapping[str, int]) -> dict[str, int]:
        """Counts by data column, without zeros, in an order that owes nothing to the rows'."""
        names = [*self.numbers, *self.levels] if counts else []
        return {name: counts[name] for name in names if counts.get(name)}

    def _locate(self) -> dict[str, int]:
        """The position in the source's fields of each data column to be read."""
        design, source = self.design, self.source
        extras = source.extra_fields
        where: dict[str, int] = {}
        if self.responses and "y" in extras:
            names = design.response_variables
            if len(names) != len(extras["y"]):
                raise GramfitError(
                    f"y must have {counted(len(names), 'column')}, not {len(extras['y'])}"
                )
            where.update(zip(names, extras["y"], strict=True))
        if design.weights is not None and "weights" in extras:
            where[design.weights] = extras["weights"][0]

        n_own = len(source.fields) - sum(map(len, extras.values()))
        own = Names([field.name for field in source.fields[:n_own]], source=source)
        wanted = [n for n in dict.fromkeys(self.numbers + design.categories) if n not in where]
        if not source.named:
            by_name = design.unnamed_width == n_own or not wanted
        elif design.unnamed_width is None or all(name in own for name in wanted):
            by_name = True
        else:  # a table as wide as the array that was fitted stands for such an array
            own = Names([f"x{position}" for position in range(n_own)])
            by_name = design.unnamed_width == n_own and all(name in own for name in wanted)
        if by_name:
            where.update(zip(wanted, own.find_all(wanted), strict=True))
            _refuse_shared(where, source)
        elif len(design.variables) == n_own == len(wanted):
            where.update(zip(design.variables, range(n_own), strict=True))
        elif absent := [name for name in wanted if name not in design.variables]:
            raise GramfitError(f"the data have no column for {listed(absent)}")
        else:
            raise GramfitError(
                f"the model needs {counted(len(wanted), 'column')} ({listed(design.variables)}), "
                f"but the data have {n_own:,}"
            )
        return where


def _refuse_shared(where: dict[str, int], source: Source) -> None:
    """Loose matching must not let one column stand in for two, such as "x" and "X"."""
    if len(set(where.values())) < len(where):
        positions = list(where.values())
        shared = next(at for at in positions if positions.count(at) > 1)
        names = [name for name, at in where.items() if at == shared]
        raise GramfitError(
            f"the model needs the columns {listed(names)}, "
            f"but the data have only {source.fields[shared].name!r}"
        )
