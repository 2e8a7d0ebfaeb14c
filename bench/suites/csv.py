"""Fitting and predicting CSV files in the page cache, beside reading them whole and then fitting.

A file is a sample of random rows repeated, which is quick to write and has that sample's fit.
"""

import io
import json
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from bench.contenders import solve_columns
from bench.harness import Call, Case, Command, Faster, Memory, Table, Within
from bench.harness.runner import CHECKOUT
from bench.problems import Problem, coefficients, regression
from bench.suites.avx2 import where_avx2_runs

VALUES_PER_SAMPLE = 1_100_000
GIGABYTES = 0.4
MEGABYTES_OF_MEMORY = 150
GRAMFIT = [sys.executable, "-m", "gramfit"]


@dataclass(frozen=True)
class Form:
    """One way to write a problem's columns."""

    key: str
    spell: Callable[[float], str] = "{:.4f}".format
    n_regressors: int = 10
    sep: str = ","
    messy: bool = False

    def cells(self, problem: Problem) -> dict[str, list[str]]:
        columns = {n: list(map(self.spell, v.tolist())) for n, v in problem.columns().items()}
        if not self.messy:
            return columns
        random, n_rows = np.random.default_rng(0), len(problem.y)
        texts = ['"Seoul"', '"Portland, Oregon"', '"the ""old"" mill"', '"São Paulo"', '"n° 12"']
        others = {f"text{i}": random.choice(texts, n_rows) for i in range(8)}
        others |= {f"other{i}": random.normal(50, 20, n_rows).round(2) for i in range(17)}
        columns |= {name: list(map(str, values.tolist())) for name, values in others.items()}
        for cells in columns.values():
            for row in np.flatnonzero(random.random(n_rows) < 0.01):
                cells[row] = ""
        return {name: columns[name] for name in random.permutation(list(columns)).tolist()}


@dataclass(frozen=True)
class File:
    path: Path
    form: Form
    problem: Problem  # the complete rows of one sample, as they are written

    @property
    def used(self) -> list[str]:
        return [*self.problem.names, "y"]


def file_of(form: Form, gigabytes: float = GIGABYTES):
    def load(store) -> File:
        width = 30 if form.messy else form.n_regressors + 1
        problem = regression(VALUES_PER_SAMPLE // width, form.n_regressors)(store)
        newline = "\r\n" if form.messy else "\n"

        def write_sample(path: Path) -> None:
            cells = form.cells(problem)
            lines = map(form.sep.join, [cells, *zip(*cells.values(), strict=True)])
            path.write_bytes((newline.join(lines) + newline).encode())

        sample = store.file(f"csv-{form.key}.csv", write_sample)

        def write(path: Path) -> None:
            header, _, rows = sample.read_bytes().partition(b"\n")
            with path.open("wb") as out:
                out.write(header + b"\n")
                for _ in range(2 if store.quick else -(-int(gigabytes * 1e9) // len(rows))):
                    out.write(rows)

        def values() -> np.ndarray:
            cells = form.cells(problem)
            used = [cells[name] for name in [*problem.names, "y"]]
            table = np.array([[float(c.replace(",", ".") or "nan") for c in col] for col in used]).T
            return table[~np.isnan(table).any(axis=1)]

        table = store.array(f"csv-{form.key}", values)
        path = store.file(f"csv-{form.key}-{gigabytes}GB.csv", write)
        return File(path, form, replace(problem, x=table[:, :-1], y=table[:, -1]))

    return load


def expected(file: File) -> np.ndarray:
    return coefficients(file.problem)


def fit(file: File) -> Call:
    import gramfit

    return Call(lambda: gramfit.fit(file.path, "y", file.problem.names).coef)


def polars(file: File) -> Call:
    import polars as pl

    def run():
        frame = pl.read_csv(
            file.path,
            columns=file.used,
            separator=file.form.sep,
            decimal_comma=file.form.sep == ";",
        )
        return solve_columns(frame.drop_nulls(), file.problem.names)

    return Call(run)


def pyarrow(file: File) -> Call:
    from pyarrow import csv

    parsing = csv.ParseOptions(delimiter=file.form.sep)
    mark = "," if file.form.sep == ";" else "."
    converting = csv.ConvertOptions(include_columns=file.used, decimal_point=mark)

    def run():
        table = csv.read_csv(file.path, parse_options=parsing, convert_options=converting)
        return solve_columns(table.drop_null() if file.form.messy else table, file.problem.names)

    return Call(run)


def pandas(file: File) -> Call:
    import pandas as pd

    mark = "," if file.form.sep == ";" else "."

    def run():
        frame = pd.read_csv(file.path, usecols=file.used, sep=file.form.sep, decimal=mark)
        return solve_columns(frame.dropna() if file.form.messy else frame, file.problem.names)

    return Call(run)


def duckdb(file: File) -> Call:
    import duckdb

    mark = "," if file.form.sep == ";" else "."
    query = f"select {', '.join(file.used)} from read_csv(?, delim=?, decimal_separator='{mark}')"
    if file.form.messy:
        query += " where " + " and ".join(f"{name} is not null" for name in file.used)
    arguments = [str(file.path), file.form.sep]
    return Call(
        lambda: solve_columns(duckdb.execute(query, arguments).fetchnumpy(), file.problem.names)
    )


PEERS = {"polars": polars, "pyarrow": pyarrow, "pandas": pandas, "DuckDB": duckdb}
FOUR_DECIMALS = Form("decimals")
FORMS = {
    "11 columns, four decimals": (FOUR_DECIMALS, 5),
    "11 columns, 17 digits": (Form("digits", "{:.17g}".format), 6),
    "11 columns, small integers": (Form("integers", lambda x: str(round(10 * abs(x)))), 5),
    "CRLF, quoted text, 1% missing, 5 of 30 columns": (
        Form("messy", n_regressors=4, messy=True),
        3,
    ),
    "exponent notation": (Form("exponents", "{:.6e}".format), 3),
    "semicolons, decimal commas": (
        Form("commas", lambda x: f"{x:.4f}".replace(".", ","), sep=";"),
        3,
    ),
    "200 columns": (Form("wide", n_regressors=199), 3),
}
FITS = [
    Case(name, file_of(form), fit, PEERS, expected, [Faster(times)], budget=0.5)
    for name, (form, times) in FORMS.items()
]
FITS[0] = replace(FITS[0], chart=f"CSV file, {GIGABYTES} GB")
FITS.append(
    replace(
        FITS[1],
        name=f"{FITS[1].name}, AVX2 kernel",
        data=where_avx2_runs(FITS[1].data),
        env={"GRAMFIT_KERNEL": "avx2"},
    )
)


def filtered(quantile: float) -> Case:
    def limit(file: File) -> float:
        return float(np.quantile(file.problem.x[:, 0], quantile))

    def ours(file: File) -> Call:
        import gramfit

        where = f"x0 >= {limit(file)}"
        return Call(lambda: gramfit.fit(file.path, "y", file.problem.names, where=where).coef)

    def of_rows_kept(file: File) -> np.ndarray:
        x, y = file.problem.x, file.problem.y
        kept = x[:, 0] >= limit(file)
        return coefficients(replace(file.problem, x=x[kept], y=y[kept]))

    return Case(
        f"keeps {1 - quantile:.0%} of the rows",
        file_of(FOUR_DECIMALS),
        ours,
        expected=of_rows_kept,
        yardsticks={"gramfit, every row": fit},
        targets=[Within(1.2, "gramfit, every row")],
        budget=0.5,
    )


def first_predictions(path: Path, _output: str) -> np.ndarray:
    with path.open() as written:
        lines = [written.readline() for _ in range(101)]
    path.unlink()
    return np.loadtxt(io.StringIO("".join(lines)), delimiter=",", skiprows=1)[:, -1]


def predict(file: File) -> Command:
    import gramfit

    store = file.problem.store
    model, out = store.path("csv-model.json"), store.path("csv-predicted.csv")
    gramfit.fit(file.problem.columns(), "y").save(model)
    command = [*GRAMFIT, "predict", model, file.path, "-o", out]
    return Command(command, partial(first_predictions, out))


POLARS_PREDICT = """
import json, sys, polars as pl
path, out, way, (intercept, *slopes) = *sys.argv[1:4], json.loads(sys.argv[4])
fitted = pl.sum_horizontal(pl.col(f"x{i}") * b for i, b in enumerate(slopes)) + intercept
if way == "streaming":
    pl.scan_csv(path).with_columns(fitted=fitted).sink_csv(out)
else:
    pl.read_csv(path).with_columns(fitted=fitted).write_csv(out)
"""


def polars_predict(file: File) -> list[Command]:
    out, coef = file.problem.store.path("csv-predicted.csv"), json.dumps(expected(file).tolist())
    return [
        Command(
            [sys.executable, "-c", POLARS_PREDICT, file.path, out, way, coef],
            partial(first_predictions, out),
        )
        for way in ("whole", "streaming")
    ]


def predictions(file: File) -> np.ndarray:
    return file.problem.design[:100] @ expected(file)


IRIS = CHECKOUT / "examples" / "iris.csv"
STATSMODELS_FIT = """
import sys, pandas as pd, statsmodels.api as sm
frame = pd.read_csv(sys.argv[1])
print(sm.OLS(frame["sepal_width"], sm.add_constant(frame["sepal_length"])).fit().summary())
"""
COMMANDS = [
    Case(
        f"predict, {GIGABYTES} GB to a file",
        file_of(FOUR_DECIMALS),
        predict,
        {"polars": polars_predict},
        predictions,
        [Faster(2), Memory(MEGABYTES_OF_MEMORY)],
        budget=1,
    ),
    Case(
        "fit and summary of a small file",
        lambda _: IRIS,
        lambda path: Command([*GRAMFIT, "fit", path, "-y", "sepal_width", "-x", "sepal_length"]),
        {"pandas and statsmodels": lambda p: Command([sys.executable, "-c", STATSMODELS_FIT, p])},
        targets=[Faster(4)],
        budget=1,
    ),
]


def fit_command(file: File) -> Command:
    command = [*GRAMFIT, "fit", file.path, "-y", "y", "--json"]
    return Command(command, lambda output: json.loads(output)["coef"])


SIZES = [0.5, 1.5, 5]
SLACK = 1.15


def in_proportion(size: float) -> list[Within]:
    return [Within(SLACK * size / SIZES[0], f"fit, {SIZES[0]} GB")] if size > SIZES[0] else []


SCALING = [
    Case(
        f"{label}, {size} GB",
        file_of(FOUR_DECIMALS, size),
        ours,
        expected=expected,
        targets=targets(size),
        budget=size,  # the first read of a new file is slower, so each needs repeats
    )
    for label, ours, targets in [
        ("fit", fit, in_proportion),
        ("whole command", fit_command, lambda _: [Memory(MEGABYTES_OF_MEMORY)]),
    ]
    for size in SIZES
]
TABLES = [
    Table(f"Fitting a CSV file of {GIGABYTES} GB", FITS, memory=True),
    Table("A filter on one number", [filtered(share) for share in (0.01, 0.5, 0.9)]),
    Table("Whole commands on CSV files", COMMANDS, memory=True),
    Table("Time and memory as a CSV file grows", SCALING, memory=True),
]
