"""Turns the arguments of a fit into a source and a design."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import chain
from numbers import Integral
from typing import Any, NamedTuple

from gramfit.design.arrays import design_of_arrays
from gramfit.design.expressions import columns_of, renamed
from gramfit.design.formula import parse, split
from gramfit.design.names import Names, listed
from gramfit.design.terms import (
    MAX_COLUMNS,
    Design,
    Factor,
    Term,
    check_width,
    suits_dual,
    variables_of,
)
from gramfit.errors import GramfitError
from gramfit.sources.arguments import (
    as_keys,
    as_names,
    holds_names,
    is_single,
    open_with,
    own_columns,
)
from gramfit.sources.levels import level_of
from gramfit.sources.protocol import Field, Source
from gramfit.support.sparse import is_sparse
from gramfit.support.spelling import unused_name

# A row index that R or pandas wrote to a file, and the name that pandas then gives it.
NO_NAME = re.compile(r"\s*|Unnamed: \d+|__index_level_\d+__|__null_dask_index__")
_KINDS_LEFT_OUT = {"text": "text", "date": "dates", "empty": "no values", "other": "not numbers"}

# Each combination of the dimensions has its own sums.
MAX_CLUSTERINGS = 6
# Small fits often repeat, and a design caches what it works out, so the latest are used again.
MAX_TERMS_KEPT = 200
_kept_design = lru_cache(maxsize=16)(Design)


class Chosen(NamedTuple):
    source: Source
    design: Design
    # What was left out. The cautions are those notes that are also warnings.
    notes: list[str]
    cautions: list[str]


def choose(
    data: Any,
    y: Any,
    x: Any,
    *,
    weights: Any,
    intercept: bool,
    by: Any = None,
    cluster: Any = None,
    absorb: Any = None,
    where: str | None = None,
    may_be_wide: bool = False,
) -> Chosen:
    """The columns of the weights and keys are not taken as regressors unless they are asked for.

    With `may_be_wide`, a design that `is_wide_design` may have more columns than others.
    """
    given = {"by": by, "cluster": cluster, "absorb": absorb}
    keys = {role: as_keys(key, data) for role, key in given.items() if key is not None}
    if x is None:  # columns of the data must not turn up again among the regressors
        y = own_columns(data, y) or y
    y_has_values = y is not None and not holds_names(y, data)
    if y_has_values and isinstance(weights, Integral):
        raise GramfitError(
            f"weights={weights} is one number; give a weight for each row, or a column's name"
        )
    if isinstance(data, str) and "~" in data and y_has_values:
        raise GramfitError(f"the data come first and the formula second: fit(data, {data!r})")
    if x is None and (y is None or y_has_values) and is_sparse(data) and data.ndim == 2:
        # At once, since merely to name a million hashed columns would take seconds.
        check_width(data.shape[1], cause=", in a sparse matrix")
    source = open_with(data, {"y": y, "weights": weights, **keys})
    is_usual = x is where is None and not keys
    if is_usual and (known := design_of_arrays(data, y, weights, bool(intercept))):
        return Chosen(source, known, [], [])
    chooser = _Chooser(source, may_be_wide)
    is_formula = isinstance(y, str) and "~" in y and y not in chooser.names
    parts = split(y) if is_formula and "|" in y else None
    factors = chooser.absorbed(keys.get("absorb"), parts.absorbed if parts else [])
    key_positions = {role: chooser.positions(role, keys.get(role)) for role in ("by", "cluster")}
    reserved = [*chain(*key_positions.values(), *factors)]
    weight_name = None
    if weights is not None:
        positions = chooser.positions("weights", weights)
        if len(positions) != 1:
            raise GramfitError(f"weights must be one column, not {len(positions)}")
        weight_name = chooser.numeric(positions[0], "weights").name
        reserved += positions
    if x is None and not y_has_values:
        reserved += chooser.positions("x", own_columns(data, weights))

    endogenous: list[Term] = []
    instruments: list[Term] = []
    if is_formula:
        if x is not None:
            raise GramfitError("give a formula or x, not both")
        if parts and parts.endogenous and parts.instruments:
            endogenous, instruments = chooser.instrumented(parts.endogenous, parts.instruments)
            reserved += map(chooser.find, variables_of(chain(*endogenous, *instruments)))
        responses, terms, has_intercept = chooser.formula(parts.main if parts else y, reserved)
        intercept, flat = intercept and has_intercept, len(responses) == 1
        terms = chooser.with_booleans_coded(terms, intercept or bool(factors))
        instruments = [term for term in instruments if term not in terms]
        if endogenous and not instruments:
            raise GramfitError("there are too few instruments: each is also a regressor")
        terms += instruments + endogenous
    else:
        positions = chooser.positions("y", y)
        if y is not None and not positions:
            raise GramfitError("y has no columns")
        responses = [chooser.numeric(position, "y") for position in positions]
        terms = chooser.remaining({*positions, *reserved}) if x is None else chooser.asked(x)
        flat = len(responses) == 1 and is_single(y)

    check_distinct(terms, responses)
    groups, clusters = (tuple(map(chooser.name_of, at)) for at in key_positions.values())
    for role, names in [("by", groups), ("cluster", clusters)]:
        if role in keys and (not names or len(set(names)) < len(names)):
            raise GramfitError(
                f"{role} must name one or more different columns, or hold each row's key"
            )
    if len(clusters) > MAX_CLUSTERINGS:
        raise GramfitError(f"errors can be clustered in at most {MAX_CLUSTERINGS} dimensions")
    width = None if source.named else source.n_own
    intercept = bool(intercept) and not factors
    make = _kept_design if len(terms) + len(responses) <= MAX_TERMS_KEPT else Design
    design = make(
        *(tuple(terms), tuple(responses), intercept, weight_name, flat, width),
        by=groups,
        clusters=clusters,
        absorbed=tuple(tuple(map(chooser.name_of, factor)) for factor in factors),
        n_endogenous=len(endogenous),
        n_instruments=len(instruments),
        where=where,
    )
    check_width(len(terms), len(responses), is_wide=may_be_wide and is_wide_design(source, design))
    cautions = [chooser.text_left_out] if chooser.text_left_out and responses else []
    return Chosen(source, chooser.described(design), chooser.notes, cautions)


def is_wide_design(source: Source, design: Design) -> bool:
    """Whether it has more columns than rows, all of them numbers in memory.

    Sparse rows are expanded only in place of cross-products, which would take more memory still.
    """
    if source.entries_per_row is not None and len(design.terms) > MAX_COLUMNS:
        return False
    is_wide = suits_dual(source.n_rows or 0, len(design.terms))
    return is_wide and not (design.categories or design.absorbed)


def column_names(source: Source, role: str, given: Any) -> tuple[str, ...]:
    """The names under which a design reads the columns that an argument names or gives.

    Values such as `frame.year // 10` lose their column's name, or `predict` would route by it.
    """
    if given is None:
        return ()
    chooser = _Chooser(source)
    return tuple(map(chooser.name_of, chooser.positions(role, given)))


def with_declared_orders(design: Design, source: Source) -> Design:
    """To be asked after a scan, because each table of a stream may declare more levels."""
    fields = {field.name: field for field in source.fields[: source.n_own]}
    passed = (source.fields[at] for at in source.extra_fields.get("by", ()))
    fields.update(zip(design.by, passed, strict=False))
    absorbed = [name for names in design.absorbed for name in names if name in fields]
    declared = {
        name: map(level_of, fields[name].order)
        for name in (*design.categories, *design.by, *absorbed)
    }
    orders = {name: tuple(v for v in found if v is not None) for name, found in declared.items()}
    orders = {name: order for name, order in orders.items() if order}
    return design._replace(orders=orders) if orders or design.orders else design


def check_distinct(terms: Sequence[Term], responses: Sequence[Factor]) -> None:
    seen = set()
    for term in (*terms, *zip(responses)):
        if term in seen:
            both = term in terms and term[0] in responses
            fault = "is both a response and a regressor" if both else "is asked for twice"
            raise GramfitError(f"{Term(term).name!r} {fault}")
        seen.add(term)


class _Chooser:
    """The columns of one source, as factors."""

    def __init__(self, source: Source, may_be_wide: bool = False) -> None:
        self.source, self.fields, self.may_be_wide = source, source.fields, may_be_wide
        self.n_own = source.n_own
        self.names = Names([field.name for field in self.fields[: self.n_own]], source=source)
        self.taken = set(self.names.names)
        self.notes: list[str] = []
        self.text_left_out = ""

    def find(self, name: Any) -> int:
        by_position = not self.source.named and isinstance(name, Integral)
        return self.names.find(f"x{name}" if by_position else str(name))

    def positions(self, role: str, given: Any) -> list[int]:
        if role in self.source.extra_fields:
            return list(self.source.extra_fields[role])
        return [] if given is None else [self.find(name) for name in as_names(given, role)]

    def absorbed(self, given: Any, in_formula: list[list[str]]) -> list[tuple[int, ...]]:
        """The positions of each factor's columns."""
        if given is not None and in_formula:
            raise GramfitError("give the absorbed factors in the formula or in absorb, not both")
        if "absorb" in self.source.extra_fields:
            return [(at,) for at in self.source.extra_fields["absorb"]]
        factors: list[list[Any]] = list(in_formula)
        for name in () if given is None else as_names(given, "absorb"):
            is_joined = isinstance(name, str) and name not in self.names
            factors.append([part.strip() for part in name.split("^")] if is_joined else [name])
        found = [tuple(dict.fromkeys(map(self.find, names))) for names in factors]
        return list({frozenset(factor): factor for factor in found}.values())

    def instrumented(self, endogenous: str, instruments: str) -> tuple[list[Term], list[Term]]:
        regressors, moving = (self.formula(text, [])[1] for text in (endogenous, instruments))
        if not regressors or not moving:
            raise GramfitError('instruments are written as in "y ~ x | price ~ tariff"')
        for term in regressors:
            if term.categories:
                raise GramfitError(
                    f"the endogenous term {term.name!r} must be numeric; give each of its levels "
                    "a column of 0 and 1"
                )
        return regressors, moving

    def factor(self, position: int) -> Factor:
        self.source.look_for_values([position])
        field = self.fields[position]
        if field.kind == "other":
            raise GramfitError(f"column {field.name!r} holds neither real numbers nor text")
        return Factor(field.name, field.name, field.kind == "text")

    def name_of(self, position: int, preferred: str = "") -> str:
        if position < self.n_own:
            return self.fields[position].name
        # A Series keeps its name through arithmetic, as in 1 / y.
        name = unused_name(preferred or self.fields[position].name, self.taken)
        self.taken.add(name)
        return name

    def numeric(self, position: int, role: str) -> Factor:
        if (field := self.fields[position]).kind == "text":
            raise GramfitError(f"{role} must hold numbers, but column {field.name!r} holds text")
        name = self.name_of(position, "weights" if role == "weights" else "")
        return Factor(name, name)

    def described(self, design: Design) -> Design:
        """With the marks that the source's numbers are written with, and which are dates."""
        marked = {field.name: field.unit for field in self.fields if field.unit is not None}
        dated = {field.name for field in self.fields if field.kind == "date"}
        if not marked and not dated and self.source.decimal is None:
            return design
        numbers = (*design.numeric_variables, *design.response_variables)
        units = {name: marked[name] for name in numbers if name in marked}
        dates = tuple(sorted(dated.intersection(numbers)))
        return design._replace(units=units, decimal=self.source.decimal, dates=dates)

    def with_booleans_coded(self, terms: list[Term], intercept: bool) -> list[Term]:
        """In a formula a boolean has two levels, as in R. Where one is dropped, it stays 0 or 1."""

        def is_boolean(factor: Factor) -> bool:
            is_column = factor.expression == factor.name and not factor.categorical
            return is_column and self.fields[self.find(factor.name)].dtype.kind == "b"

        def coded(term: Term, except_for: set[Factor]) -> Term:
            as_levels = [f._replace(categorical=True) if is_boolean(f) else f for f in term]
            return Term(f if g in except_for else g for f, g in zip(term, as_levels, strict=True))

        if not any(is_boolean(factor) for term in terms for factor in term):
            return terms
        trial = Design(tuple(coded(term, set()) for term in terms), (), intercept)
        return list(map(coded, terms, trial.contrasts))

    def asked(self, x: Any) -> list[Term]:
        return [Term([self.factor(self.find(name))]) for name in as_names(x, "x")]

    def remaining(self, taken: set[int]) -> list[Term]:
        """A term for every other named numeric column that has values."""
        usable = self._usable(taken, ["number"])
        if not usable and (self.notes or not taken.intersection(range(self.n_own))):
            raise GramfitError(
                "; ".join(["no numeric column is left for x", *self.notes])
                if self.notes
                else "the data have no columns"
            )
        check_width(len(usable), is_wide=self.may_be_wide)
        return [Term([self.factor(self.names.find(name))]) for name in usable]

    def formula(self, text: str, reserved: list[int]) -> tuple[list[Factor], list[Term], bool]:
        def others(responses: Sequence[Factor]) -> list[str]:
            taken = {*reserved, *map(self.find, variables_of(responses))}
            return self._usable(taken, ["number", "date", "text"])

        formula = parse(text, others)
        responses = [self._resolve(factor) for factor in formula.responses]
        for response in responses:
            if response.categorical:
                raise GramfitError(f"the response {response.name!r} must hold numbers")
        terms = [Term(dict.fromkeys(map(self._resolve, term))) for term in formula.terms]
        distinct: dict[Any, Term] = {}
        for term in terms:  # two spellings may have named one column
            distinct.setdefault(term.key, term)
        return responses, list(distinct.values()), formula.intercept

    def _resolve(self, factor: Factor) -> Factor:
        """A factor of a formula, with the data's own names and types."""
        if factor.expression == factor.name:
            return self.factor(self.find(factor.name))
        expression = renamed(factor.expression, lambda name: self.fields[self.find(name)].name)
        for name in () if factor.categorical else columns_of(expression):
            self.numeric(self.find(name), factor.name)
        return factor._replace(expression=expression)

    def _usable(self, taken: set[int], kinds: list[str]) -> list[str]:
        self.source.look_for_values(at for at, field in enumerate(self.fields) if field.name)
        usable, left_out = [], []
        for position, field in enumerate(self.fields[: self.n_own]):
            if position not in taken and not field.is_index:
                reason = self._reason_to_omit(field, kinds)
                if reason is None:
                    usable.append(field.name)
                else:
                    left_out.append((reason, field.name))
        for reason in dict.fromkeys(reason for reason, _ in left_out):
            names = [name for why, name in left_out if why == reason]
            self.notes.append(f"left out ({reason}): {listed(names)}")
            if reason == "text":
                self.notes[-1] += "; to use text as a category, name the regressors"
                self.text_left_out = self.notes[-1]
        return usable

    def _reason_to_omit(self, field: Field, kinds: list[str]) -> str | None:
        if field.kind in kinds:
            return "no name" if NO_NAME.fullmatch(field.name) else None
        if self.source.n_rows is not None and not self.source.named:
            return None  # all of a bare array is meant, so reading it must report what is wrong
        return _KINDS_LEFT_OUT[field.kind]
