"""Models and moments as JSON files, in the format that docs/saved-files.md describes.

A file is only data. Reading checks its checksum, and then every shape and name that compiled code
or a formula will rely on.
"""

from __future__ import annotations

import base64
import hashlib
import json
import math
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from gramfit.design import Design, Factor, Term
from gramfit.design.expressions import CALLABLE, MAX_DEPTH, Expression, columns_of
from gramfit.design.terms import check_size
from gramfit.errors import GramfitError
from gramfit.estimators.solution import Solution
from gramfit.models.model import Model
from gramfit.models.moments import Moments
from gramfit.models.sandwich import KINDS, Sandwich
from gramfit.sums.dense import Sums
from gramfit.support.files import replacing
from gramfit.support.frozen import json_ready

if TYPE_CHECKING:
    from numpy.typing import NDArray

VERSION = 1

Json = dict[str, Any]


def save(saved: Model | Moments, path: str | os.PathLike[str]) -> None:
    if isinstance(saved, Model):
        write(path, "model", _encode_model(saved))
    else:
        write(path, "moments", _encode_shared(saved))


def load(path: str | os.PathLike[str]) -> Any:
    """Restore what a `save` method wrote. Loading runs no code from the file."""
    name = os.fspath(path)
    try:
        with open(path, "rb") as file:
            # A large data file, given by mistake, is refused without being read.
            head = file.read(4096)
            if not head.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{"):
                raise GramfitError(f"{name} is not a file that gramfit saved")
            document = json.loads(head + file.read())
        if document.get("format") != "gramfit":
            raise GramfitError(f"{name} is not a file that gramfit saved")
        if document["version"] > VERSION:
            raise GramfitError(
                f"{name} has format version {document['version']}, but this gramfit reads only up "
                f"to {VERSION}; upgrade it with: pip install --upgrade gramfit"
            )
        content = document["content"]
        require(document["sha256"] == _checksum(content), "its checksum does not match")
        return _DECODERS[document["kind"]](content)
    except GramfitError:
        raise
    except OSError as error:
        raise GramfitError(f"cannot read {name}: {error.strerror or error}") from None
    except (
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        RecursionError,
        OverflowError,
    ) as error:
        cause = f"{error} is missing or unknown" if isinstance(error, KeyError) else error
        raise GramfitError(f"{name} is damaged ({cause}); save it again") from None


def write(path: str | os.PathLike[str], kind: str, content: Json) -> None:
    document = {"format": "gramfit", "version": VERSION, "kind": kind}
    document |= {"sha256": _checksum(content), "content": content}
    with replacing(path) as file:
        file.write(json.dumps(document, indent=1, allow_nan=False).encode() + b"\n")


def require(condition: object, fault: str) -> None:
    if not condition:
        raise ValueError(fault)


def _checksum(content: Json) -> str:
    text = json.dumps(content, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()


def encode_array(array: Any) -> Json:
    array = np.asarray(array)
    data = array.astype(array.dtype.newbyteorder("<")).tobytes()
    return {"shape": array.shape, "type": array.dtype.name, "data": base64.b64encode(data).decode()}


def decode_array(saved: Json, *shapes: tuple[int, ...], dtype: type = np.float64) -> NDArray[Any]:
    """The array, provided that it has this type and one of these shapes."""
    shape = tuple(saved["shape"])
    stored: np.dtype[Any] = np.dtype(dtype).newbyteorder("<")
    require(shape in shapes and saved["type"] == stored.name, "an array does not fit the terms")
    data = base64.b64decode(saved["data"], validate=True)
    return np.frombuffer(data, stored).reshape(shape).astype(dtype)


def encode_design(design: Design) -> Json:
    def factor(part: Factor) -> Json:
        return part._asdict() | {"dtype": part.dtype.name}

    return {
        "terms": [list(map(factor, term)) for term in design.terms],
        "responses": list(map(factor, design.responses)),
        "intercept": design.intercept,
        "weights": design.weights,
        "flat": design.flat,
        "unnamed_width": design.unnamed_width,
        "levels": {
            name: [str(level) if level in (math.inf, -math.inf) else level for level in levels]
            for name, levels in design.levels.items()
        },
    }


def decode_design(saved: Json) -> Design:
    design = Design(
        tuple(Term(map(_decode_factor, term)) for term in saved["terms"]),
        tuple(map(_decode_factor, saved["responses"])),
        bool(saved["intercept"]),
        None if saved["weights"] is None else str(saved["weights"]),
        bool(saved["flat"]),
        saved["unnamed_width"],
        {name: tuple(levels) for name, levels in saved["levels"].items()},
    )
    require(all(design.terms) and set(design.levels) == set(design.categories), "a term is invalid")
    require(not any(factor.categorical for factor in design.responses), "a response is invalid")
    require(not design.flat or len(design.responses) == 1, "a response is invalid")
    check_size(design.terms, {name: len(levels) for name, levels in design.levels.items()})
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


def encode_sums(sums: Sums) -> Json:
    return {
        name: None if (value := getattr(sums, name)) is None else encode_array(value)
        for name in ("table", "exponents", "counts", "log_weights", "factor")
    }


def decode_sums(saved: Json, p: int, m: int, square: bool) -> Sums:
    width = 1 + p + m
    heights = [width] if square else [width, p + 2]
    factors = [(1, rows, p + m) for rows in (p, p + m)]
    return Sums(
        decode_array(saved["table"], *((2, height, width) for height in heights)),
        decode_array(saved["exponents"], (width,), dtype=np.int64),
        decode_array(saved["counts"], (2 + width,), dtype=np.int64),
        float(decode_array(saved["log_weights"], ())),
        None if saved["factor"] is None else decode_array(saved["factor"], *factors),
    )


def _encode_shared(saved: Model | Moments) -> Json:
    return {
        "notes": saved._notes,
        "missing": list(saved.missing.items()),
        "design": encode_design(saved._design),
        "sums": encode_sums(saved._sums),
    }


def decode_remarks(saved: Json) -> tuple[dict[str, int], tuple[str, ...]]:
    missing = {str(name): int(count) for name, count in saved["missing"]}
    return missing, tuple(map(str, saved["notes"]))


def _decode_moments(saved: Json) -> Moments:
    design = decode_design(saved["design"])
    sums = decode_sums(saved["sums"], len(design.all_columns), len(design.responses), square=True)
    return Moments(design, sums, *decode_remarks(saved))


def _encode_model(model: Model) -> Json:
    arrays = ("exponents", "coef", "slopes", "squares", "factor", "means", "condition")
    sandwich = model._sandwich
    return {
        # These two are for people and other programs; `load` does not use them.
        "terms": model.terms,
        "coef": json_ready(model.coef),
        "ridge": model.ridge,
        **_encode_shared(model),
        "solution": {name: encode_array(getattr(model._solution, name)) for name in arrays},
        "sandwich": sandwich and sandwich._asdict() | {"roots": encode_array(sandwich.roots)},
    }


def _decode_model(saved: Json) -> Model:
    design, parts = decode_design(saved["design"]), saved["solution"]
    p, m = len(design.columns), len(design.responses)
    sums = decode_sums(saved["sums"], p, m, square=False)
    require(m > 0 and sums.n > 0, "it has no rows or no response")
    solution = Solution(
        sums.n,
        design.intercept,
        decode_array(parts["exponents"], (1 + p + m,), dtype=np.int64),
        decode_array(parts["coef"], (design.intercept + p, m)),
        decode_array(parts["slopes"], (2, p, m)),
        decode_array(parts["squares"], (3, m)),
        decode_array(parts["factor"], (1, p, p + m), (2, p, p + m)),
        decode_array(parts["means"], (2, 1 + p + m)),
        float(decode_array(parts["condition"], ())),
    )
    sandwich = _decode_sandwich(saved.get("sandwich"), design.intercept + p, m, sums.n)
    return Model(design, sums, solution, float(saved["ridge"]), *decode_remarks(saved), sandwich)


def _decode_sandwich(saved: Json | None, width: int, m: int, n: int) -> Sandwich | None:
    if saved is None:
        return None
    sandwich = Sandwich(**saved)._replace(roots=decode_array(saved["roots"], (m, width, width)))
    counts = (sandwich.n_clusters, sandwich.lags)
    is_valid = sandwich.se in KINDS and all(c is None or 0 <= c <= n for c in counts)
    require(is_valid, "its standard errors are invalid")
    return sandwich


def _decode_groups(saved: Json) -> Any:
    from gramfit.many.saving import decode

    return decode(saved)


_DECODERS: dict[str, Callable[[Json], Any]] = {
    "model": _decode_model,
    "moments": _decode_moments,
    "groups": _decode_groups,
}
