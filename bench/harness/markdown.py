"""Results as Markdown, padded so that it reads as well in a terminal."""

from collections import defaultdict

from bench.harness.results import OURS, Result, Row, Run, Sheet, show_ratio, show_value

ABSENT = "–"
MAX_DETAIL = 160


def machine_table(machine: dict[str, str]) -> str:
    lines = [{"Item": name, "Value": text} for name, text in machine.items()]
    return f"### Machine and versions\n\n{_grid(lines, set())}\n"


def sheet_table(sheet: Sheet) -> str:
    rows = sorted(sheet.rows, key=lambda row: row.ratio or 0) if sheet.ranked else sheet.rows
    contenders = list(dict.fromkeys(name for row in rows for name in row.results))
    lines = []
    for row in rows:
        line = {"Case": row.case}
        for name in [OURS] if sheet.ranked else contenders:
            line[name] = _cell(row.results.get(name), sheet)
        if sheet.ranked:
            line["Fastest peer"] = row.fastest_peer or ABSENT
            line["Its time"] = _cell(row.results.get(row.fastest_peer or ""), sheet)
        if sheet.unit == "s" and any(row.peers for row in rows):
            line["Ratio"] = show_ratio(row.ratio) if row.ratio else ABSENT
        if any(row.verdicts for row in rows):
            line["Target"] = "; ".join(
                f"{verdict.target} ({verdict.found})" if verdict.found else verdict.target
                for verdict in row.verdicts
            )
            line["Met"] = _outcome(row)
        lines.append(line)
    table = _grid(lines, {*contenders, "Its time", "Ratio"})
    return f"### {sheet.title}\n\n{table}\n{_notes(rows)}"


def tally(run: Run) -> str:
    outcomes = defaultdict(list)
    for sheet in run.sheets:
        for row in sheet.rows:
            outcomes[_outcome(row)].append(f"- {sheet.title}: {row.case}")
    counts = (
        f"{len(outcomes['yes'])} met, {len(outcomes['**no**'])} missed, "
        f"{len(outcomes['not judged'])} not judged"
    )
    missed = ["", "Missed:", "", *outcomes["**no**"]] if outcomes["**no**"] else []
    return "\n".join(["### Targets", "", f"Cases: {counts}.", *missed])


def _outcome(row: Row) -> str:
    met = [verdict.met for verdict in row.verdicts]
    if False in met or row.broken:
        return "**no**"
    return "" if not met else "not judged" if None in met else "yes"


def _cell(result: Result | None, sheet: Sheet) -> str:
    if result is None:
        return ABSENT
    if result.value is None:
        return result.status
    text = show_value(result.value, sheet.unit)
    if sheet.memory and result.megabytes is not None:
        text += f", {result.megabytes:,.1f} MB"
    return text if result.status == "ok" else f"{result.status} ({text})"


def _notes(rows: list[Row]) -> str:
    """A line for each contender and kind of trouble, with the first case's detail."""
    troubles = defaultdict(list)
    for row in rows:
        for name, result in row.results.items():
            if result.status != "ok":
                troubles[name, result.status].append((row.case, result.detail))
    notes = ""
    for (name, status), [(case, detail), *others] in troubles.items():
        more = f" and {len(others)} more" if others else ""
        detail = " ".join(detail.replace("`", "'").split())[:MAX_DETAIL]
        notes += f"- {name}, {status} on “{case}”{more}: `{detail}`\n"
    return notes and f"\n{notes}"


def _grid(lines: list[dict[str, str]], right_aligned: set[str]) -> str:
    header = {name: name for name in lines[0]}
    lines = [{name: text.replace("|", r"\|") for name, text in line.items()} for line in lines]
    widths = {name: max(len(line[name]) for line in [header, *lines]) for name in header}
    rule = {
        name: "-" * (width - 1) + (":" if name in right_aligned else "-")
        for name, width in widths.items()
    }

    def padded(name: str, text: str) -> str:
        return text.rjust(widths[name]) if name in right_aligned else text.ljust(widths[name])

    return "\n".join(
        f"| {' | '.join(padded(*cell) for cell in line.items())} |"
        for line in [header, rule, *lines]
    )
