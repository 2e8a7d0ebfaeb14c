"""A record as the content of a saved file, and back."""

from typing import Any

import numpy as np

from gramfit.design.expressions import CALLABLE, MAX_DEPTH, Expression, columns_of
from gramfit.design.terms import Design, Factor, Term, check_size
from gramfit.estimators.arrowhead import ArrowheadSolution
from gramfit.estimators.identification import unidentified_in_one
from gramfit.estimators.penalised import PenalisedStack
from gramfit.estimators.penalty import Penalty, checked_penalty
from gramfit.estimators.slopes import SlopesOnly
from gramfit.estimators.solution import Solution
from gramfit.estimators.stacked import StackedSolution, empty_values
from gramfit.inference.arrowhead import SparseSandwich
from gramfit.inference.covariance import KINDS, Sandwich, covariance_for
from gramfit.inference.record import FitRecord, Instrumented
from gramfit.inference.stacked import unidentified_in_groups
from gramfit.passes.counts import RowCounts
from gramfit.saving.arrays import (
    Json,
    decode_array,
    decode_levels,
    encode_array,
    encode_levels,
    require,
)
from gramfit.saving.effects import decode_effects, encode_effects
from gramfit.sources.keys import KeyIndex
from gramfit.sums.arrowhead import ArrowheadSums
from gramfit.sums.dense import Sums
from gramfit.sums.groups import Drops, GroupedSums
from gramfit.sums.named import NamedSums
from gramfit.sums.stacked import MAX_LANE_WIDTH, N_USED, SumsStack, record_size
from gramfit.support.frozen import json_ready

Saved = FitRecord | NamedSums | GroupedSums

_AS_THEY_ARE = [
    *("decimal", "where", "clusters", "absorbed", "roundings", "based", "dates"),
    *("n_endogenous", "n_instruments"),
]
_SOLUTION = ("exponents", "coef", "slopes", "squares", "factor", "means", "condition")
_OF_SECOND_STAGE = ("root_tss", "wu_hausman", "explained")


def encode(record: Saved) -> tuple[str, Json]:
    """The file's kind and its content."""
    design, counts = record.design, record.counts
    content = {
        "notes": counts.notes,
        "n_dropped": counts.dropped,
        "n_filtered": counts.filtered,
        "missing": list(counts.missing.items()),
        "hints": counts.hints,
        "design": _encode_design(design),
    }
    if isinstance(record, GroupedSums):
        return "grouped moments", content | _encode_groups(record)
    content |= _encode_groups(record.sums) if design.by else {"sums": _encode_sums(record.sums)}
    if isinstance(record, NamedSums):
        return "moments", content
    content |= record.penalty._asdict() | {"cautions": record.cautions, "sandwich": None}
    if isinstance(sandwich := record.covariance, Sandwich):
        numbers = {key: json_ready(getattr(sandwich, key)) for key in ("se", "n_clusters", "lags")}
        content["sandwich"] = numbers | _encode_roots(sandwich)
    content["effects"] = record.effects and encode_effects(record.effects, design)
    content["instrumented"] = record.instrumented and _encode_instrumented(record.instrumented)
    if design.by:
        return "groups", content | {"values": encode_array(record.solution.values)}
    content["solution"] = _encode_solution(record.solution)
    # These two are for people and other programs; `load` does not use them.
    readable = {"terms": design.names, "coef": json_ready(record.shaped(record.solution.coef))}
    return "model", readable | content


def decode(kind: str, saved: Json) -> Saved:
    design = _decode_design(saved["design"])
    counts = RowCounts(
        dropped=int(saved["n_dropped"]),
        missing={str(name): int(count) for name, count in saved["missing"]},
        filtered=int(saved["n_filtered"]),
        hints=tuple(map(str, saved["hints"])),
        notes=tuple(map(str, saved["notes"])),
    )
    is_grouped = {"moments": False, "model": False, "groups": True, "grouped moments": True}[kind]
    require(is_grouped == bool(design.by), "its keys are invalid")
    p, m = len(design.all_columns if kind == "moments" else design.columns), len(design.responses)
    if kind == "grouped moments":
        design = design._replace(keeps_every_cell=True)
        return _decode_groups(saved, design, counts, len(design.columns))
    if kind == "moments":
        return NamedSums(design, _decode_sums(saved["sums"], p, m, square=True), counts)
    require(m > 0, "it has no response")
    penalty = checked_penalty(*(saved[name] for name in Penalty._fields))
    sums: Any
    solution: Any
    if design.by:
        sums = _decode_groups(saved, design, counts, p)
        shape = empty_values(len(sums.stack), 1 + p + m, m, design.intercept).shape
        values = decode_array(saved["values"], shape)
        if (ridge := penalty.plain_ridge) is None:
            solution = PenalisedStack(
                sums.stack, m, design.intercept, penalty, design.dtypes, values
            )
        else:
            solution = StackedSolution(
                values, m, design.intercept, ridge, design.dtypes, sums.stack
            )
        marks = unidentified_in_groups(sums, solution)
    else:
        sums = _decode_sums(
            saved["sums"], p, m, square=False, may_be_diagonal="rss" in saved["solution"]
        )
        solution = _decode_solution(saved["solution"], sums, design.intercept, p, m)
        marks = unidentified_in_one(design, solution)
    cautions = tuple(map(str, saved["cautions"]))
    record = FitRecord(
        design, sums, solution, covariance_for(penalty), penalty, counts, cautions, marks
    )
    if design.absorbed:
        effects = decode_effects(saved["effects"], design)
        design = design._replace(dictionaries=effects.dictionaries(design))
        record = record._replace(design=design, effects=effects)
    if design.n_endogenous:
        record = record._replace(
            instrumented=_decode_instrumented(kind, saved["instrumented"], record)
        )
    return record._replace(
        covariance=_decode_sandwich(saved["sandwich"], record) or record.covariance
    )


def _encode_instrumented(found: Instrumented) -> Json:
    statistics = {name: encode_array(getattr(found, name)) for name in _OF_SECOND_STAGE}
    stages = [encode(stage)[1] for stage in found.first_stages]
    return {"design": _encode_design(found.design), "first_stages": stages, **statistics}


def _decode_instrumented(kind: str, saved: Json, record: FitRecord) -> Instrumented:
    design, shape = _decode_design(saved["design"]), record.solution.sigma.shape
    stages: Any = tuple(decode(kind, stage) for stage in saved["first_stages"])
    is_valid = len(stages) == design.n_endogenous == record.design.n_endogenous and all(
        stage.design.terms == design.terms[: -len(stages)] for stage in stages
    )
    require(is_valid and design.n_instruments, "its first stages are invalid")
    return Instrumented(design, stages, *(decode_array(saved[n], shape) for n in _OF_SECOND_STAGE))


def _encode_design(design: Design) -> Json:
    def factor(part: Factor) -> Json:
        return part._asdict() | {"dtype": part.dtype.name}

    columns = design.groups.columns if design.groups is not None else []
    return {
        "terms": [list(map(factor, term)) for term in design.terms],
        "responses": list(map(factor, design.responses)),
        "intercept": design.intercept,
        "weights": design.weights,
        "flat": design.flat,
        "unnamed_width": design.unnamed_width,
        "levels": {name: encode_levels(levels) for name, levels in design.levels.items()},
        "orders": {name: encode_levels(levels) for name, levels in design.orders.items()},
        "units": design.units,
        "keys": list(zip(design.by, map(encode_levels, columns), strict=True)),
        **{name: getattr(design, name) for name in _AS_THEY_ARE},
    }


def _decode_design(saved: Json) -> Design:
    keys = {str(name): decode_levels(column) for name, column in saved["keys"]}
    require(len({len(column) for column in keys.values()}) < 2, "its keys are invalid")
    optional = {name: saved[name] for name in ("weights", "decimal", "where")}
    require(all(isinstance(text, str | None) for text in optional.values()), "a name is invalid")
    design = Design(
        terms=tuple(Term(map(_decode_factor, term)) for term in saved["terms"]),
        responses=tuple(map(_decode_factor, saved["responses"])),
        intercept=bool(saved["intercept"]),
        flat=bool(saved["flat"]),
        unnamed_width=saved["unnamed_width"],
        levels={name: tuple(decode_levels(each)) for name, each in saved["levels"].items()},
        orders={name: tuple(decode_levels(each)) for name, each in saved["orders"].items()},
        units={name: str(unit) for name, unit in saved["units"].items()},
        by=tuple(keys),
        groups=KeyIndex(list(keys.values())) if keys else None,
        clusters=tuple(map(str, saved["clusters"])),
        absorbed=tuple(tuple(map(str, factor)) for factor in saved["absorbed"]),
        roundings=saved["roundings"] and tuple(map(float, saved["roundings"])),
        dates=None if saved.get("dates") is None else tuple(map(str, saved["dates"])),
        based=tuple(map(str, saved["based"])),
        n_endogenous=int(saved["n_endogenous"]),
        n_instruments=int(saved["n_instruments"]),
        **optional,
    )
    n_exogenous = len(design.terms) - design.n_endogenous - design.n_instruments
    require(min(n_exogenous, design.n_endogenous, design.n_instruments) >= 0, "a term is invalid")
    require(all(design.terms) and set(design.levels) == set(design.categories), "a term is invalid")
    require(not any(factor.categorical for factor in design.responses), "a response is invalid")
    require(not design.flat or len(design.responses) == 1, "a response is invalid")
    if design.levels:  # nothing else gives more columns than the file lists
        check_size(design.terms, {name: len(levels) for name, levels in design.levels.items()})
    require(
        not design.roundings or len(design.roundings) == len(design.columns), "a term is invalid"
    )
    return design


def _decode_factor(saved: Json) -> Factor:
    require(saved["dtype"] in ("float16", "float32", "float64"), "a factor has an unknown type")
    expression, reference = _decode_expression(saved["expression"], 0), saved["reference"]
    require([*columns_of(expression)] and isinstance(reference, str | None), "a factor is invalid")
    categorical, dtype = bool(saved["categorical"]), np.dtype(saved["dtype"])
    return Factor(str(saved["name"]), expression, categorical, reference, dtype)


def _decode_expression(saved: Any, depth: int) -> Expression:
    if not isinstance(saved, list):
        return saved if isinstance(saved, str) else float(saved)
    function, *arguments = saved
    require(function in CALLABLE, f"{function!r} is not a function that formulas allow")
    require(len(arguments) == CALLABLE[function].nin and depth <= MAX_DEPTH, "a factor is invalid")
    return (function, *(_decode_expression(argument, depth + 1) for argument in arguments))


def _encode_sums(sums: Sums) -> Json:
    if isinstance(sums, ArrowheadSums):
        return {"stored": _encode_sums(sums.stored), "order": encode_array(sums.order)}
    return {
        name: None if (value := getattr(sums, name)) is None else encode_array(value)
        for name in ("table", "exponents", "counts", "log_weights", "factor")
    }


def _decode_sums(saved: Json, p: int, m: int, square: bool, may_be_diagonal: bool = False) -> Sums:
    if "stored" in saved:
        _, height, width = saved["stored"]["table"]["shape"]
        order = decode_array(saved["order"], (p + m,), dtype=np.int64)
        require(0 < height < width and set(order) <= set(range(width - 1)), "a level is invalid")
        return ArrowheadSums(_decode_table(saved["stored"], [height], width, []), order)
    width = 1 + p + m
    heights = [width] if square else [width, p + 2] + [2] * may_be_diagonal
    return _decode_table(saved, heights, width, [(1, rows, p + m) for rows in (p, p + m)])


def _decode_table(saved: Json, heights: list[int], width: int, factors: list[Any]) -> Sums:
    return Sums(
        decode_array(saved["table"], *((2, height, width) for height in heights)),
        decode_array(saved["exponents"], (width,), dtype=np.int64),
        decode_array(saved["counts"], (2 + width,), dtype=np.int64),
        float(decode_array(saved["log_weights"], ())),
        None if saved["factor"] is None else decode_array(saved["factor"], *factors),
    )


def _encode_groups(sums: Any) -> Json:
    unpacked = sorted(sums.stack.unpacked.items())
    return {
        "records": encode_array(sums.stack.records),
        "unpacked": [[at, _encode_sums(part)] for at, part in unpacked],
        "drops": encode_array(sums.drops.counts),
        "dropped_for": sums.drops.names,
    }


def _decode_groups(saved: Json, design: Design, counts: RowCounts, p: int) -> GroupedSums:
    count, m = len(design.groups or ()), len(design.responses)
    is_square = design.keeps_every_cell or bool(design.categories) or 1 + p + m <= MAX_LANE_WIDTH
    unpacked = {int(at): _decode_sums(part, p, m, is_square) for at, part in saved["unpacked"]}
    require(all(0 <= at < count for at in unpacked), "a group is unknown")
    records = decode_array(saved["records"], (count, record_size(1 + p + m)))
    n_used = records[:, N_USED]
    require(((n_used >= 0) & (n_used < 2**53)).all(), "a count of rows is invalid")
    names = tuple(map(str, saved["dropped_for"]))
    drops = decode_array(saved["drops"], (count, 0), (count, 1 + len(names)), dtype=np.int64)
    return GroupedSums(design, SumsStack(1 + p + m, records, unpacked), counts, Drops(drops, names))


def _encode_solution(solution: Solution) -> Json:
    if isinstance(solution, ArrowheadSolution):
        others = np.flatnonzero(~solution.is_eliminated).tolist()
        return {"border": _encode_solution(solution.border), "in_border": others}
    if isinstance(solution, SlopesOnly):
        return {"slopes": encode_array(solution.slopes), "rss": encode_array(solution.scaled_rss)}
    return {name: encode_array(getattr(solution, name)) for name in _SOLUTION}


def _decode_solution(parts: Json, sums: Any, intercept: bool, p: int, m: int) -> Solution:
    require(sums.n > 0, "it has no rows")
    if "border" in parts:
        is_eliminated = np.isin(np.arange(p), parts["in_border"], invert=True)
        require(sums.is_level[:p][is_eliminated].all(), "a level is invalid")
        border = _decode_solution(parts["border"], sums, intercept, p - is_eliminated.sum(), m)
        return ArrowheadSolution(sums, intercept, is_eliminated, border)
    if "rss" in parts:
        slopes, rss = decode_array(parts["slopes"], (2, p, m)), decode_array(parts["rss"], (m,))
        return SlopesOnly(sums, intercept, slopes, rss)
    return Solution(
        sums.n,
        intercept,
        decode_array(parts["exponents"], (1 + p + m,), dtype=np.int64),
        decode_array(parts["coef"], (intercept + p, m)),
        decode_array(parts["slopes"], (2, p, m)),
        decode_array(parts["squares"], (3, m)),
        decode_array(parts["factor"], (1, p, p + m), (2, p, p + m)),
        decode_array(parts["means"], (2, 1 + p + m)),
        float(decode_array(parts["condition"], ())),
    )


def _encode_roots(sandwich: Sandwich) -> Json:
    if not isinstance(sandwich, SparseSandwich):
        return {"roots": encode_array(sandwich.meat_roots)}
    roots = [root.tocoo() for root in sandwich.sparse_roots]
    return {
        "width": roots[0].shape[1],
        "positions": [encode_array(np.array([root.row, root.col], np.int64)) for root in roots],
        "entries": [encode_array(root.data) for root in roots],
    }


def _decode_sparse_root(entries: Json, positions: Json, shape: tuple[int, int]) -> Any:
    from scipy.sparse import csr_array

    count = entries["shape"][0]
    rows, columns = decode_array(positions, (2, count), dtype=np.int64)
    return csr_array((decode_array(entries, (count,)), (rows, columns)), shape)


def _decode_sandwich(saved: Json | None, record: FitRecord) -> Sandwich | None:
    if saved is None:
        return None
    *fits, k, m = record.solution.coef.shape
    counts = [saved[name] for name in ("n_clusters", "lags")]
    counts = [np.array(count, np.int64) if isinstance(count, list) else count for count in counts]
    is_valid = saved["se"] in KINDS and all(
        count is None
        or (np.shape(count) == tuple(fits) and np.all((count >= 0) & (count <= record.n)))
        for count in counts
    )
    require(is_valid, "its standard errors are invalid")
    if "entries" in saved:
        is_valid = isinstance(record.solution, ArrowheadSolution) and len(saved["entries"]) == m
        require(is_valid and 0 < saved["width"] <= 4 * k * k, "its standard errors are invalid")
        pairs = zip(saved["entries"], saved["positions"], strict=True)
        roots = [_decode_sparse_root(*pair, (k, saved["width"])) for pair in pairs]
        return SparseSandwich(saved["se"], roots, counts[0])
    return Sandwich(saved["se"], decode_array(saved["roots"], (*fits, m, k, k)), *counts)
