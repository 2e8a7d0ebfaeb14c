"""Finds rows that sum up others: by their labels, or at either end by being the sum of the rest."""

import re
from itertools import product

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
MIN_ROWS_WITHOUT_LABEL = 10
MAX_SUMMARY_ROWS = 4  # such as a total, with a mean and a count under it

# A label that says so wherever it stands, and how such a label may end.
_TOTAL = (
    r"(?i)\W*((grand|sub)[ -]?totals?\b.*|(sous-)?tota(l|ls|le|les|lt|al)|sum|(zwischen)?summe"
    r"|(ins)?gesamt|итого|всего|(합|총|소|누|총 *합)? *계|[合小総總总]? *[計计])\W*"
)
_ENDINGS = "total totals totale totales totalt totaal sum summe gesamt того ТОГО сего СЕГО 계 計 计"
# One that may also be a name, as in "Total Recall".
_NAMED_TOTAL = r"(?i)\W*(total[est]?\b.*|.*\b(sub)?totals?|sum of .*)\W*"
# Words that sum up a table only at its ends, and words that do only below one of those.
_SUMMARY = (
    r"(?i)\W*(all|overall|somme|summ?a|총 *합|전 *[체국]|means?|averages?|avg|mittelwert"
    r"|durchschnitt|moyenne|promedio|평 *균|平 *均)\W*"
)
_STATISTIC = r"(?i)\W*(n|count|(min|max)(imum)?|median|var(iance)?|s\.?d|st(an)?d.*)\W*"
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
        edges = [0] * is_first + [*range(len(rows))[-MAX_SUMMARY_ROWS:]] * is_last
        if found:
            cells = np.unique(np.searchsorted(records.ends, np.array(found, np.uint32)) - 1)
            places = np.searchsorted(rows, cells.astype(np.uint32), "right") - 1
            columns = cells - rows[places]
            if is_first:
                n_head = np.searchsorted(records.ends[rows], head_end)
                counts = np.bincount(columns[places < n_head])
                self.exempt = np.flatnonzero(counts > max(0.9 * n_head, 1)).tolist()
            found = places[~np.isin(columns, self.exempt)].tolist()
        totals: list[int] = []
        for at in sorted((hits := set(found)).union(edges)):
            words = [_TOTAL, _NAMED_TOTAL] * (at in hits) + [_SUMMARY] * (at in edges)
            words += [_STATISTIC] * (at in edges and at - 1 in totals[-1:])
            if self._is_labelled(records, int(rows[at]), words, at in edges):
                totals.append(at)
        return totals

    def _is_labelled(self, records: Records, row: int, words: list[str], at_edge: bool) -> bool:
        columns = self.values.columns
        kinds = records.classify(np.arange(row, row + len(columns)))[0].tobytes().decode()
        texts = {c: records.cell(row + c) for c, kind in enumerate(kinds) if kind == "t"}
        pairs = zip(kinds, columns, strict=True)
        is_sparse = len(texts) == 1 or any(k == "_" and c.kind == "text" for k, c in pairs)
        for (c, text), word in product(texts.items(), words):
            if c in self.exempt or len(text) > 100 or not re.fullmatch(word, text):
                continue
            if word == _TOTAL or (word == _NAMED_TOTAL and is_sparse):
                return True
            if at_edge and (word == _NAMED_TOTAL or c == min(texts)):
                near = {*records.rows[:200].tolist(), *records.rows[-200:].tolist()} - {row}
                if all(records.cell(other + c) != text for other in near):  # or it is a level
                    return True
        return False

    @np.errstate(all="ignore")
    def unlabelled(self, records: Records, block: Block, sums: Floats, is_last: bool) -> list[int]:
        """The same for a first or last row that is the sum of the others, given a chunk's sums."""
        if self.choice == "keep" or not block.n_rows or not block.numbers:
            return []
        summed = self.values.forms >= 0  # not dates
        is_first, numbers = not self.n_rows, block.numbers[0]
        if is_first:
            self.first, self.first_quoted = numbers[0].copy(), _quoted(records, 0)

        def is_total(row: Floats) -> bool:
            agrees = abs(self.sums + sums - 2 * row) <= 1e-6 * abs(row) + 1e-9
            return bool((agrees & np.isfinite(row))[summed].all() and row[summed].any())

        if not (is_last and self.n_rows + len(numbers) > MIN_ROWS_WITHOUT_LABEL):
            return []
        if not is_first and is_total(self.first):  # it has been used by now
            problem = f"is the total of the other rows; label it as such, or pass {_KEEP}"
            raise GramfitError(f"{records.name}, {self.first_quoted} {problem}")
        return [0] if is_total(self.first) else [-1] * is_total(numbers[-1])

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
