"""Turns the arguments of a fit into a source and a design."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

from gramfit.design.arrays import design_of_arrays
from gramfit.design.expressions import columns_of, renamed
from gramfit.design.names import Names, listed, unused_name
from gramfit.design.terms import (
    Design,
    Factor,
    Term,
    check_size,
    check_width,
    coarsest,
    variables_of,
)
from gramfit.errors import GramfitError
from gramfit.sources.arguments import as_names as as_names
from gramfit.sources.arguments import holds_names, is_single, own_columns
from gramfit.sources.arguments import open_with as open_with
from gramfit.sources.protocol import Field, Source

# A row index that R or pandas wrote to a file, and the name that pandas then gives it.
_NO_NAME = re.compile(r"\s*|Unnamed: \d+|__index_level_\d+__|__null_dask_index__")
_KINDS_LEFT_OUT = {"text": "text", "date": "dates", "empty": "no values", "other": "not numbers"}


def choose(
    data: Any,
    y: Any,
    x: Any = None,
    *,
    weights: Any = None,
    intercept: bool = True,
    labels: Mapping[str, Any] | None = None,
) -> tuple[Source, Design, list[str]]:
    """The source, the design, and notes on the columns left out.

    `labels` holds further arguments that name or give columns, such as `{"by": by}`. Those columns
    are not taken as regressors unless asked for; `label_positions` finds them.
    """
    labels = labels or {}
    if x is None:  # columns of the data must not turn up again among the regressors
        y = own_columns(data, y) or y
    y_has_values = y is not None and not holds_names(y, data)
    if y_has_values and isinstance(weights, Integral):
        raise GramfitError(
            f"weights={weights} is one number; give a weight for each row, or a column's name"
        )
    if isinstance(data, str) and "~" in data and y_has_values:
        raise GramfitError(f"the data come first and the formula second: fit(data, {data!r})")
    source = open_with(data, {"y": y, "weights": weights, **labels})
    if x is None and not labels and (known := design_of_arrays(data, y, weights, bool(intercept))):
        return source, known, []
    chooser = _Chooser(source)
    reserved = [at for role, given in labels.items() for at in chooser.positions(role, given)]
    weight_name = None
    if weights is not None:
        positions = chooser.positions("weights", weights)
        if len(positions) != 1:
            raise GramfitError(f"weights must be one column, not {len(positions)}")
        weight_name = chooser.numeric(positions[0], "weights").name
        reserved += positions
    if x is None and not y_has_values:
        for given in (weights, *labels.values()):
            reserved += chooser.positions("x", own_columns(data, given))

    if isinstance(y, str) and "~" in y and y not in chooser.names:
        if x is not None:
            raise GramfitError("give a formula or x, not both")
        responses, terms, has_intercept = chooser.formula(y, reserved)
        intercept, flat = intercept and has_intercept, len(responses) == 1
    else:
        positions = chooser.positions("y", y)
        if y is not None and not positions:
            raise GramfitError("y has no columns")
        responses = [chooser.numeric(position, "y") for position in positions]
        terms = chooser.remaining({*positions, *reserved}) if x is None else chooser.asked(x)
        flat = len(responses) == 1 and is_single(y)

    check_size(terms, {}, len(responses))
    check_distinct(terms, responses)
    width = None if source.named else chooser.n_own
    design = Design(tuple(terms), tuple(responses), bool(intercept), weight_name, flat, width)
    return source, design, chooser.notes


def label_positions(source: Source, role: str, given: Any) -> list[int]:
    """The positions in `source.fields` of the columns that an argument names or gives."""
    return _Chooser(source).positions(role, given)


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

    def __init__(self, source: Source) -> None:
        self.source, self.fields = source, source.fields
        self.n_own = len(self.fields) - sum(map(len, source.extra_fields.values()))
        self.names = Names([field.name for field in self.fields[: self.n_own]], source=source)
        self.taken = set(self.names.names)
        self.notes: list[str] = []

    def find(self, name: Any) -> int:
        by_position = not self.source.named and isinstance(name, Integral)
        return self.names.find(f"x{name}" if by_position else str(name))

    def positions(self, role: str, given: Any) -> list[int]:
        if role in self.source.extra_fields:
            return list(self.source.extra_fields[role])
        return [] if given is None else [self.find(name) for name in as_names(given, role)]

    def factor(self, position: int) -> Factor:
        self.source.look_for_values([position])
        field = self.fields[position]
        if field.kind == "other":
            raise GramfitError(f"column {field.name!r} holds neither real numbers nor text")
        return Factor(field.name, field.name, field.kind == "text", None, coarsest([field]))

    def numeric(self, position: int, role: str) -> Factor:
        field = self.fields[position]
        name = field.name
        if position >= self.n_own:  # a Series keeps its name through arithmetic, as in 1 / y
            name = unused_name("weights" if role == "weights" else name, self.taken)
            self.taken.add(name)
        if field.kind == "text":
            raise GramfitError(f"{role} must hold numbers, but column {field.name!r} holds text")
        return Factor(name, name, False, None, coarsest([field]))

    def asked(self, x: Any) -> list[Term]:
        return [Term([self.factor(self.find(name))]) for name in as_names(x, "x")]

    def remaining(self, taken: set[int]) -> list[Term]:
        """A term for every other named numeric column that has values."""
        usable = self._usable(taken, ["number"])
        if not usable and (self.notes or not taken.intersection(range(self.n_own))):
            raise GramfitError(
                "; ".join(["no numeric column is left for x", *self.notes, "name them in x"])
                if self.notes
                else "the data have no columns"
            )
        check_width(len(usable))
        return [Term([self.factor(self.names.find(name))]) for name in usable]

    def formula(self, text: str, reserved: list[int]) -> tuple[list[Factor], list[Term], bool]:
        from gramfit.design.formula import parse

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
        if factor.categorical:
            return factor._replace(expression=expression)
        inputs = [self.numeric(self.find(name), factor.name) for name in columns_of(expression)]
        return factor._replace(expression=expression, dtype=coarsest(inputs))

    def _usable(self, taken: set[int], kinds: list[str]) -> list[str]:
        self.source.look_for_values(at for at, field in enumerate(self.fields) if field.name)
        usable, left_out = [], []
        for position, field in enumerate(self.fields[: self.n_own]):
            if position not in taken:
                reason = self._reason_to_omit(field, kinds)
                if reason is None:
                    usable.append(field.name)
                else:
                    left_out.append((reason, field.name))
        for reason in dict.fromkeys(reason for reason, _ in left_out):
            names = [name for why, name in left_out if why == reason]
            self.notes.append(f"left out ({reason}): {listed(names)}")
        return usable

    def _reason_to_omit(self, field: Field, kinds: list[str]) -> str | None:
        if field.kind in kinds:
            return "no name" if _NO_NAME.fullmatch(field.name) else None
        if self.source.n_rows is not None and not self.source.named:
            return None  # all of a bare array is meant, so reading it must report what is wrong
        return _KINDS_LEFT_OUT[field.kind]
