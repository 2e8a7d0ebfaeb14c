"""`gramfit predict`, `corr` and `info`, and what they share with `fit`."""

from __future__ import annotations

import os
import sys
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any, BinaryIO

import gramfit
from gramfit.cli.arguments import READING_OPTIONS
from gramfit.cli.terminal import Remarks, print_json
from gramfit.design.names import unused_name
from gramfit.errors import GramfitError
from gramfit.files import replacing
from gramfit.frozen import json_ready
from gramfit.parallel import thread_count
from gramfit.prediction import Predictor
from gramfit.sources import open_source

if TYPE_CHECKING:
    from argparse import Namespace

    from gramfit.sources.protocol import Source

_MOMENTS = ("names", "n", "n_dropped", "missing", "mean", "std", "cov", "corr", "notes")


def predict(arguments: Namespace, remarks: Remarks) -> None:
    from gramfit.sources.csv.writing import write_with

    refuse_overwriting([arguments.model], arguments.output)
    model = gramfit.load(arguments.model)
    if isinstance(model, gramfit.Moments):
        model = model.fit()
    source = open_data(arguments)
    predictor = Predictor(model, source, arguments.interval, arguments.level, arguments.weights)
    kinds = ["prediction", "lower", "upper"] if arguments.interval else ["prediction"]
    prefixes = [f"{name}_" for name in model.responses] if len(model.responses) > 1 else [""]
    taken = [field.name for field in source.fields]
    names = [unused_name(prefix + kind, taken) for kind in kinds for prefix in prefixes]
    with output(arguments.output) as out:
        write_with(
            source, predictor.request, predictor, names, out, thread_count(arguments.threads)
        )
    remarks.note(source.notes)


def corr(arguments: Namespace, remarks: Remarks) -> None:
    from gramfit.report.summary import correlations

    options = given(arguments, "x", "weights", "missing", "threads")
    moments = gramfit.moments(open_data(arguments), **options)
    if not moments.n:
        raise GramfitError("; ".join(["no usable rows", *moments.notes]))
    if arguments.json:
        print_json({name: json_ready(getattr(moments, name)) for name in _MOMENTS})
    else:
        print(correlations(moments))
    remarks.note(moments.notes)


def info(arguments: Namespace, remarks: Remarks) -> None:
    from gramfit._core import KERNEL, KERNELS

    print(f"gramfit {gramfit.__version__}")
    print(f"kernel: {KERNEL} (this machine runs {', '.join(KERNELS)})")
    print(f"threads: {thread_count()}")


def open_data(arguments: Namespace) -> Source:
    options = given(arguments, *READING_OPTIONS)
    if options:
        return gramfit.csv(arguments.files, **options)
    return open_source(arguments.files)


def given(arguments: Namespace, *names: str) -> dict[str, Any]:
    """Those of these flags that were used, as keywords. The rest keep the library's defaults."""
    return {name: value for name in names if (value := getattr(arguments, name)) is not None}


def output(path: str | None) -> AbstractContextManager[BinaryIO]:
    return nullcontext(sys.stdout.buffer) if path in (None, "-") else replacing(path)


def refuse_overwriting(inputs: list[str], *outputs: str | None) -> None:
    """A slip of the hand must not replace the data with a model, or one result with another."""
    taken = {os.path.realpath(path) for path in inputs}
    for path in filter(None, outputs):
        if os.path.realpath(path) in taken and path != "-":
            raise GramfitError(f"this command already uses {path}; write to another file")
        taken.add(os.path.realpath(path))
