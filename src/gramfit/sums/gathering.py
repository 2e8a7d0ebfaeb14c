"""The one pass over the data: from a source and a design to sums."""

from __future__ import annotations

from collections import Counter
from functools import partial
from typing import TYPE_CHECKING

from gramfit.design import Design, Reader, Rows
from gramfit.design.terms import check_size
from gramfit.errors import GramfitError
from gramfit.sources.protocol import PartitionedSource
from gramfit.sums.dense import BadValue, Sums, accumulate, merged, plan
from gramfit.sums.named import NamedSums
from gramfit.support.parallel import thread_count

if TYPE_CHECKING:
    from gramfit.sources.protocol import Source


def gather(
    source: Source, design: Design, missing: str, threads: int | None, cross_responses: bool = False
) -> NamedSums:
    """Read the source once. `cross_responses` keeps the responses' products with each other."""
    refuse = refuses_missing(missing)
    if cross_responses or design.categories:
        check_size([*design.terms, *design.response_terms], {})
    if isinstance(source, PartitionedSource):
        # The cluster already gives each core a task, so a part takes one thread by default.
        work = partial(
            gather, design=design, missing=missing, threads=threads or 1, cross_responses=True
        )
        return source.sum_partitions(work, design.data_columns)
    reader = Reader(design, source)
    if design.categories:
        from gramfit.sums.categories import gather_by_code

        return NamedSums(*gather_by_code(reader, refuse, thread_count(threads)))

    width = len(design.terms) + len(design.responses)
    # Any column of moments may later be a regressor, so all must pass that stricter test.
    n_responses = 0 if cross_responses else len(design.responses)
    is_view = design.is_plain and source.is_view(reader.request)
    min_rows, across, within = plan(
        width, source.n_rows if is_view else None, thread_count(threads)
    )
    if not is_view:
        min_rows = max(min_rows, reader.request.min_rows)

    def sum_block(rows: Rows) -> tuple[Sums, dict[str, int]]:
        try:
            sums = accumulate(
                rows.dense + rows.y, rows.weights, n_responses, False, within, cross_responses
            )
        except BadValue as bad:
            raise rows.fault(bad.row) from None
        if not sums.n_dropped:
            return sums, {}
        if refuse:
            rows.refuse_missing()
        if not reader.is_plain:
            return sums, rows.count_missing()
        in_weights, *in_columns = sums.missing.tolist()
        return sums, dict(zip(reader.numbers, [*in_columns, in_weights], strict=False))

    counts: Counter[str] = Counter()

    def tally(part: tuple[Sums, dict[str, int]]) -> Sums:
        if part[1]:
            counts.update(part[1])
        return part[0]

    sums = merged(map(tally, reader.scan(sum_block, across, min_rows)))
    return NamedSums(design, sums or Sums.of_no_rows(width), reader.in_order(counts))


def refuses_missing(missing: str) -> bool:
    if missing not in ("drop", "raise"):
        raise GramfitError(f'missing must be "drop" or "raise", not {missing!r}')
    return missing == "raise"
