"""`gramfit fit`: one model, one for each group, or one for each window; and `gramfit path`."""

import warnings
from argparse import Namespace
from contextlib import closing, nullcontext
from typing import Any

import numpy as np

import gramfit
from gramfit import pipeline
from gramfit.cli import files
from gramfit.cli.arguments import EXPANDING, given
from gramfit.cli.terminal import print_json
from gramfit.errors import GramfitError, GramfitWarning
from gramfit.inference.diagnosis import PER_RESPONSE
from gramfit.sources.protocol import Source
from gramfit.sources.spool import Spool
from gramfit.support.frozen import json_ready

_ERRORS = ("se", "cluster", "lags")
_PENALTIES = ("ridge", "lasso", "positive", "standardize")
_ADDITIONS = ("anova", "test", "compare", "vif", "diagnose", "explain", "descend")
# Flags that would have no effect are refused: beside any of these...
_EXCLUDES = {
    "by": ("window", *_ADDITIONS),
    "window": (*_ADDITIONS, "plot", "save"),
    "descend": _PENALTIES,
    "absorb": ("compare", "descend"),
}
# ...or without one of these.
_NEEDS = {
    "standardize": ("ridge", "lasso"),
    "kind": ("plot",),
    "response": ("plot",),
    "terms": ("kind",),
    "step": ("descend",),
    "max_steps": ("descend",),
    "min_rows": ("window",),
    "output": ("by", "window", "diagnose"),
}
_PLOTS_WITHOUT_ROWS = ("coefficients", "correlation", "cost")


def fit(arguments: Namespace) -> list[str]:
    _check(arguments)
    arguments.cluster = _one_or_list(arguments.cluster)
    opened = files.open_data(arguments)
    is_spooled = _reads_again(arguments) and not opened.rereadable
    with closing(Spool(opened)) if is_spooled else nullcontext(opened) as source:
        fitted, moments = _fitted(arguments, source)
        extras = _extras(arguments, fitted, moments, source)
        if arguments.plot and arguments.descend and not arguments.kind:
            files.write_image(extras["descent"].plot(), arguments.plot)
        elif arguments.plot:
            options = given(arguments, "kind", "level", "response", "terms", "threads")
            files.write_image(fitted.plot(source, **options), arguments.plot)
    if arguments.save:
        fitted.save(arguments.save)
    _write_results(arguments, fitted, extras)
    return fitted.notes


def path(arguments: Namespace) -> list[str]:
    _check_model(arguments, arguments.save_1se)
    options = given(arguments, "l1_ratio", "alphas", "folds", "positive", "standardize")
    fitted = gramfit.fit_path(**_data(arguments, files.open_data(arguments)), **options)
    if arguments.plot:
        files.write_image(fitted.plot(), arguments.plot)
    for model, name in [(fitted.best, arguments.save), (fitted.best_1se, arguments.save_1se)]:
        if name:
            model.save(name)
    if arguments.output:
        files.write_table(fitted.table(), arguments.output, arguments.threads)
    if arguments.json:
        print_json(fitted.to_dict())
    elif arguments.output != "-":
        print(fitted.summary(notes=False))
    return fitted.notes


def _data(arguments: Namespace, source: Source) -> dict[str, Any]:
    data = {"data": source, "y": arguments.formula or _one_or_list(arguments.y)}
    return data | given(arguments, "x", "weights", "intercept", "where", "missing", "threads")


def _fitted(arguments: Namespace, source: Source) -> tuple[Any, Any]:
    """The model or the many fits, and the moments if --compare or --descend needs them."""
    data = _data(arguments, source)
    options = given(arguments, "absorb", "by", "min_rows", *_PENALTIES, *_ERRORS)
    if arguments.window is not None:
        window = None if arguments.window == EXPANDING else arguments.window
        return gramfit.fit_rolling(**data, window=window, **options), None
    if arguments.by:
        return gramfit.fit_by(**data, **options), None
    if not given(arguments, "compare", "descend"):
        return gramfit.fit(**data, **options), None
    if not given(arguments, *_ERRORS):  # one pass serves both
        moments = gramfit.moments(**data)
        return moments.fit(**options), moments
    model = gramfit.fit(**data, **options)
    # `gramfit.moments` takes no clusters, yet they bear on which rows and columns are used.
    same = {name: getattr(arguments, name) for name in ("weights", "intercept", "where", "threads")}
    same_rows = pipeline.Options(**same, missing="drop", cluster=arguments.cluster)
    return model, pipeline.moments(source, data["y"], arguments.x, same_rows, by=None)


def _extras(
    arguments: Namespace, model: gramfit.Model, moments: gramfit.Moments | None, source: Source
) -> dict[str, Any]:
    """The results that flags add to the summary, by their keys in JSON."""
    extras: dict[str, Any] = {}
    if arguments.anova:
        extras["anova"] = model.anova()
    if arguments.test:
        extras["tests"] = [model.test(hypothesis) for hypothesis in arguments.test]
    if moments and arguments.compare is not None:
        with warnings.catch_warnings():  # that it could have used more rows is beside the point
            warnings.simplefilter("ignore", GramfitWarning)
            smaller = moments.fit(arguments.compare)  # of exactly the larger model's rows
        extras["comparison"] = model.compare(smaller)
    if arguments.vif:
        extras["vif"] = model.vif()
    if arguments.diagnose:
        extras["diagnosis"] = model.diagnose(source)
    if arguments.explain:
        extras["explanation"] = model.explain()
    if moments and arguments.descend:
        extras["descent"] = moments.descend(**given(arguments, "step", "max_steps"))
    return extras


def _write_results(arguments: Namespace, fitted: Any, extras: dict[str, Any]) -> None:
    if arguments.output or (arguments.window is not None and not arguments.json):
        table = _row_table(extras["diagnosis"]) if arguments.diagnose else fitted.table()
        files.write_table(table, arguments.output, arguments.threads)
    if arguments.json:
        level = arguments.level
        limits = {"conf_int": json_ready(fitted.conf_int(level)), "level": level}
        print_json(fitted.to_dict() | limits | {name: _as_json(extras[name]) for name in extras})
    elif arguments.by and not arguments.output:
        print(fitted.summary(max_rows=len(fitted)))
    elif isinstance(fitted, gramfit.Model) and arguments.output != "-":
        parts = [part for extra in extras.values() for part in _as_list(extra)]
        print(fitted.summary(arguments.level, notes=False), *parts, sep="\n\n")


def _row_table(diagnosis: Any) -> dict[str, Any]:
    columns = {"row": np.arange(len(diagnosis.used)), "leverage": diagnosis.leverage}
    for name in PER_RESPONSE:
        values = getattr(diagnosis, name).reshape(len(diagnosis.used), -1)
        for response, column in zip(diagnosis.responses, values.T, strict=True):
            columns[name if values.shape[1] == 1 else f"{response}: {name}"] = column
    return columns


def _one_or_list(names: list[str] | None) -> Any:
    return names[0] if names and len(names) == 1 else names


def _as_list(extra: Any) -> list[Any]:
    return extra if isinstance(extra, list) else [extra]


def _as_json(extra: Any) -> Any:
    if isinstance(extra, list):
        return [_as_json(part) for part in extra]
    return extra.to_dict() if hasattr(extra, "to_dict") else str(extra)


def _check(arguments: Namespace) -> None:
    """Refuse what cannot work before any of a large file is read."""
    for name in given(arguments, *_EXCLUDES):
        for other in given(arguments, *_EXCLUDES[name]):
            raise GramfitError(f"{_flag(other)} cannot be combined with {_flag(name)}")
    for name in given(arguments, *_NEEDS):
        if not given(arguments, *_NEEDS[name]):
            raise GramfitError(f"{_flag(name)} needs {' or '.join(map(_flag, _NEEDS[name]))}")
    _check_model(arguments)


def _check_model(arguments: Namespace, *more_outputs: str | None) -> None:
    if not arguments.y and not arguments.formula:
        raise GramfitError("name the response with -y, or give a formula with -f")
    if arguments.formula and "~" not in arguments.formula:
        raise GramfitError(f'a formula has the form "y ~ x", which {arguments.formula!r} has not')
    if arguments.formula and (others := given(arguments, "y", "x")):
        raise GramfitError(f"-{next(iter(others))} cannot be combined with --formula")
    if arguments.json and arguments.output == "-":
        raise GramfitError("--json and -o - cannot share standard output")
    outputs = arguments.save, arguments.plot, arguments.output, *more_outputs
    files.refuse_overwriting(arguments.files, *outputs)
    if arguments.plot:
        files.prepare_image(arguments.plot)


def _reads_again(arguments: Namespace) -> bool:
    """Whether the command needs the rows after its first fit."""
    kind = arguments.kind or ("cost" if arguments.descend else "fit")
    sums_too = given(arguments, *_ERRORS) and given(arguments, "compare", "descend")
    return bool(
        arguments.diagnose or sums_too or (arguments.plot and kind not in _PLOTS_WITHOUT_ROWS)
    )


def _flag(name: str) -> str:
    return f"-{name}" if len(name) == 1 else f"--{name.replace('_', '-')}"
