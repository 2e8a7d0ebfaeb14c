"""A design bound to a source: which fields to request, and what each of a block's arrays is."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

from gramfit.design.names import Names, counted, listed
from gramfit.design.terms import Design
from gramfit.errors import GramfitError
from gramfit.passes.filtering import RowFilter
from gramfit.sources.keys import Translation
from gramfit.sources.levels import Level, Levels, hidden_by_number, is_text
from gramfit.sources.protocol import Field, Request, Source, check_units

VALUES_PER_BLOCK = 1 << 18
MIN_BLOCK_ROWS = 256
# Of a key column's millions of levels, these show whether they are text.
LEVELS_SAMPLED = 1000


class Needs(NamedTuple):
    """What a reduction asks of the rows."""

    responses: bool = True
    weights: bool = True
    # Whether it gives a result for each row, so that none may be filtered out or dropped.
    every_row: bool = False
    # Whether it reads `Rows.x`, whose indicator columns are only made for a few rows at a time.
    expands: bool = True
    # Whether it is the pass that a fit's `RowCounts` come from.
    counts: bool = False
    # Whether it reads `Rows.first_row`, which some sources can tell only at the cost of a copy.
    row_numbers: bool = False
    # Whether `Rows.dense` may be one piece of `SparseRows`. Otherwise such rows are expanded.
    takes_sparse: bool = False


class Reader:
    """Finds a design's columns in a source, by name.

    Values that were passed beside the data (the source's extras, such as "y", "weights" or "by")
    take the place of the named columns. If the design has its levels, a category's codes are
    positions in those; otherwise they are positions in `self.levels`, which grow during the scan.
    """

    def __init__(self, design: Design, source: Source, needs: Needs) -> None:
        self.design, self.source, self.needs = design, source, needs
        self.responses = design.responses if needs.responses else ()
        self.weights = design.weights if needs.weights else None
        # The numeric data columns that the model reads, in the order of a block.
        self.numbers = design.numeric_variables + design.response_variables * needs.responses
        if not design.is_plain:
            self.numbers = list(dict.fromkeys(self.numbers))
        self.is_plain = design.is_plain and self.weights not in self.numbers
        if self.weights is not None and self.weights not in self.numbers:
            self.numbers.append(self.weights)
        fields = source.fields
        self._own = Names([field.name for field in fields[: source.n_own]], source=source)
        where = self._locate()
        numbers = [where[name] for name in self.numbers]
        if design.units:
            for name, position in zip(self.numbers, numbers, strict=True):
                check_units(
                    name,
                    design.units.get(name),
                    fields[position].unit,
                    ("the data that were fitted", "these"),
                )

        if needs.every_row and source.named and design.dates is not None:
            for name in design.numeric_variables:
                _check_dates(fields[where[name]], name in design.dates)

        self.levels = {
            name: _levels_for(fields[where[name]], design.levels.get(name, ()), numbered=True)
            for name in design.categories
        }
        labels = [(where[name], levels) for name, levels in self.levels.items()]
        keys = self._keys() if design.key_columns else {}
        self.key_names, self.key_levels = list(keys), [levels for _, levels in keys.values()]
        labels += keys.values()
        if design.groups:
            self.translations = list(map(Translation, self.key_levels, design.groups.levels))
        self.to_fitted = {
            name: Translation(keys[name][1], known) for name, known in design.dictionaries.items()
        }

        self.filter = None
        if (design.where is not None or design.required) and not needs.every_row:
            self.filter = RowFilter(design.where, design.required, source, self._own)
            numbers += [at for at in self.filter.numbers.values() if at not in numbers]
            labels += self.filter.labels
            # Where the filter's numeric columns are in a block.
            self.filtered = {name: numbers.index(at) for name, at in self.filter.numbers.items()}
        row_size, stored, is_sparse = len(numbers), source.entries_per_row, False
        if stored is not None and needs.takes_sparse and self.is_plain and design.terms:
            row_size, is_sparse = row_size - len(design.terms) + int(stored), True
        min_rows = max(MIN_BLOCK_ROWS, VALUES_PER_BLOCK // max(row_size, 4))
        self.request = Request(numbers, labels, 1 if source.sizes_blocks else min_rows, is_sparse)

    @property
    def is_view(self) -> bool:
        """Whether blocks only point into the data, so that their length costs nothing."""
        return self.design.is_plain and not self.filter and self.source.is_view(self.request)

    def levels_of_key(self, name: str) -> Levels:
        return self.key_levels[self.key_names.index(name)]

    def _keys(self) -> dict[str, tuple[int, Levels]]:
        """The position and dictionary of each of `design.key_columns` that is needed."""
        design, source, keys = self.design, self.source, {}
        absorbed = list(dict.fromkeys(chain(*design.absorbed)))
        roles = {"by": design.by, "absorb": absorbed, "cluster": design.clusters}
        groups = dict(zip(design.by, design.groups.columns if design.groups else (), strict=False))
        for role, names in roles.items():
            if not names or (role == "cluster" and self.needs.every_row):
                continue
            for name, at in zip(names, self._find(role, names), strict=True):
                fitted = design.dictionaries.get(name)
                if name in keys:
                    continue
                if fitted is not None and fitted.source() is source:
                    keys[name] = at, fitted
                    continue
                known = groups.get(name, ()) if fitted is None else fitted.values
                keys[name] = at, _levels_for(source.fields[at], known, numbered=False)
                keys[name][1].source = weakref.ref(source)
        return keys

    def _find(self, role: str, names: Sequence[str]) -> Sequence[int]:
        passed = self.source.extra_fields.get(role)
        if passed is not None and len(passed) != len(names):
            raise GramfitError(
                f"{role} must have {counted(len(names), 'column')}, not {len(passed)}"
            )
        return list(map(self._own.find, names)) if passed is None else passed

    def _locate(self) -> dict[str, int]:
        """The position in the source's fields of each data column of the model."""
        design, source, own = self.design, self.source, self._own
        fields = source.fields
        in_order = [at for at in range(len(own.names)) if not fields[at].is_index]
        n_own = len(in_order)
        where: dict[str, int] = {}
        responses = design.response_variables if self.responses else []
        for role, given in [("y", responses), ("weights", [self.weights] if self.weights else [])]:
            if given and role in source.extra_fields:
                where.update(zip(given, self._find(role, given), strict=True))

        wanted = [n for n in dict.fromkeys(self.numbers + design.categories) if n not in where]
        if not source.named:
            by_name = design.unnamed_width == n_own or not wanted
        elif design.unnamed_width is None or all(name in own for name in wanted):
            by_name = True
        else:  # a table as wide as the array that was fitted stands for such an array
            names = {at: f"x{number}" for number, at in enumerate(in_order)}
            own = Names([names.get(at, "") for at in range(source.n_own)])
            by_name = design.unnamed_width == n_own and all(name in own for name in wanted)
        if by_name:
            where.update(zip(wanted, own.find_all(wanted), strict=True))
            _refuse_shared(where, source)
        elif len(design.variables) == n_own == len(wanted):
            where.update(zip(design.variables, in_order, strict=True))
        elif absent := [name for name in wanted if name not in design.variables]:
            raise GramfitError(f"the data have no column for {listed(absent)}")
        else:
            raise GramfitError(
                f"the model needs {counted(len(wanted), 'column')} ({listed(design.variables)}), "
                f"but the data have {n_own:,}"
            )
        return where


def _levels_for(field: Field, known: Sequence[Level], numbered: bool) -> Levels:
    """A dictionary that reads the column as the fit read it. `numbered` starts it with `known`."""
    sample = known[:LEVELS_SAMPLED]
    as_text = field.kind in ("number", "date") and is_text(sample)
    if as_text and field.unit is None and (example := hidden_by_number(sample)):
        raise GramfitError(
            f"column {field.name!r} holds numbers, but the model's keys are text such as "
            f"{example!r}, which a number cannot spell; read the column as text"
        )
    parses = field.kind == "text" and bool(known) and str not in map(type, known)
    levels = Levels(known if numbered else (), as_text, parses)
    levels.fitted = known
    return levels


def _check_dates(field: Field, were_dates: bool) -> None:
    """Dates are read as days since 1970, which a year or any other number is not."""
    if field.kind == ("number" if were_dates else "date") and not field.is_assumed:
        now, then = ("numbers", "dates") if were_dates else ("dates", "numbers")
        raise GramfitError(f"column {field.name!r} holds {now}, but {then} were fitted")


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
