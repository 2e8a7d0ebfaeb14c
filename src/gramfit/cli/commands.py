"""`gramfit predict`, `corr` and `info`."""

from argparse import Namespace
from collections.abc import Sequence

import gramfit
from gramfit._core import KERNEL, KERNELS
from gramfit.cli.arguments import given
from gramfit.cli.files import as_cell, open_data, output, refuse_overwriting
from gramfit.cli.terminal import print_json
from gramfit.errors import GramfitError
from gramfit.inference.prediction import Predict, routed
from gramfit.passes.reader import Reader
from gramfit.passes.run import Settings, reduce_block
from gramfit.report.summary import correlations
from gramfit.sources.csv.writing import write_with
from gramfit.sources.protocol import Block
from gramfit.support.array_types import Floats
from gramfit.support.frozen import json_ready
from gramfit.support.parallel import thread_count
from gramfit.support.spelling import unused_name

_MOMENTS = ("names", "n", "n_dropped", "missing", "mean", "std", "cov", "corr", "notes")


def predict(arguments: Namespace) -> Sequence[str]:
    refuse_overwriting([arguments.model, *arguments.files], arguments.output)
    model = gramfit.load(arguments.model)
    if isinstance(model, gramfit.Moments | gramfit.GroupedMoments):
        model = model.fit()
    if model.record.design.by and (options := given(arguments, "interval", "weights")):
        raise GramfitError(f"--{next(iter(options))} does not apply to a model fitted with --by")
    source = open_data(arguments)
    record = routed(model.record, source, None)
    each_row = Predict(record, source, arguments.interval, arguments.level, arguments.weights)
    reader, undetermined = Reader(each_row.record.design, source, each_row.needs), set()

    def work(block: Block) -> Floats:
        predicted, _ = reduce_block(reader, each_row, Settings(), block)
        undetermined.add(predicted.n_undetermined > 0)
        return predicted.values

    taken = [field.name for field in source.fields]
    names = [unused_name(as_cell(name), taken) for name in each_row.names]
    with output(arguments.output) as out:
        threads = thread_count(arguments.threads)
        write_with(source, reader.request, work, names, out, threads, decimal=record.design.decimal)
    each_row.warn_of(None if any(undetermined) else 0)
    return source.notes


def corr(arguments: Namespace) -> Sequence[str]:
    refuse_overwriting(arguments.files)
    options = given(arguments, "x", "weights", "where", "missing", "threads")
    moments = gramfit.moments(open_data(arguments), **options)
    if not moments.n:
        raise GramfitError("; ".join(["no usable rows", *moments.notes]))
    if arguments.json:
        print_json({name: json_ready(getattr(moments, name)) for name in _MOMENTS})
    else:
        print(correlations(moments.names, moments.record))
    return moments.notes


def info(arguments: Namespace) -> Sequence[str]:
    print(f"gramfit {gramfit.__version__}")
    print(f"kernel: {KERNEL} (this machine runs {', '.join(KERNELS)})")
    print(f"threads: {thread_count()}")
    return []
