"""The commands and their flags. A flag has the name of the keyword that it stands for."""

import argparse
import re
from contextlib import suppress
from typing import Any, NoReturn

from gramfit import __version__
from gramfit.errors import GramfitError

READING_OPTIONS = (
    *("sep", "quote", "decimal", "header", "skip", "footer", "rows", "comment"),
    *("encoding", "na", "not_na", "text", "numeric", "date_format", "totals"),
)
PLOT_KINDS = (
    *("fit", "means", "diagnostics", "residuals", "qq", "scale", "leverage"),
    *("coefficients", "correlation", "cost"),
)
EXPANDING = "expanding"

# Like every other flag, a switch that is not given is None.
_SWITCH: dict[str, Any] = {"action": "store_true", "default": None}
_COLUMNS: dict[str, Any] = {"action": "extend", "nargs": "+", "metavar": "COL"}


class _Once(argparse.Action):
    """A flag that takes one value. Left to argparse, a second would silently replace the first."""

    is_used = False

    def __call__(self, _: Any, namespace: Any, value: Any, __: Any = None) -> None:
        if self.is_used:
            raise argparse.ArgumentError(self, "give it only once")
        self.is_used = True
        setattr(namespace, self.dest, value)


class _Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        super().__init__(allow_abbrev=False, **settings)
        self.register("action", None, _Once)
        # argparse takes -999 for a value, but -1e30 and -9,99 for flags.
        self._negative_number_matcher = re.compile(r"-\.?\d")

    def error(self, message: str) -> NoReturn:
        if message.endswith("required: FILE"):
            message += " (put files first, because -y and -x take every word up to the next flag)"
        raise GramfitError(f"{message}; see {self.prog} --help")


class _AddMarkers(argparse.Action):
    def __call__(self, _: Any, namespace: Any, markers: Any, __: Any = None) -> None:
        # argparse takes the value out of --na=--, though two dashes are a common marker.
        namespace.na = [*(namespace.na or ()), *(markers or ["--"])]


def given(arguments: argparse.Namespace, *names: str) -> dict[str, Any]:
    """Those of these flags that were used, as keywords. The rest keep the library's defaults."""
    return {name: value for name in names if (value := getattr(arguments, name)) is not None}


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="gramfit", description="Fast, accurate linear regression on files.")
    parser.add_argument("--version", action="version", version=f"gramfit {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, usage, purpose, add_flags in [
        ("fit", "FILE... (-y COL [-x COL ...] | -f FORMULA)", "fit a linear model", _add_fit),
        ("path", "FILE... (-y COL [-x COL ...] | -f FORMULA)", "choose a penalty", _add_path),
        ("predict", "MODEL FILE...", "add a saved model's predictions to each row", _add_predict),
        ("corr", "FILE... [-x COL ...]", "show means, deviations and correlations", _add_corr),
    ]:
        command = commands.add_parser(
            name, help=purpose, description=purpose, usage=f"%(prog)s {usage} [options]"
        )
        add_flags(command)
        _add_reading(command)
    commands.add_parser("info", help="show the version, the kernel in use and the threads")
    return parser


def _add_model(parser: argparse.ArgumentParser) -> Any:
    add = parser.add_argument_group("the model").add_argument
    add("-y", **_COLUMNS, help="the response, or several")
    add("-x", **_COLUMNS, help="the regressors (default: every other numeric column)")
    add("-f", "--formula", help='in place of -y and -x, such as "rent ~ size * district"')
    add("--no-intercept", dest="intercept", action="store_false", help="fit no constant term")
    _add_rows(add)
    return add


def _add_fit(parser: argparse.ArgumentParser) -> None:
    add = _add_model(parser)
    add("--absorb", **_COLUMNS, help="fit the effects of these factors; a^b joins two")

    add = parser.add_argument_group("penalties").add_argument
    add(
        "--ridge", type=_strengths, metavar="ALPHA", help="on squared slopes; a,b for two responses"
    )
    add("--lasso", type=float, metavar="ALPHA", help="on absolute slopes")
    add("--positive", **_SWITCH, help="keep every slope at zero or above")
    add("--standardize", **_SWITCH, help="penalise the slopes of standardised columns")

    add = parser.add_argument_group("standard errors and tests").add_argument
    add("--se", metavar="KIND", help="classic (the default), HC0 to HC3, or HAC")
    add("--cluster", **_COLUMNS, help="cluster the errors by these columns")
    add("--lags", type=int, metavar="N", help="the lags of HAC (Newey-West) errors")
    _add_level(add)
    add("--anova", **_SWITCH, help="add the sequential analysis of variance")
    add("--test", action="append", metavar="HYPOTHESIS", help='add an F test, such as "a = 2*b"')
    add("--compare", nargs="*", metavar="TERM", help="test against the model of only these terms")
    add("--vif", **_SWITCH, help="add the variance inflation factors")
    add("--diagnose", **_SWITCH, help="add tests of the residuals, and the influential rows")

    add = parser.add_argument_group("many fits").add_argument
    add("--by", **_COLUMNS, help="fit each group of rows that share these keys")
    add("--window", type=_window, metavar="N", help="fit each run of N rows; or: expanding")
    add("--min-rows", type=int, metavar="N", help="the fewest usable rows for a window's fit")

    add = parser.add_argument_group("showing the fit").add_argument
    add("--plot", metavar="IMAGE", help="draw to a .png, .svg or .pdf file")
    add("--kind", choices=PLOT_KINDS, metavar="KIND", help=f"what to draw: {', '.join(PLOT_KINDS)}")
    add("--response", metavar="COL", help="which to draw, if there are several")
    add("--terms", nargs="+", action="extend", metavar="TERM", help="the coefficients to draw")
    add("--explain", **_SWITCH, help="add the derivation, in these data's numbers")
    add("--descend", **_SWITCH, help="add a gradient descent, which --plot then draws")
    add("--step", type=float, metavar="SIZE", help="the descent's step (default: a safe one)")
    add("--max-steps", type=int, metavar="N", help="where the descent gives up")

    add = parser.add_argument_group("results").add_argument
    add("--json", **_SWITCH, help="print every statistic as JSON")
    add("--save", metavar="MODEL", help="write the model, for gramfit predict")
    add("-o", "--output", metavar="OUT", help="write the table of --by, --window or --diagnose")


def _add_path(parser: argparse.ArgumentParser) -> None:
    _add_model(parser)
    add = parser.add_argument_group("the path").add_argument
    add("--l1-ratio", type=float, metavar="SHARE", help="1 is the lasso (the default), 0 ridge")
    add("--alphas", type=_alphas, metavar="N", help="how many (default: 100); or a list: 1,0.1")
    add("--folds", type=_folds, metavar="N", help="how many (default: 5); or their column")
    add("--positive", **_SWITCH, help="keep every slope at zero or above")
    help_ = "penalise the slopes in the data's own units"
    add("--no-standardize", dest="standardize", action="store_false", help=help_)

    add = parser.add_argument_group("results").add_argument
    add("--json", **_SWITCH, help="print the path and the chosen models as JSON")
    add("--plot", metavar="IMAGE", help="draw the slopes and the errors")
    add("--save", metavar="MODEL", help="write the best model, for gramfit predict")
    add("--save-1se", metavar="MODEL", help="write the one-standard-error model")
    add("-o", "--output", metavar="OUT", help="write each alpha's errors and coefficients as CSV")


def _alphas(text: str) -> int | list[float]:
    return int(text) if text.isdecimal() else _numbers(text)


def _folds(text: str) -> int | str:
    return int(text) if text.isdecimal() else text


def _strengths(text: str) -> float | list[float]:
    return _numbers(text) if "," in text else _numbers(text)[0]


def _numbers(text: str) -> list[float]:
    try:
        return list(map(float, text.split(",")))
    except ValueError:
        raise argparse.ArgumentTypeError(f"give numbers, not {text!r}") from None


def _window(text: str) -> int | str:
    if text != EXPANDING and not text.isdecimal():
        raise argparse.ArgumentTypeError(f"give a number of rows or {EXPANDING}, not {text!r}")
    return text if text == EXPANDING else int(text)


def _add_predict(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="a file written by gramfit fit --save")
    add("-o", "--output", metavar="OUT", help="write here, and not to standard output")
    add(
        "--interval",
        choices=["confidence", "prediction"],
        help="add limits for the mean response, or for a new observation",
    )
    _add_level(add)
    add("--weights", metavar="COL", help="each row's precision, for a prediction interval")


def _add_corr(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-x", **_COLUMNS, help="the columns (default: every numeric column)")
    _add_rows(add)
    add("--json", **_SWITCH, help="print every statistic as JSON")


def _add_rows(add: Any) -> None:
    add("--weights", metavar="COL", help="each row's precision; zero leaves the row out")
    add("--where", metavar="CONDITION", help='use only these rows, such as "year >= 2015"')
    add("--missing", choices=["drop", "raise"], help="drop (the default) or refuse rows with gaps")


def _add_level(add: Any) -> None:
    add("--level", type=_level, default=0.95, help="the coverage of intervals (default: 0.95)")


def _level(text: str) -> float:
    with suppress(ValueError):
        if 0 < float(text) < 1:
            return float(text)
    raise argparse.ArgumentTypeError(f"give a number between 0 and 1, such as 0.95, not {text!r}")


def _add_reading(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files", nargs="+", metavar="FILE", help="CSV or Parquet; - is standard input"
    )
    reading = parser.add_argument_group("reading (by default, worked out from the file)")
    add = reading.add_argument
    add("--sep", help="the separator: a character, tab or space")
    add("--quote", help="the quote character; empty if there is none")
    add("--decimal", metavar="MARK", help="the decimal mark: . or ,")
    either = reading.add_mutually_exclusive_group().add_argument
    either("--header", **_SWITCH, help="the first line holds the columns' names")
    either("--no-header", dest="header", action="store_false", default=None, help="it holds data")
    add("--skip", type=int, metavar="N", help="the number of lines above the table")
    add("--footer", type=int, metavar="N", help="the number of lines below the table")
    add("--rows", type=int, metavar="N", help="the number of rows in the table, if more follows it")
    add("--comment", metavar="MARK", help="skip the lines that start with this, such as #")
    add("--encoding", help="the file's encoding, such as cp949 (default: utf-8)")
    add("--na", action=_AddMarkers, nargs="+", metavar="TEXT", help="more missing-value markers")
    add("--not-na", action="extend", nargs="+", metavar="TEXT", help="markers that are real values")
    add("--text", **_COLUMNS, help="columns to read as categories")
    add("--numeric", **_COLUMNS, help="columns to read as numbers")
    add("--date-format", metavar="PATTERN", help="how dates are written, such as %%d/%%m/%%Y")
    add("--totals", choices=["drop", "keep"], help="what to do with a row of totals")
    add("--threads", type=int, metavar="N", help="how many threads to use (default: every CPU)")
