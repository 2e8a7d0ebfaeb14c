"""The one pass of a grouped fit, and the moments that it leaves, which merge by key."""

from __future__ import annotations

import threading
from collections import Counter
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gramfit.design import Design, Reader, Rows, label_positions
from gramfit.design.names import listed
from gramfit.errors import GramfitError, missing_value
from gramfit.many.binding import bind
from gramfit.many.keys import KeyCoder, as_keys, key_names, key_order, spellings
from gramfit.sources.protocol import Block, PartitionedSource, Request, Source
from gramfit.sums.dense import BadValue
from gramfit.sums.gathering import refuses_missing
from gramfit.sums.stacked import MAX_LANE_WIDTH, SumsStack, record_size, sum_by_code
from gramfit.support.parallel import thread_count

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from gramfit.sources.levels import Level
    from gramfit.support.array_types import Integers


MAX_GROUPS = 4_000_000
MAX_BYTES = 8 << 30  # of all the groups' moments
# Short blocks stay in the cache; long ones give each group several rows for the merge it costs.
MIN_BLOCK_ROWS = 1 << 15
MAX_BLOCK_ROWS = 1 << 17
SAMPLE_ROWS = 512
MAX_BLOCK_VALUES = 1 << 22


@dataclass(frozen=True)
class GroupedSums:
    """The moments of every group, in the order of their keys. They pickle, and merge with `+`."""

    design: Design
    # For each key column, its value in every group.
    keys: dict[str, list[Level]]
    stack: SumsStack
    # (groups, 1 + len(lacking)): the rows dropped, then the missing values in each of `lacking`.
    # It has no columns if no row was dropped from a group.
    drops: Integers
    lacking: tuple[str, ...]
    # The same for all rows, including those without a key.
    n_dropped: int
    missing: dict[str, int]
    notes: tuple[str, ...]

    def __add__(self, other: GroupedSums) -> GroupedSums:
        first, second = (self, other) if len(self.stack) else (other, self)
        total = first._joined(second) if len(second.stack) else first
        return replace(
            total,
            n_dropped=self.n_dropped + other.n_dropped,
            missing=dict(Counter(self.missing) + Counter(other.missing)),
            notes=tuple(dict.fromkeys(self.notes + other.notes)),
        )

    def _joined(self, other: GroupedSums) -> GroupedSums:
        for what, ours, theirs in [
            ("key columns", list(self.keys), list(other.keys)),
            ("terms", self.design.names, other.design.names),
            ("levels", list(self.design.levels.values()), list(other.design.levels.values())),
            ("columns", self.lacking, other.lacking),
        ]:
            if ours != theirs:
                raise GramfitError(
                    f"the groups of these parts cannot be merged, because their {what} differ: "
                    f"{listed(ours)} against {listed(theirs)}"
                )
        return _regrouped([self, other])


def _regrouped(parts: list[GroupedSums]) -> GroupedSums:
    """The first part, with the groups of all; keys that are spelt alike become one."""
    first = parts[0]
    columns = [[key for part in parts for key in part.keys[name]] for name in first.keys]
    position: dict[Any, int] = {}
    codes = np.array([position.setdefault(key, len(position)) for key in spellings(columns)], int)
    _check_size(len(position), first.stack.width)
    firsts = np.unique(codes, return_index=True)[1]
    order = key_order([[column[at] for at in firsts.tolist()] for column in columns])
    targets = np.argsort(order)[codes]
    stack = SumsStack.zeros(first.stack.width, len(order))
    drops = np.zeros((len(order), max(part.drops.shape[1] for part in parts)), np.int64)
    for part in parts:
        places, targets = np.split(targets, [len(part.stack)])
        np.add.at(drops[:, : part.drops.shape[1]], places, part.drops)
        left = np.arange(len(places))
        while len(left):  # a target can take only one group at a time
            distinct, taken = np.unique(places[left], return_index=True)
            stack.merge(distinct, part.stack, left[taken])
            left = np.delete(left, taken)
    keys = [[column[at] for at in firsts[order].tolist()] for column in columns]
    return replace(first, keys=dict(zip(first.keys, keys, strict=True)), stack=stack, drops=drops)


def sum_groups(
    data: Any,
    y: Any,
    x: Any = None,
    *,
    by: Any,
    weights: Any = None,
    intercept: bool = True,
    missing: str = "drop",
    threads: int | None = None,
) -> GroupedSums:
    """The moments of `fit_by`, without any warning, for parts of the data to be merged first."""
    refuse, by = refuses_missing(missing), as_keys(by, data)
    source, design, notes = bind(data, y, x, weights, intercept, threads, {"by": by})
    positions = label_positions(source, "by", by)
    if not positions or len(set(positions)) < len(positions):
        raise GramfitError("by must name one or more different columns, or hold each row's key")
    names = key_names(source, positions)
    if isinstance(source, PartitionedSource):
        named = None if "by" in source.extra_fields else by  # values stay with their partitions
        work = partial(_sum_source, design, named, names, refuse, threads or 1, notes)
        return source.sum_partitions(work, {*design.data_columns, *names})
    return _sum_source(design, by, names, refuse, thread_count(threads), notes, source)


def _sum_source(
    design: Design,
    by: Any,
    names: list[str],
    refuse: bool,
    threads: int,
    notes: list[str],
    source: Source,
) -> GroupedSums:
    coder = KeyCoder(label_positions(source, "by", by))
    total = _Total(Reader(design, source, labels=coder.labels), coder, names, refuse)
    min_rows = min(_block_rows(source, coder), MAX_BLOCK_VALUES // total.stack.width)
    for part in total.reader.scan(total.sum_block, threads, min_rows):
        total.add(part)
    return total.finish((*source.notes, *notes))


def _block_rows(source: Source, coder: KeyCoder) -> int:
    """How many rows a block should have. A file's first rows show whether its keys are few."""
    if source.n_rows is not None or source.is_computed or not source.rereadable:
        return MAX_BLOCK_ROWS

    def count_keys(block: Block) -> int:
        codes = coder.codes([labels[:SAMPLE_ROWS] for labels in block.labels])
        return len(np.unique(codes))

    n_keys = next(source.scan(Request([], coder.labels, 8 * SAMPLE_ROWS), count_keys, 1), 0)
    return MAX_BLOCK_ROWS if 4 * n_keys > 3 * SAMPLE_ROWS else MIN_BLOCK_ROWS


class _Part(NamedTuple):
    """The sums of one block."""

    codes: Integers
    stack: SumsStack
    n_dropped: int
    missing: dict[str, int]
    # By column of `GroupedSums.drops`: the group of each row to count there.
    drops: dict[int, NDArray[np.int32]]


class _Total:
    """Sums blocks on any thread, and adds them up in order, by the codes of their keys."""

    def __init__(self, reader: Reader, coder: KeyCoder, by: list[str], refuse: bool) -> None:
        design = reader.design
        self.reader, self.coder, self.by, self.refuse = reader, coder, by, refuse
        self.lacking = (*reader.numbers, *reader.levels)
        self.stack = SumsStack.zeros(1 + len(design.columns) + len(design.responses), 0)
        self.is_seen = np.zeros(0, bool)
        self.drops = np.zeros((0, 0), np.int64)
        self.spaces: dict[int, list[NDArray[np.float64]]] = {}  # by thread
        self.n_dropped = 0
        self.missing: Counter[str] = Counter()

    def sum_block(self, rows: Rows) -> _Part:
        codes = self.coder.codes(rows.labels)
        _check_size(len(self.coder), self.stack.width)
        space = self.spaces.setdefault(threading.get_ident(), [])
        try:
            found, stack, any_missing = sum_by_code(rows.x + rows.y, rows.weights, codes, space)
        except BadValue as bad:
            raise rows.fault(bad.row) from None
        if not any_missing and codes.min(initial=0) >= 0:
            return _Part(found, stack, 0, {}, {})

        masks = rows.missing()
        for name, labels in zip(self.by, rows.labels, strict=True):
            if labels.min() < 0:
                masks[name] = labels < 0
        dropped = np.flatnonzero(np.logical_or.reduce(list(masks.values())))
        lacks = {name: mask[dropped] for name, mask in masks.items()}
        if self.refuse:
            name = next(name for name in lacks if lacks[name][0])
            raise missing_value(dropped.item(0), name)
        codes = codes[dropped]
        drops = {0: codes[codes >= 0]}
        for column, name in enumerate(self.lacking, 1):
            if name in lacks:
                drops[column] = codes[lacks[name] & (codes >= 0)]
        missing = {name: int(np.count_nonzero(mask)) for name, mask in lacks.items()}
        return _Part(found, stack, len(dropped), missing, drops)

    def add(self, part: _Part) -> None:
        self.stack.reserve(len(self.coder))
        if extra := len(self.stack) - len(self.is_seen):
            self.is_seen = np.concatenate([self.is_seen, np.zeros(extra, bool)])
            self.drops = np.concatenate([self.drops, np.zeros((extra, self.drops.shape[1]), int)])
        self.stack.merge(part.codes, part.stack)
        self.is_seen[part.codes] = True
        self.n_dropped += part.n_dropped
        self.missing.update(part.missing)
        if part.drops and not self.drops.shape[1]:
            self.drops = np.zeros((len(self.stack), 1 + len(self.lacking)), np.int64)
        for column, codes in part.drops.items():
            np.add.at(self.drops[:, column], codes, 1)

    def finish(self, notes: tuple[str, ...]) -> GroupedSums:
        codes = np.flatnonzero(self.is_seen)
        self.spaces.clear()
        codes = codes[key_order(self.coder.columns(codes))]
        keys = dict(zip(self.by, self.coder.columns(codes), strict=True))
        missing = {n: self.missing[n] for n in (*self.lacking, *self.by) if n in self.missing}
        sums = GroupedSums(
            self.reader.design, keys, self.stack.take(codes), self.drops[codes], self.lacking,
            self.n_dropped, missing, notes,
        )  # fmt: skip
        kinds = (set(map(type, levels.values)) for _, levels in self.coder.labels)
        return _regrouped([sums]) if any(str in some and len(some) > 1 for some in kinds) else sums


def _check_size(n_groups: int, width: int) -> None:
    size = 8 * (record_size(width) if width <= MAX_LANE_WIDTH else 2 * width * width)
    if n_groups > (limit := min(MAX_GROUPS, MAX_BYTES // size)):
        raise GramfitError(
            f"there are more than {limit:,} groups, the limit for {width - 1:,} columns; "
            "check that by names the right column, or fit the keys in parts"
        )
