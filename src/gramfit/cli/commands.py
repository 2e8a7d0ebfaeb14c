"""`gramfit predict`, `corr` and `info`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import gramfit
from gramfit._core import KERNEL, KERNELS
from gramfit.cli.arguments import given
from gramfit.cli.files import as_cell, open_data, output, refuse_overwriting
from gramfit.cli.terminal import Remarks, print_json
from gramfit.design.names import unused_name
from gramfit.errors import GramfitError
from gramfit.many.grouped import GroupPredictor
from gramfit.models.prediction import Predictor
from gramfit.report.summary import correlations
from gramfit.sources.csv.writing import write_with
from gramfit.support.frozen import json_ready
from gramfit.support.parallel import thread_count

if TYPE_CHECKING:
    from argparse import Namespace

    from gramfit.sources.protocol import Source

_MOMENTS = ("names", "n", "n_dropped", "missing", "mean", "std", "cov", "corr", "notes")


def predict(arguments: Namespace, remarks: Remarks) -> None:
    refuse_overwriting([arguments.model, *arguments.files], arguments.output)
    model = gramfit.load(arguments.model)
    if isinstance(model, gramfit.Moments):
        model = model.fit()
    source = open_data(arguments)
    predictor = _predictor(model, source, arguments)
    kinds = ["prediction", "lower", "upper"] if arguments.interval else ["prediction"]
    prefixes = [f"{name}_" for name in model.responses] if len(model.responses) > 1 else [""]
    taken = [field.name for field in source.fields]
    names = [unused_name(as_cell(prefix + kind), taken) for kind in kinds for prefix in prefixes]
    with output(arguments.output) as out:
        write_with(
            source, predictor.request, predictor, names, out, thread_count(arguments.threads)
        )
    remarks.note(source.notes)


def _predictor(model: Any, source: Source, arguments: Namespace) -> Any:
    if isinstance(model, gramfit.Model):
        return Predictor(model, source, arguments.interval, arguments.level, arguments.weights)
    if options := given(arguments, "interval", "weights"):
        raise GramfitError(f"--{next(iter(options))} does not apply to a model fitted with --by")
    return GroupPredictor(model, source)


def corr(arguments: Namespace, remarks: Remarks) -> None:
    refuse_overwriting(arguments.files)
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
    print(f"gramfit {gramfit.__version__}")
    print(f"kernel: {KERNEL} (this machine runs {', '.join(KERNELS)})")
    print(f"threads: {thread_count()}")
