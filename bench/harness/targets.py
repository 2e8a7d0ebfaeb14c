"""What a case must show. Each target turns a row's results into a verdict."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

from bench.harness.results import OURS, Row, Verdict, show_ratio, show_value


class Target(Protocol):
    def judge(self, row: Row, rows: Mapping[str, Row], unit: str) -> Verdict:
        """`rows` holds the whole table by case name."""


@dataclass(frozen=True)
class Faster:
    """At least `times` as fast as the contender `than`; by default, as the fastest right peer."""

    times: float
    than: str | None = None

    def judge(self, row: Row, rows: Mapping[str, Row], unit: str) -> Verdict:
        target = f"{self.times:g}× {self.than or 'fastest peer'}"
        ours, theirs = row.value(OURS), row.value(self.than or row.fastest_peer)
        if ours is None or theirs is None:
            return Verdict(target)
        return Verdict(target, show_ratio(theirs / ours), theirs / ours >= self.times)


@dataclass(frozen=True)
class Within:
    """At most `times` the time of `of`: a contender in this row, or gramfit in a case so named."""

    times: float
    of: str

    def judge(self, row: Row, rows: Mapping[str, Row], unit: str) -> Verdict:
        if rows.get(self.of) is row:
            raise ValueError(f"the case {self.of!r} is compared with itself")
        target = f"within {self.times:g}× {self.of}"
        ours = row.value(OURS)
        theirs = rows[self.of].value(OURS) if self.of in rows else row.value(self.of)
        if ours is None or theirs is None:
            return Verdict(target)
        return Verdict(target, show_ratio(ours / theirs), ours / theirs <= self.times)


@dataclass(frozen=True)
class AtMost:
    """A limit on gramfit's value, in the table's unit."""

    limit: float

    def judge(self, row: Row, rows: Mapping[str, Row], unit: str) -> Verdict:
        ours = row.value(OURS)
        met = None if ours is None else ours <= self.limit
        return Verdict(f"at most {show_value(self.limit, unit)}", met=met)


@dataclass(frozen=True)
class AtLeast:
    limit: float

    def judge(self, row: Row, rows: Mapping[str, Row], unit: str) -> Verdict:
        ours = row.value(OURS)
        met = None if ours is None else ours >= self.limit
        return Verdict(f"at least {show_value(self.limit, unit)}", met=met)


@dataclass(frozen=True)
class Memory:
    """A limit on gramfit's memory: what a `Call` adds, or the peak of a whole `Command`."""

    megabytes: float

    def judge(self, row: Row, rows: Mapping[str, Row], unit: str) -> Verdict:
        target = f"under {self.megabytes:.0f} MB"
        used = None if row.value(OURS) is None else row.results[OURS].megabytes
        if used is None:
            return Verdict(target)
        return Verdict(target, f"{used:.1f} MB", used <= self.megabytes)
