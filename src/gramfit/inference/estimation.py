"""From the sums of a first pass to the record of a fit, or of a fit for each group."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gramfit.design.choosing import with_declared_orders
from gramfit.design.names import counted, listed
from gramfit.errors import GramfitError
from gramfit.estimators.absorption import absorb
from gramfit.estimators.dependence import roundings_of
from gramfit.estimators.dual import solve_dual
from gramfit.estimators.instruments import second_stage
from gramfit.estimators.penalty import NO_PENALTY, Penalty
from gramfit.inference.covariance import PENALISED
from gramfit.inference.record import FitRecord, Instrumented, no_usable_rows
from gramfit.inference.stacked import record_of_groups, record_of_one
from gramfit.passes.run import Settings, run
from gramfit.sources.keys import KeyNumbering, Translation
from gramfit.sums.effects import SumByEffect
from gramfit.sums.gathering import KeptRows, SumDense
from gramfit.sums.groups import SumByGroup, in_key_order
from gramfit.sums.stacked import SumsStack
from gramfit.support.dtypes import FLOAT64
from gramfit.support.parallel import thread_count

if TYPE_CHECKING:
    from gramfit.design.terms import Design
    from gramfit.estimators.effects import Effects
    from gramfit.passes.counts import RowCounts
    from gramfit.sources.protocol import Source
    from gramfit.sums.dense import Sums
    from gramfit.support.array_types import Floats


class Problem(NamedTuple):
    """The sums of `design.columns` and the responses: `Sums`, or `GroupedSums`."""

    design: Design
    sums: Any
    counts: RowCounts
    effects: Effects | None = None
    # With effects, (groups, columns and responses): the roots of their total sums of squares.
    root_tss: Floats | None = None

    def estimate(self, penalty: Penalty, threads: int | None) -> FitRecord:
        problem = self.with_bases(threads)
        if problem.design.n_endogenous:
            return problem._in_two_stages(threads)
        return problem._solved(penalty, threads)

    @property
    def each(self) -> list[Sums]:
        return list(self.sums.stack) if self.design.by else [self.sums]

    def with_sums(self, design: Design, each: list[Sums]) -> Problem:
        sums = each[0]
        if design.by:
            sums = self.sums._replace(design=design, stack=SumsStack.of(each))
        return self._replace(design=design, sums=sums)

    def _solved(self, penalty: Penalty, threads: int | None) -> FitRecord:
        if self.design.by:
            sums = self.sums._replace(counts=self.counts)
            return record_of_groups(sums, penalty, threads)._replace(effects=self.effects)
        record = record_of_one(self.design, self.sums, penalty, self.counts, threads)
        return record._replace(effects=self.effects) if self.effects else record

    def _selected(self, design: Design, columns: list[int]) -> Problem:
        """That of another design, whose columns and responses are at these positions."""
        m, roundings = len(design.responses), self.design.roundings
        design = design._replace(roundings=roundings and tuple(roundings[c] for c in columns[:-m]))
        if design.by:
            sums = self.sums._replace(design=design, stack=self.sums.stack.select(columns))
        else:
            sums = self.sums.select(columns)
        if self.effects is None or self.root_tss is None:
            return Problem(design, sums, self.counts)
        root_tss = self.root_tss[:, columns]
        return Problem(
            design, sums, self.counts, self.effects.select(columns, root_tss[:, -m:]), root_tss
        )

    def with_bases(self, threads: int | None) -> Problem:
        """An interaction loses the level that `ref=` names, if the model is the same without it."""
        if not (names := [n for n in self.design.possible_bases if n not in self.design.based]):
            return self
        problem, rank = self, self._solved(NO_PENALTY, threads).solution.rank
        for name in names:
            design = problem.design._replace(based=(*problem.design.based, name))
            trial = problem._selected(design, problem.positions_of(design))
            if np.array_equal(trial._solved(NO_PENALTY, threads).solution.rank, rank):
                problem = trial
        return problem

    def positions_of(self, design: Design) -> list[int]:
        """Where the sums have the columns and responses of a smaller design."""
        position = {key: at for at, key in enumerate(self.design.keys(self.design.columns))}
        return [position[key] for key in design.keys(design.columns)]

    def _in_two_stages(self, threads: int | None) -> FitRecord:
        design = self.design
        p, instruments = len(design.columns), design.instrument_columns
        first_stages = [
            self._selected(design.first_stage(at), [*range(instruments.stop), column])
            for at, column in enumerate(range(instruments.stop, p))
        ]
        columns = [*range(instruments.start), *range(instruments.stop, p + len(design.responses))]
        structural = self._selected(design.structural, columns)
        sums, *statistics = zip(*(second_stage(each, design) for each in self.each), strict=True)
        record = structural.with_sums(structural.design, list(sums))._solved(NO_PENALTY, threads)
        stages = tuple(problem._solved(NO_PENALTY, threads) for problem in first_stages)
        if not design.by:
            _check_identified(record, int(stages[0].solution.kept[instruments].sum()))
        root_tss, wu_hausman, explained = (np.array(s if design.by else s[0]) for s in statistics)
        return record._replace(
            instrumented=Instrumented(design, stages, root_tss, wu_hausman, explained)
        )


def record_of_wide(
    design: Design, rows: KeptRows, penalty: Penalty, counts: RowCounts, threads: int | None
) -> FitRecord:
    ridges = penalty.ridges(len(design.responses))
    solution = solve_dual(*rows, design.intercept, ridges, threads, penalty.standardize)
    return FitRecord(design, solution.sums, solution, PENALISED, penalty, counts)


def absorbed(source: Source, design: Design, settings: Settings) -> Problem:
    """The first pass of a fit with absorbed effects. `design` has its levels."""
    threads = thread_count(settings.threads)
    moments = SumByGroup(design, threads) if design.by else SumDense(True, exact=True)
    (sums, totals), counts = run(source, design, SumByEffect(moments), settings)
    design = with_declared_orders(design, source).rounded_to(counts.rounded)
    levels = [keyed.numbering for keyed in totals.by_level]
    if not len(levels[0]):
        raise no_usable_rows(design, counts)
    if isinstance(moments, SumByGroup):
        sums = in_key_order(design, moments.completed(sums), counts)
        design = sums.design
        levels = [_in_groups(numbering, design) for numbering in levels]
    problem = Problem(design, sums, counts)
    dtypes = [
        *(design.dtypes or [FLOAT64] * len(design.columns)),
        *(y.dtype for y in design.responses),
    ]
    m = len(design.responses)
    found = absorb(problem.each, totals, levels, m, roundings_of(dtypes), threads)
    if not found.effects.n.any():
        raise GramfitError(
            f"every row is a singleton, alone in some level of {listed(design.absorbed_names)}, so "
            "nothing is left to fit; check that these name the right columns"
        )
    roundings = tuple(found.roundings[:-m].tolist())
    design = design._replace(roundings=roundings, dictionaries=found.effects.dictionaries(design))
    return problem.with_sums(design, found.sums)._replace(
        effects=found.effects, root_tss=found.root_tss
    )


def _in_groups(numbering: KeyNumbering, design: Design) -> KeyNumbering:
    """With the group's position in place of its key columns."""
    groups, n_keys, codes = design.groups, len(design.by), numbering.codes
    assert groups is not None
    pairs = zip(numbering.levels, groups.levels, codes, strict=False)
    positions = groups.positions([Translation(own, known)(column) for own, known, column in pairs])  # type: ignore[arg-type]
    return KeyNumbering([None, *numbering.levels[n_keys:]], np.vstack([positions, codes[n_keys:]]))


def _check_identified(record: FitRecord, n_instruments: int) -> None:
    d = record.design.n_endogenous
    if n_instruments < d:
        raise GramfitError(
            f"{counted(d, 'endogenous regressor')} cannot be identified by "
            f"{counted(n_instruments, 'instrument')}; each needs one that the exogenous "
            "regressors and any absorbed effects do not determine"
        )
    if void := [
        t.name
        for t, kept in zip(record.design.terms[-d:], record.solution.kept[-d:], strict=True)
        if not kept
    ]:
        raise GramfitError(
            f"the instruments do not move {listed(void)} apart from the other regressors, so the "
            "model is not identified"
        )
