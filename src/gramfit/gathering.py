"""The one pass over the data: from a source and a design to sums."""

from __future__ import annotations

from collections import Counter
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from gramfit.design import Design, Reader, Rows
from gramfit.design.terms import check_size
from gramfit.errors import GramfitError
from gramfit.parallel import thread_count
from gramfit.sources.protocol import PartitionedSource
from gramfit.sums import BadValue, Sums, accumulate, merged, plan

if TYPE_CHECKING:
    from gramfit.moment_table import Moments
    from gramfit.sources.protocol import Source


class Gathered(NamedTuple):
    # The design, now with its levels.
    design: Design
    # The sums of `design.all_columns`, then of the responses.
    sums: Sums
    # How many values were missing, for each data column that lacked any.
    missing: dict[str, int]


def gather(
    source: Source, design: Design, missing: str, threads: int | None, cross_responses: bool = False
) -> Gathered:
    """Read the source once. `cross_responses` keeps the responses' products with each other."""
    refuse = refuses_missing(missing)
    if cross_responses or design.categories:
        check_size([*design.terms, *design.response_terms], {})
    if isinstance(source, PartitionedSource):
        work = partial(_moments_of_part, design, missing, threads)
        total = source.sum_partitions(work, design.data_columns)
        return Gathered(total._design, total._sums, total.missing)
    reader = Reader(design, source)
    if design.categories:
        from gramfit.categories import gather_by_code

        return Gathered(*gather_by_code(reader, refuse, thread_count(threads)))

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
    return Gathered(design, sums or Sums.of_no_rows(width), reader.in_order(counts))


def _moments_of_part(design: Design, missing: str, threads: int | None, part: Source) -> Moments:
    from gramfit.moment_table import Moments

    # The cluster already gives each core a task, so a part takes one thread unless told otherwise.
    return Moments(*gather(part, design, missing, threads or 1, cross_responses=True), notes=())


def refuses_missing(missing: str) -> bool:
    if missing not in ("drop", "raise"):
        raise GramfitError(f'missing must be "drop" or "raise", not {missing!r}')
    return missing == "raise"
