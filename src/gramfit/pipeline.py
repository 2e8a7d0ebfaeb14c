"""The steps of each kind of fit, from its arguments to its record: choose, run, solve, remark."""

from __future__ import annotations

from numbers import Integral
from typing import Any, NamedTuple

from gramfit.design.choosing import choose, is_wide_design
from gramfit.design.names import counted
from gramfit.design.terms import Design
from gramfit.design.wide import wide_arrays
from gramfit.errors import BadRow, GramfitError, warn
from gramfit.estimators.penalty import NO_PENALTY, Penalty
from gramfit.estimators.rolling import Window, fit_windows
from gramfit.estimators.solution import Solution
from gramfit.inference.estimation import Problem, absorbed, record_of_wide
from gramfit.inference.instruments import cautions_of_instruments
from gramfit.inference.lookalikes import cautions_of_levels
from gramfit.inference.record import FitRecord, check_not_empty, no_usable_rows
from gramfit.inference.remarks import cautions_of_model
from gramfit.inference.robust import kind_of_errors, with_robust_errors
from gramfit.inference.stacked import record_of_windows
from gramfit.passes.counts import NOTHING_DROPPED, RowCounts
from gramfit.passes.run import Settings, run
from gramfit.results.grouped import GroupedFit
from gramfit.results.model import Model
from gramfit.results.moments import GroupedMoments, Moments
from gramfit.results.rolling import RollingFit
from gramfit.sources.spool import Spool
from gramfit.sums.arrays import sum_arrays
from gramfit.sums.gathering import KeepRows, KeptRows, gather, joined
from gramfit.sums.groups import GroupedSums, gather_groups
from gramfit.sums.named import NamedSums, coded


class Options(NamedTuple):
    """The keyword arguments that the entry points share. `fit` describes them."""

    weights: Any
    intercept: bool
    where: str | None
    missing: str
    threads: int | None
    penalty: Penalty = NO_PENALTY
    se: str = "classic"
    cluster: Any = None
    lags: int | None = None
    absorb: Any = None


class Task:
    """A call's arguments, checked and bound to its data. Leaving it removes any spooled rows."""

    def __init__(
        self, data: Any, y: Any, x: Any, options: Options, by: Any = None, may_be_wide: bool = False
    ) -> None:
        if options.missing not in ("drop", "raise"):
            raise GramfitError(f'missing must be "drop" or "raise", not {options.missing!r}')
        if not isinstance(options.where, str | None):
            raise GramfitError('where must be a condition in text, such as "year >= 2015"')
        self.penalty, self.lags = options.penalty, options.lags
        self.se = kind_of_errors(options.se, options.cluster, options.lags)
        if self.penalty and self.se != "classic":
            raise GramfitError("a penalised fit has no standard errors; leave out se and cluster")
        self.settings = Settings(options.threads, options.missing == "raise")
        self.source, self.design, self._notes, self._cautions = choose(
            data,
            y,
            x,
            weights=options.weights,
            intercept=options.intercept,
            by=by,
            cluster=options.cluster,
            absorb=options.absorb,
            where=options.where,
            may_be_wide=may_be_wide,
        )
        if self.penalty and self.design.n_endogenous:
            raise GramfitError("a penalty would undo what instruments are for: it biases the fit")
        self._spool: Spool | None = None
        if self.se != "classic":
            self._expect_second_pass()

    def __enter__(self) -> Task:
        return self

    def __exit__(self, *_: object) -> None:
        if self._spool:
            self._spool.close()

    def _expect_second_pass(self) -> None:
        if not self.source.rereadable:
            self.source = self._spool = Spool(self.source)

    @classmethod
    def to_fit(
        cls, data: Any, y: Any, x: Any, options: Options, by: Any = None, may_be_wide: bool = False
    ) -> Task:
        if y is None:
            raise GramfitError("y is needed: give a column's name, an array of values or a formula")
        task = cls(data, y, x, options, by, may_be_wide)
        if not task.design.responses:
            raise GramfitError(f'the formula {y!r} has no response; write it as "y ~ x"')
        check_not_empty(task.design)
        task.penalty.ridges(len(task.design.responses))
        return task

    def noted(self, counts: RowCounts) -> RowCounts:
        notes = (*self.source.notes, *self._notes)
        return counts._replace(notes=notes) if notes else counts

    def design_with_levels(self, may_be_empty: bool = False) -> Design:
        """A pass finds the levels beforehand, for a fit that needs its columns from the start."""
        return self._of_all_rows(may_be_empty).design if self.design.categories else self.design

    def design_of_windows(self) -> Design:
        if not self.design.possible_bases:
            return self.design_with_levels()
        return self._of_all_rows(False).estimate(NO_PENALTY, self.settings.threads).design

    def _of_all_rows(self, may_be_empty: bool) -> Problem:
        self._expect_second_pass()
        problem = self.problem_of_one_fit()
        if not problem.sums.n and not may_be_empty:
            raise no_usable_rows(problem.design, problem.counts)
        return problem

    def problem_of_one_fit(self) -> Problem:
        needs_all_products = bool(self.design.n_endogenous)
        design, sums, counts = gather(self.source, self.design, self.settings, needs_all_products)
        return Problem(design, coded(sums, design, design) if sums.n else sums, counts)

    def sums_by_group(self, design: Design) -> GroupedSums:
        sums = gather_groups(self.source, design, self.settings)
        return sums._replace(counts=self.noted(sums.counts))

    def estimate(self) -> FitRecord:
        if self.design.absorbed:
            design = self.design_with_levels()
            problem = absorbed(self.source, design, self.settings)
        elif self.design.by:
            design = self.design_with_levels()  # first, because it may spool the source
            sums = gather_groups(self.source, design, self.settings)
            problem = Problem(sums.design, sums, sums.counts)
        else:
            problem = self.problem_of_one_fit()
        problem = problem._replace(counts=self.noted(problem.counts))
        return problem.estimate(self.penalty, self.settings.threads)

    def estimate_from_rows(self) -> FitRecord:
        blocks, counts = run(self.source, self.design, KeepRows(), self.settings)
        rows = joined(blocks)
        if not len(rows.x):
            raise no_usable_rows(self.design, counts)
        return record_of_wide(
            self.design, rows, self.penalty, self.noted(counts), self.settings.threads
        )

    def require_plain_design(self, reason: str) -> None:
        if self.design.absorbed or self.design.n_endogenous:
            raise GramfitError(f"absorbed effects and instruments need fit or fit_by: {reason}")

    def warn_of_data(self, design: Design, counts: RowCounts) -> None:
        for caution in (
            *self._cautions,
            *cautions_of_levels(design),
            *counts.cautions,
            *counts.doubts,
        ):
            warn(caution)

    def finished(self, record: FitRecord) -> FitRecord:
        """Give the fit its errors, and warn of all that was found."""
        if self.se != "classic":
            record = with_robust_errors(record, self.se, self.lags, self.source, self.settings)
        if record.instrumented:
            record = record._replace(cautions=record.cautions + cautions_of_instruments(record))
        self.warn_of_data(record.design, record.counts)
        is_single = isinstance(record.solution, Solution)
        for caution in (*(cautions_of_model(record) if is_single else ()), *record.cautions):
            warn(caution)
        return record


def fit(data: Any, y: Any, x: Any, options: Options) -> Model:
    is_ridge = options.penalty.is_ridge
    if is_ridge and (record := _of_wide_arrays(data, y, x, options)):
        return Model(record)
    with Task.to_fit(data, y, x, options, may_be_wide=is_ridge) as task:
        is_wide = is_ridge and is_wide_design(task.source, task.design)
        return Model(task.finished(task.estimate_from_rows() if is_wide else task.estimate()))


def _of_wide_arrays(data: Any, y: Any, x: Any, options: Options) -> FitRecord | None:
    """None leaves anything else to a `Task` to explain."""
    others = x, options.where, options.cluster, options.lags, options.absorb
    is_usual = all(other is None for other in others) and options.missing in ("drop", "raise")
    if not (is_usual and options.se == "classic"):
        return None
    if not (found := wide_arrays(data, y, options.weights, bool(options.intercept))):
        return None
    design, rows = found[0], KeptRows(*found[1:], options.weights)
    try:
        record = record_of_wide(design, rows, options.penalty, NOTHING_DROPPED, options.threads)
    except BadRow:
        return None
    for caution in cautions_of_model(record):
        warn(caution)
    return record


def moments(data: Any, y: Any, x: Any, options: Options, by: Any) -> Moments | GroupedMoments:
    is_usual = x is by is None and options.where is None
    if is_usual and options.missing in ("drop", "raise"):
        small = sum_arrays(data, y, options.weights, bool(options.intercept), True, options.threads)
        if small and not small[1].n_dropped:
            return Moments(NamedSums(*small))
    with Task(data, y, x, options, by) as task:
        if not task.design.terms and not task.design.responses:
            raise GramfitError("there are no columns to sum")
        task.require_plain_design("moments hold only the columns' sums")
        sums: Any
        if by is None:
            sums = gather(task.source, task.design, task.settings, cross_responses=True)
            sums = sums._replace(counts=task.noted(sums.counts))
        else:
            design = task.design_with_levels(may_be_empty=True)
            sums = task.sums_by_group(design._replace(keeps_every_cell=True))
        task.warn_of_data(sums.design, sums.counts)
        return Moments(sums) if by is None else GroupedMoments(sums)


def fit_by(data: Any, y: Any, x: Any, options: Options, by: Any) -> GroupedFit:
    if by is None:
        raise GramfitError("by must name one or more columns, or hold each row's key")
    with Task.to_fit(data, y, x, options, by) as task:
        return GroupedFit(task.finished(task.estimate()))


def fit_rolling(
    data: Any, y: Any, x: Any, options: Options, length: Any, min_rows: Any
) -> RollingFit:
    length, min_rows = _count(length, "window"), _count(min_rows, "min_rows")
    if length and min_rows and min_rows > length:
        raise GramfitError(f"min_rows ({min_rows:,}) cannot exceed window ({length:,})")
    if kind_of_errors(options.se, options.cluster, options.lags) != "classic":
        raise GramfitError(
            "windows have only classical errors, because a row has another residual in each "
            "window that holds it; for robust ones, fit one window's rows, chosen with where="
        )
    if (ridge := options.penalty.plain_ridge) is None:
        raise GramfitError(
            "windows are solved side by side, which needs one plain ridge or none; for another "
            "penalty, fit one window's rows, chosen with where="
        )
    with Task.to_fit(data, y, x, options) as task:
        task.require_plain_design("each window would have effects and first stages of its own")
        design = task.design_of_windows()
        n_terms = len(design.names)
        if length and not min_rows and not ridge and length < n_terms:
            raise GramfitError(
                f"a window of {counted(length, 'row')} cannot determine {n_terms:,} terms; "
                "lengthen it"
            )
        first = length - 1 if length and not min_rows else 0
        window = Window(length, first, min_rows or min(n_terms, length or n_terms))
        fits, rows, counts = fit_windows(task.source, design, window, ridge, task.settings)
        record = record_of_windows(design, fits, task.noted(counts), window)
        return RollingFit(task.finished(record), length, rows)


def _count(value: Any, name: str) -> int | None:
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, Integral) or not 1 <= int(value) < 2**62:
        raise GramfitError(f"{name} must be a whole number of rows, 1 or more, not {value!r}")
    return int(value)
