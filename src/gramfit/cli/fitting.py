"""`gramfit fit`: one model, one for each group, or one for each window."""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING, Any, cast

import numpy as np

import gramfit
from gramfit.cli import files
from gramfit.cli.arguments import EXPANDING, given
from gramfit.cli.terminal import Remarks, print_json
from gramfit.errors import GramfitError, GramfitWarning
from gramfit.inference.diagnosis import PER_RESPONSE
from gramfit.sources.spool import rereadable
from gramfit.support.frozen import json_ready

if TYPE_CHECKING:
    from argparse import Namespace

    from gramfit.results.model import Model
    from gramfit.results.moments import Moments
    from gramfit.sources.protocol import Source

_ERRORS = ("se", "cluster", "lags")
_ADDITIONS = ("anova", "test", "compare", "vif", "diagnose", "explain", "descend")
# Flags that would have no effect are refused: beside any of these...
_EXCLUDES = {
    "formula": ("y", "x"),
    "by": ("window", *_ADDITIONS),
    "window": (*_ADDITIONS, "plot", "save"),
    "descend": ("ridge",),
}
# ...or without one of these.
_NEEDS = {
    "kind": ("plot",),
    "response": ("plot",),
    "step": ("descend",),
    "max_steps": ("descend",),
    "min_rows": ("window",),
    "output": ("by", "window", "diagnose"),
}
_PLOTS_WITHOUT_ROWS = ("coefficients", "correlation", "cost")


def fit(arguments: Namespace, remarks: Remarks) -> None:
    _check(arguments)
    arguments.cluster = _one_or_list(arguments.cluster)
    run = _by_window if arguments.window is not None else _by_group if arguments.by else _whole
    with rereadable(files.open_data(arguments), _reads_again(arguments)) as source:
        data = {"data": source, "y": arguments.formula or _one_or_list(arguments.y)}
        data |= given(arguments, "x", "weights", "intercept", "where", "missing", "threads")
        remarks.note(run(arguments, data).notes)


def _whole(arguments: Namespace, data: dict[str, Any]) -> Model:
    model = None
    if given(arguments, *_ERRORS) or not given(arguments, "compare", "descend"):
        model = gramfit.fit(**data, **given(arguments, "ridge", *_ERRORS))
    # The moments give a smaller model exactly the rows of the larger.
    moments = gramfit.moments(**data) if given(arguments, "compare", "descend") else None
    model = model or cast(gramfit.Moments, moments).fit(**given(arguments, "ridge"))
    extras = _extras(arguments, model, moments, data["data"])

    if arguments.plot and arguments.descend and not arguments.kind:
        files.write_image(extras["descent"].plot(), arguments.plot)
    elif arguments.plot:
        _plot(arguments, model, data["data"])
    if arguments.save:
        model.save(arguments.save)
    if arguments.output:
        files.write_table(_row_table(extras["diagnosis"]), arguments.output, arguments.threads)
    if arguments.json:
        _print_json(model, arguments.level, extras)
    elif arguments.output != "-":
        parts = [part for extra in extras.values() for part in _as_list(extra)]
        print(model.summary(arguments.level, notes=False), *parts, sep="\n\n")
    return model


def _extras(
    arguments: Namespace, model: Model, moments: Moments | None, source: Source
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
            smaller = moments.fit(arguments.compare)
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


def _by_group(arguments: Namespace, data: dict[str, Any]) -> Any:
    fits = gramfit.fit_by(**data, by=arguments.by, **given(arguments, "ridge", *_ERRORS))
    if arguments.plot:
        _plot(arguments, fits, data["data"])
    if arguments.save:
        fits.save(arguments.save)
    if arguments.output:
        files.write_table(fits.table(), arguments.output, arguments.threads)
    if arguments.json:
        _print_json(fits, arguments.level, {})
    elif not arguments.output:
        print(fits.summary(max_rows=len(fits)))
    return fits


def _by_window(arguments: Namespace, data: dict[str, Any]) -> Any:
    window = None if arguments.window == EXPANDING else arguments.window
    fits = gramfit.fit_rolling(
        **data, window=window, **given(arguments, "min_rows", "ridge", *_ERRORS)
    )
    if arguments.output or not arguments.json:
        files.write_table(fits.table(), arguments.output, arguments.threads)
    if arguments.json:
        _print_json(fits, arguments.level, {})
    return fits


def _print_json(fitted: Any, level: float, extras: dict[str, Any]) -> None:
    limits = {"conf_int": json_ready(fitted.conf_int(level)), "level": level}
    print_json(fitted.to_dict() | limits | {name: _as_json(each) for name, each in extras.items()})


def _plot(arguments: Namespace, fitted: Any, source: Source) -> None:
    options = given(arguments, "kind", "level", "response", "threads")
    files.write_image(fitted.plot(source, **options), arguments.plot)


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
    if not arguments.y and not arguments.formula:
        raise GramfitError("name the response with -y, or give a formula with -f")
    if arguments.formula and "~" not in arguments.formula:
        raise GramfitError(f'a formula has the form "y ~ x", which {arguments.formula!r} has not')
    for name in given(arguments, *_EXCLUDES):
        for other in given(arguments, *_EXCLUDES[name]):
            raise GramfitError(f"{_flag(other)} cannot be combined with {_flag(name)}")
    for name in given(arguments, *_NEEDS):
        if not given(arguments, *_NEEDS[name]):
            raise GramfitError(f"{_flag(name)} needs {' or '.join(map(_flag, _NEEDS[name]))}")
    if arguments.json and arguments.output == "-":
        raise GramfitError("--json and -o - cannot share standard output")
    files.refuse_overwriting(arguments.files, arguments.save, arguments.plot, arguments.output)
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
