"""What a model is made of: factors, their products (terms), and the columns that terms give."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import cached_property, reduce
from itertools import accumulate, chain, pairwise, product
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gramfit.design.expressions import Expression, columns_of
from gramfit.design.names import listed
from gramfit.errors import GramfitError
from gramfit.support.dtypes import FLOAT64
from gramfit.support.spelling import level_name, shared_name

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from gramfit.sources.keys import KeyIndex
    from gramfit.sources.levels import Level, Levels

MAX_LEVELS = 5_000
MAX_COLUMNS = 10_000
# Regressors times responses: as many cross-products as the widest model has.
MAX_PRODUCTS = MAX_COLUMNS**2
# A fit through the rows' products: with fewer columns, their own products take no longer.
MIN_WIDE_COLUMNS, MAX_WIDE_COLUMNS = 128, 250_000


class Factor(NamedTuple):
    """A column of the data, or arithmetic on some."""

    name: str
    # For a categorical factor, always a column's name.
    expression: Expression
    categorical: bool = False
    # The name of the reference level, if it is not to be the first.
    reference: str | None = None
    # The coarsest floating-point type that its data columns were rounded to.
    dtype: np.dtype[Any] = FLOAT64


class Term(tuple[Factor, ...]):
    """A product of factors: one column, or one for each cell (combination of levels)."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Term, (tuple(self),)

    @property
    def name(self) -> str:
        return ":".join([factor.name for factor in self])

    @cached_property
    def key(self) -> frozenset[tuple[str, bool, bool]]:
        """Equal for the same term in two designs, whatever the order of factors and their types."""
        return frozenset([(f.name, f.categorical, f.expression == f.name) for f in self])

    @cached_property
    def numeric(self) -> tuple[Factor, ...]:
        return tuple([factor for factor in self if not factor.categorical])

    @cached_property
    def categories(self) -> tuple[str, ...]:
        """The data columns whose levels make the cells."""
        return tuple([str(factor.expression) for factor in self if factor.categorical])


class ModelColumn(NamedTuple):
    """One column of a model: a term, in the cell that has these positions in `Design.levels`."""

    name: str
    term: Term
    cell: tuple[int, ...] = ()


class DesignFields(NamedTuple):
    """A `Design`, without the room that it has for what it works out."""

    terms: tuple[Term, ...]
    responses: Sequence[Factor]
    intercept: bool = True
    weights: str | None = None
    # Whether one response was given by itself, so that results have no axis for responses.
    flat: bool = True
    # If the data had no names of their own, how many columns they had.
    unnamed_width: int | None = None
    # The sorted levels of each categorical column. None are known until the data have been read.
    levels: Mapping[str, tuple[Level, ...]] = {}
    # The order that a categorical or key column's type declares, for those that do.
    orders: Mapping[str, tuple[Level, ...]] = {}
    # For data that were text: each numeric column's mark, such as "%" or "", and the decimal mark.
    units: Mapping[str, str] = {}
    decimal: str | None = None
    # The numeric columns that held dates; None if that is not known, as from an older file.
    dates: tuple[str, ...] | None = ()
    # The key columns of a fit for each group, and its keys once the data have been read.
    by: tuple[str, ...] = ()
    groups: KeyIndex | None = None
    clusters: tuple[str, ...] = ()
    # The columns of each absorbed factor and, once the data have been read, their dictionaries.
    absorbed: tuple[tuple[str, ...], ...] = ()
    dictionaries: Mapping[str, Levels] = {}
    # With absorbed effects, the relative rounding of what they leave of each column.
    roundings: tuple[float, ...] | None = None
    # The last terms are endogenous, and those just before them are their instruments.
    n_endogenous: int = 0
    n_instruments: int = 0
    # The interactions that lose the level that `ref=` names, although R's rules would keep it.
    based: tuple[str, ...] = ()
    # The condition that rows must meet, and columns outside the model that they must have.
    where: str | None = None
    required: tuple[str, ...] = ()
    # Whether no category loses its reference level, as in the moments of groups.
    keeps_every_cell: bool = False


class Design(DesignFields):
    """The recipe for a model's columns. "Columns" never includes the intercept."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Design, tuple(self)

    @cached_property
    def variables(self) -> list[str]:
        """The data columns that the terms read."""
        return variables_of(factor for term in self.terms for factor in term)

    @cached_property
    def key_columns(self) -> list[str]:
        """Those of the groups, then of the absorbed factors, then of the clusters."""
        return list(dict.fromkeys([*self.by, *chain(*self.absorbed), *self.clusters]))

    @property
    def absorbed_names(self) -> list[str]:
        return ["^".join(factor) for factor in self.absorbed]

    @property
    def has_constant(self) -> bool:
        return self.intercept or bool(self.absorbed)

    @property
    def instrument_columns(self) -> slice:
        first = len(self.terms) - self.n_endogenous - self.n_instruments
        return slice(self.spans[first].start, len(self.columns) - self.n_endogenous)

    @property
    def structural(self) -> Design:
        """Without the instruments."""
        endogenous = len(self.terms) - self.n_endogenous
        terms = self.terms[: endogenous - self.n_instruments] + self.terms[endogenous:]
        return self.with_terms(terms)._replace(n_instruments=0)

    def first_stage(self, at: int) -> Design:
        """One endogenous term on the exogenous terms and the instruments."""
        term = self.terms[at - self.n_endogenous]
        expression = reduce(lambda left, right: ("*", left, right), (f.expression for f in term))
        response = Factor(term.name, expression, dtype=coarsest(f.dtype for f in term))
        design = self.with_terms(self.terms[: -self.n_endogenous])
        return design._replace(responses=(response,), flat=True, n_endogenous=0, n_instruments=0)

    def with_terms(self, terms: tuple[Term, ...]) -> Design:
        names = {name for term in terms for name in term.categories}
        levels = {name: found for name, found in self.levels.items() if name in names}
        return self._replace(terms=terms, levels=levels)

    @cached_property
    def possible_bases(self) -> list[str]:
        """The interactions that keep a level which `ref=` names."""
        return [
            term.name
            for term, contrasts in zip(self.terms, self.contrasts, strict=True)
            if len(term) > 1 and any(f.reference is not None and f not in contrasts for f in term)
        ]

    def rounded_to(self, dtypes: Mapping[str, np.dtype[Any]]) -> Design:
        """With the precision that a pass found: these data columns hold rounded values."""
        if not dtypes:
            return self

        def rounded(factor: Factor) -> Factor:
            inputs = () if factor.categorical else columns_of(factor.expression)
            return factor._replace(dtype=coarsest(dtypes.get(name, FLOAT64) for name in inputs))

        terms = tuple(Term(map(rounded, term)) for term in self.terms)
        return self._replace(terms=terms, responses=tuple(map(rounded, self.responses)))

    @cached_property
    def categories(self) -> list[str]:
        """The data columns that are read as categories."""
        names = [str(f.expression) for term in self.terms for f in term if f.categorical]
        return list(dict.fromkeys(names))

    @cached_property
    def numeric_variables(self) -> list[str]:
        """The data columns that the terms read as numbers."""
        return variables_of(f for term in self.terms for f in term if not f.categorical)

    @cached_property
    def response_variables(self) -> list[str]:
        return variables_of(self.responses)

    @cached_property
    def response_terms(self) -> list[Term]:
        return [Term([factor]) for factor in self.responses]

    @cached_property
    def is_plain(self) -> bool:
        """Whether every term and response is just a numeric column of the data."""
        for term in (*self.terms, *self.response_terms):
            if len(term) > 1 or term[0].categorical or term[0].expression != term[0].name:
                return False
        return True

    @property
    def reads_columns_in_order(self) -> bool:
        """Whether the model's columns are simply those of an array of as many."""
        names = [term[0].expression for term in self.terms if len(term) == 1]
        if self.categories or names != self.variables or len(names) < len(self.terms):
            return False
        return self.unnamed_width != len(names) or names == [f"x{i}" for i in range(len(names))]

    @cached_property
    def columns(self) -> list[ModelColumn]:
        """The model's columns, with reference levels left out by R's rules."""
        return [column for columns in self._columns_by_term for column in columns]

    @cached_property
    def all_columns(self) -> list[ModelColumn]:
        """A column for every cell of every term: what moments keep."""
        return [column for term in self.terms for column in self._columns_of(term, set())]

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The names of the coefficients."""
        return ("Intercept",) * self.intercept + tuple(column.name for column in self.columns)

    def names_of(self, marks: NDArray[np.bool_]) -> list[str]:
        """The names of the coefficients that are marked, along the last axis, anywhere."""
        marked = np.flatnonzero(marks.any(axis=tuple(range(marks.ndim - 1))))
        return [self.names[at] for at in marked]

    @cached_property
    def spans(self) -> list[slice]:
        """For each term, its part of `columns`."""
        edges = accumulate(map(len, self._columns_by_term), initial=0)
        return [slice(*ends) for ends in pairwise(edges)]

    @cached_property
    def cell_columns(self) -> dict[Term, NDArray[np.intp]]:
        """For each term with categories, every cell's position in `columns`, or -1 for none."""
        tables = {term: np.full(self.shape_of(term), -1) for term in self.terms if term.categories}
        for position, column in enumerate(self.columns):
            if column.cell:
                tables[column.term][column.cell] = position
        return tables

    @cached_property
    def reference_levels(self) -> dict[str, Level]:
        """The level that the others are compared with, by the name of the factor."""
        return {
            factor.name: self.levels[str(factor.expression)][self._level_order(factor)[0]]
            for term, contrasts in zip(self.terms, self.contrasts, strict=True)
            for factor in term
            if factor in contrasts
        }

    @cached_property
    def dtypes(self) -> list[Any] | None:
        """How finely each of `columns` was stored; None if all were float64 or exact."""
        if self.roundings:
            return list(self.roundings)
        if all(factor.dtype == FLOAT64 for term in self.terms for factor in term):
            return None
        dtypes = {term: coarsest(factor.dtype for factor in term) for term in self.terms}
        # The powers of one column share its rounding, which therefore cannot make them dependent.
        inputs = {term: variables_of(term.numeric) for term in dtypes if dtypes[term] != FLOAT64}
        for name, count in Counter(v[0] for v in inputs.values() if len(v) == 1).most_common(1):
            if count > 1 and any(f.expression != f.name for term in inputs for f in term.numeric):
                dtypes.update({term: FLOAT64 for term in inputs if inputs[term] == [name]})
        return [dtypes[column.term] for column in self.columns]

    def dtypes_in(self, order: Sequence[int]) -> list[Any] | None:
        """`dtypes` for the columns in another order, if one is given."""
        return [self.dtypes[at] for at in order] if self.dtypes and order else self.dtypes

    def keys(self, columns: Iterable[ModelColumn]) -> list[Hashable]:
        """What identifies each of these columns, then each response, from one design to another."""
        labels = {
            n: [(n, shared_name(level)) for level in found] for n, found in self.levels.items()
        }
        keys: list[Hashable] = []
        for _, term, cell in (*columns, *(ModelColumn("", term) for term in self.response_terms)):
            levels = zip(term.categories, cell, strict=True)
            keys.append((term.key, frozenset([labels[name][code] for name, code in levels])))
        return keys

    def shape_of(self, term: Term) -> tuple[int, ...]:
        return tuple(len(self.levels[name]) for name in term.categories)

    @cached_property
    def _columns_by_term(self) -> list[list[ModelColumn]]:
        return list(map(self._columns_of, self.terms, self.contrasts))

    @cached_property
    def contrasts(self) -> list[set[Factor]]:
        """For each term, the factors that lose their reference level.

        A factor loses it when the rest of its term is empty or lies within an earlier term.
        Without an intercept, the first categorical factor keeps it regardless.
        """
        contrasts: list[set[Factor]] = [set() for _ in self.terms]
        if self.keeps_every_cell:
            return contrasts
        may_lose = self.has_constant
        names = [{factor.name for factor in term} for term in self.terms if self.categories]
        for position, term in enumerate(self.terms):
            for factor in term:
                if not factor.categorical:
                    continue
                margin = names[position] - {factor.name}
                has_margin = not margin or any(map(margin.issubset, names[:position]))
                is_base = factor.reference is not None and term.name in self.based
                if is_base or (has_margin and may_lose):
                    contrasts[position].add(factor)
                may_lose = True
        return contrasts

    def _columns_of(self, term: Term, contrasts: set[Factor]) -> list[ModelColumn]:
        if not self.categories or not term.categories:
            return [ModelColumn(term.name, term)]
        choices: list[list[tuple[str, int | None]]] = []
        for factor in term:
            if not factor.categorical:
                choices.append([(factor.name, None)])
                continue
            levels = self.levels[str(factor.expression)]
            mark = "T." if factor in contrasts else ""
            kept = self._level_order(factor)[1:] if mark else range(len(levels))
            choices.append(
                [(f"{factor.name}[{mark}{level_name(levels[code])}]", code) for code in kept]
            )
        columns = []
        for backwards in product(*reversed(choices)):  # the first factor varies fastest
            names, codes = zip(*reversed(backwards), strict=True)
            columns.append(
                ModelColumn(":".join(names), term, tuple(c for c in codes if c is not None))
            )
        return columns

    def _level_order(self, factor: Factor) -> list[int]:
        """The positions of a factor's levels, with the reference first."""
        levels = self.levels[str(factor.expression)]
        if factor.reference is None:
            return list(range(len(levels)))
        is_other = [shared_name(level) != shared_name(factor.reference) for level in levels]
        if all(is_other):
            raise GramfitError(
                f"{factor.name}: the reference level {factor.reference!r} is not in the rows used; "
                f"the levels are {listed(list(map(level_name, levels)))}"
            )
        return sorted(range(len(levels)), key=is_other.__getitem__)


def variables_of(factors: Iterable[Factor]) -> list[str]:
    return list(dict.fromkeys([name for f in factors for name in columns_of(f.expression)]))


def coarsest(dtypes: Iterable[np.dtype[Any]]) -> np.dtype[Any]:
    """The least precise floating-point type among these and float64."""
    floats = [np.dtype(dtype.type) for dtype in dtypes if dtype.kind == "f"]
    return min([FLOAT64, *floats], key=lambda dtype: dtype.itemsize)


def suits_dual(n_rows: int, n_columns: int) -> bool:
    """Whether to fit through the rows' Gram matrix, in place of the columns'."""
    return n_columns > n_rows and n_columns >= MIN_WIDE_COLUMNS and 0 < n_rows <= MAX_COLUMNS


def check_size(terms: Sequence[Term], n_levels: Mapping[str, int], n_responses: int = 0) -> None:
    """Refuse a model whose cross-products would not fit in memory."""
    for name, count in n_levels.items():
        if count > MAX_LEVELS:
            raise GramfitError(
                f"column {name!r} has more than {MAX_LEVELS:,} different values, the limit for a "
                "category; if it is an identifier, leave it out, or absorb its effects with absorb="
            )
    if not n_levels:
        return check_width(len(terms), n_responses)
    widths = [math.prod(n_levels.get(name, 1) for name in term.categories) for term in terms]
    widest = terms[widths.index(max(widths))]
    cause = f", {max(widths):,} of them from {widest.name!r}" if widest.categories else ""
    return check_width(sum(widths), n_responses, cause)


def check_width(
    n_columns: int, n_responses: int = 0, cause: str = "", is_wide: bool = False
) -> None:
    if n_columns > (limit := MAX_WIDE_COLUMNS if is_wide else MAX_COLUMNS):
        remedy = (
            f". With more numeric columns than rows, in memory, fit with ridge= takes "
            f"{MAX_WIDE_COLUMNS:,}, and gramfit.lstsq gives the solution of least norm"
        )
        raise GramfitError(
            f"the model has {n_columns:,} columns{cause}; the limit is {limit:,}"
            + ("" if cause or is_wide else remedy)
        )
    if n_columns * n_responses > MAX_PRODUCTS:
        raise GramfitError(
            f"{n_columns:,} columns times {n_responses:,} responses is past the limit of "
            f"{MAX_PRODUCTS:,}; fit the responses in several parts"
        )
