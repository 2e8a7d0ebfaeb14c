"""What a run measured, in a form that is saved as JSON and shown without the suites."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

OURS = "gramfit"


@dataclass
class Result:
    """One contender on one case."""

    status: str = "ok"  # or "wrong", "failed", "not installed", "skipped"
    value: float | None = None
    megabytes: float | None = None
    calls: int = 0
    detail: str = ""


@dataclass
class Verdict:
    target: str
    found: str = ""
    met: bool | None = None  # None when a figure that it needs is absent


@dataclass
class Row:
    case: str
    peers: list[str]
    chart: str
    results: dict[str, Result] = field(default_factory=dict)
    verdicts: list[Verdict] = field(default_factory=list)

    def value(self, contender: str | None) -> float | None:
        """The contender's figure, if its answer was right."""
        result = self.results.get(contender or "")
        return result.value if result and result.status == "ok" else None

    @property
    def broken(self) -> bool:
        """Whether gramfit was run and gave no right answer."""
        return OURS in self.results and self.results[OURS].status not in ("ok", "skipped")

    @property
    def fastest_peer(self) -> str | None:
        times = {peer: time for peer in self.peers if (time := self.value(peer)) is not None}
        return min(times, key=times.__getitem__, default=None)

    @property
    def ratio(self) -> float | None:
        """How many times as fast as the fastest right peer gramfit is."""
        ours, theirs = self.value(OURS), self.value(self.fastest_peer)
        return theirs / ours if ours and theirs else None


@dataclass
class Sheet:
    """A `Table`, measured."""

    suite: str
    title: str
    unit: str
    memory: bool
    ranked: bool
    rows: list[Row]


@dataclass
class Run:
    machine: dict[str, str]
    sheets: list[Sheet] = field(default_factory=list)

    def save(self, path: Path) -> None:
        path.write_text(json.dumps(asdict(self), indent=1, ensure_ascii=False), encoding="utf-8")

    @classmethod
    def load(cls, paths: list[Path]) -> "Run":
        """Saved runs as one. A later file's table replaces an earlier one of the same title."""
        machine, sheets = {}, {}
        for path in paths:
            saved = json.loads(path.read_text(encoding="utf-8"))
            machine = saved["machine"]
            for sheet in saved["sheets"]:
                sheet["rows"] = [_row(**row) for row in sheet["rows"]]
                sheets[sheet["suite"], sheet["title"]] = Sheet(**sheet)
        return cls(machine, list(sheets.values()))


def _row(results: dict, verdicts: list, **rest) -> Row:
    return Row(
        results={name: Result(**result) for name, result in results.items()},
        verdicts=[Verdict(**verdict) for verdict in verdicts],
        **rest,
    )


def show_value(value: float, unit: str) -> str:
    if unit != "s":
        return f"{value:.1f} {unit}"
    scale, name = (1, "s") if value >= 1 else (1e3, "ms") if value >= 1e-3 else (1e6, "µs")
    return f"{_three_digits(value * scale)} {name}"


def show_ratio(ratio: float) -> str:
    return f"{_three_digits(ratio)}×"


def _three_digits(number: float) -> str:
    return f"{number:,.{2 if number < 10 else 1 if number < 100 else 0}f}"
