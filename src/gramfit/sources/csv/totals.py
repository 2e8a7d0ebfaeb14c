"""Finds rows that sum up others: by their labels, or at either end by being the sum of the rest."""

import re
from itertools import product, starmap

import numpy as np

from gramfit._core.csv_split import find_endings
from gramfit.errors import GramfitError
from gramfit.sources.csv.lines import lines_from
from gramfit.sources.csv.options import option
from gramfit.sources.csv.records import Records, excerpt
from gramfit.sources.csv.values import Values
from gramfit.sources.protocol import Block
from gramfit.support.array_types import Floats

EXAMINED_BYTES = 1 << 16  # at each end of a file
ROWS_ALWAYS_EXAMINED = 4  # at the end; more are, while they are labelled
MAX_SUMMARY_ROWS = 20
NEARBY_ROWS = 200  # at each end of a chunk
# A row without a label is taken for the sum of no fewer rows, and of no fewer numbers in all.
MIN_ROWS_SUMMED, MIN_NUMBERS_SUMMED = 4, 10

# A label that says so wherever it stands. The core searches for its `_ENDINGS`.
_TOTAL = (
    r"(?i)\W*((grand|sub)[ -]?totals?\b.*|[^,]*\b(sub)?totals?|(sous-)?tota(le|les|lt|al)|sum"
    r"|(zwischen|gesamt)?summe|gesamtergebnis|(ins)?gesamt|итого?|всего|razem|celkem|toplam"
    r"|계|(.* )?(합|총|소|누|총 *합) *계|計|计|.*[合小総總总] *[計计])\W*"
)
_ENDINGS = (
    "total totals totale totales totalt totaal sum summe gesamt ergebnis razem celkem toplam "
    "тог того ТОГО сего СЕГО 계 計 计"
)
# One that may also be a name, as in "Total Recall".
_NAMED_TOTAL = r"(?i)\W*((total[est]?|summe|итого|sum of)\b.*|.*\b((sub)?totals?|ergebnis))\W*"
# Words that sum up a table only at its ends.
_SUMMARY = (
    r"(?i)\W*(all|overall|somme|s[ou]mm?a|σ|∑|yhteensä|összesen|총 *합|전 *[체국]|count|median"
    r"|(grand |overall )?(means?|averages?|avg)( of .*)?|mittelwert|durchschnitt|moyenne|promedio"
    r"|평 *균|平 *均|variance|st(d|an\w+)?\W*(dev(iation)?|err(or)?)|std)\W*"
)
# Words that do so only in company, as SD is also a state and Max a person.
_STATISTIC = r"(?i)\W*(n|(min|max)(imum)?|var|s\.?[de]|range|\d\d?%)\W*"
_KEEP = option("totals", "keep")


class TotalRows:
    """Refuses or drops them. It is shown in order the chunks that may hold one."""

    def __init__(self, values: Values, choice: str | None) -> None:
        self.values, self.choice = values, choice
        self.sums: Floats = np.zeros(len(values.fields))  # of the chunks so far
        self.n_rows = 0
        self.first, self.first_quoted = self.sums, ""  # the first row: its numbers, and its text
        self.exempt: list[int] = []  # columns that say "total" all the way down
        self.n_dropped, self.first_dropped = 0, ""

    def labelled(self, records: Records, is_first: bool, is_last: bool) -> list[int]:
        """The places in `records.rows` of those that are labelled as totals."""
        rows, reach = records.rows, records.stop if self.choice else EXAMINED_BYTES
        if self.choice == "keep" or not len(rows) or not (is_first or is_last or self.choice):
            return []
        start, stop = (
            records.position(rows[0]),
            records.position(rows[-1] + records.dialect.widths[0]),
        )
        head_end = min(start + reach * (is_first or not is_last), stop)
        endings = _ENDINGS.encode().split()
        found = find_endings(records.buffer, start, head_end, endings)
        found += find_endings(records.buffer, max(stop - reach * is_last, head_end), stop, endings)
        if found:
            cells = np.unique(np.searchsorted(records.ends, np.array(found, np.uint32)) - 1)
            places = np.searchsorted(rows, cells.astype(np.uint32), "right") - 1
            columns = cells - rows[places]
            if is_first:
                n_head = np.searchsorted(records.ends[rows], head_end)
                counts = np.bincount(columns[places < n_head])
                self.exempt = np.flatnonzero(counts > max(0.9 * n_head, 1)).tolist()
            found = places[~np.isin(columns, self.exempt)].tolist()
        totals = {at for at in set(found) if self._has_label(records, at)}
        if is_first and self._lone_label(records, 0, _SUMMARY, _NAMED_TOTAL):
            totals.add(0)
        doubtful: list[int] = []
        for at in range(len(rows))[::-1][: MAX_SUMMARY_ROWS * is_last]:
            label = at in totals or self._lone_label(
                records, at, _SUMMARY, _NAMED_TOTAL, _STATISTIC
            )
            if label == _STATISTIC:
                doubtful.insert(0, at)
            elif label:
                totals.add(at)
            elif at <= len(rows) - ROWS_ALWAYS_EXAMINED:
                break
        for at in doubtful:
            if at - 1 in totals or at + 1 in doubtful:
                totals.add(at)
        return sorted(totals)

    def _texts(self, records: Records, place: int) -> dict[int, str]:
        """The cells of a row that could be its label, or that are blank in a column of text."""
        row, columns = int(records.rows[place]), self.values.columns
        kinds = records.classify(np.arange(row, row + len(columns)))[0].tobytes().decode()
        return {
            c: records.cell(row + c)[:100]
            for c, kind in enumerate(kinds)
            if (kind == "t" or columns[c].kind == "text") and c not in self.exempt
        }

    def _has_label(self, records: Records, place: int) -> bool:
        texts = self._texts(records, place).values()
        patterns = [_TOTAL, _NAMED_TOTAL] if len(texts) == 1 or "" in texts else [_TOTAL]
        return any(starmap(re.fullmatch, product(patterns, texts)))

    def _lone_label(self, records: Records, place: int, *patterns: str) -> str | None:
        """The first pattern to match a label that no row nearby repeats, as it would a level."""
        rows = records.rows
        for pattern, (c, text) in product(patterns, self._texts(records, place).items()):
            if re.fullmatch(pattern, text):
                nearby = {*rows[:NEARBY_ROWS].tolist(), *rows[-NEARBY_ROWS:].tolist()}
                if all(records.cell(other + c) != text for other in nearby - {rows[place]}):
                    return pattern
        return None

    @np.errstate(all="ignore")
    def unlabelled(self, records: Records, block: Block, sums: Floats, is_last: bool) -> list[int]:
        """The same for a first or last row that is the sum of the others, given a chunk's sums."""
        if self.choice == "keep" or not block.n_rows or not block.numbers:
            return []
        summed = self.values.forms >= 0  # not dates
        is_first, numbers = not self.n_rows, block.numbers[0]
        if is_first:
            self.first, self.first_quoted = (
                numbers[0].copy(),
                "" if is_last else _quoted(records, 0),
            )
        n_others = self.n_rows + len(numbers) - 1
        if not is_last or n_others < 2:
            return []

        def sums_up(row: Floats, divisor: int = 1, tolerance: float = 1e-6) -> bool:
            error = abs((self.sums + sums - row) / divisor - row)
            agrees = (error <= tolerance * abs(row) + 1e-9) & np.isfinite(row)
            return bool(agrees[summed].all() and row[summed].any())

        # A label that other rows repeat passed for a level, unless its last row belies that.
        has_label = any(re.fullmatch(_SUMMARY, text) for text in self._texts(records, -1).values())
        if has_label and any(sums_up(numbers[-1], count, 5e-3) for count in (1, n_others)):
            problem = f"sums up the other rows; delete those with its label, or pass {_KEEP}"
            raise GramfitError(f"{records.name}, {_quoted(records, -1)} {problem}")
        if n_others < MIN_ROWS_SUMMED or n_others * summed.sum() < MIN_NUMBERS_SUMMED:
            return []
        if not is_first and sums_up(self.first):  # it has been used by now
            problem = f"is the total of the other rows; label it as such, or pass {_KEEP}"
            raise GramfitError(f"{records.name}, {self.first_quoted} {problem}")
        return [0] if sums_up(self.first) else [-1] * sums_up(numbers[-1])

    def drop(self, records: Records, places: list[int], reason: str) -> None:
        if not places:
            return
        if self.choice is None:
            more = f" (the last of {len(places)} is on {_quoted(records, places[-1])})"
            more *= len(places) > 1
            raise GramfitError(
                f"{records.name}, {_quoted(records, places[0])} {reason}{more}; "
                f"pass {option('totals', 'drop')} to leave out such rows, or {_KEEP}"
            )
        self.n_dropped += len(places)
        self.first_dropped = self.first_dropped or _quoted(records, places[0])
        records.rows = np.delete(records.rows, places)


def _quoted(records: Records, place: int) -> str:
    row = next(lines_from(records, records.rows[place]))
    return f"line {row.number}: {excerpt(row.text)}"
