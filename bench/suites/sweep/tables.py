"""Frames, streams and files. A peer starts from the same container, so it pays to convert it."""

import gzip
import io
from dataclasses import replace

import numpy as np

from bench.contenders import feols, polars_ds, solve_columns
from bench.harness import Call
from bench.problems import csv_file, rounded, with_groups
from bench.suites.sweep.feature import COLUMNS, Feature, answer_of

N_CHUNKS = 1000


def chunks(frame):
    size = max(5, len(frame) // N_CHUNKS)
    return [frame[start : start + size] for start in range(0, len(frame), size)]


def chunked_polars(problem):
    import polars as pl

    return pl.concat(chunks(problem.polars()), rechunk=False)


def arrow_table(problem):
    import pyarrow as pa

    return pa.table(problem.columns())


def duckdb_table(problem):
    import duckdb

    connection = duckdb.connect()
    connection.from_arrow(arrow_table(problem)).create("problem")
    return connection


def dask_frame(problem):
    import dask.dataframe as dd

    return dd.from_pandas(problem.pandas(), npartitions=8)


def parquet_file(problem):
    name = f"problem-{len(problem.y)}.parquet"
    return problem.store.file(name, lambda path: problem.polars().write_parquet(path))


def gzip_file(problem):
    def write(path):
        path.write_bytes(gzip.compress(csv_file(problem).read_bytes(), compresslevel=1))

    return problem.store.file(f"problem-{len(problem.y)}.csv.gz", write)


def read_csv(source):
    import polars as pl

    names = [*(f"x{i}" for i in range(COLUMNS)), "y"]
    return pl.read_csv(source, schema=dict.fromkeys(names, pl.Float64))


def read_parquet(path):
    import polars as pl

    return pl.read_parquet(path)


def joined(frames):
    import polars as pl

    return pl.concat(frames, rechunk=False)


def container(name, make, peer="NumPy", load=lambda data: data, give=lambda data: data, **options):
    """`make` is untimed. Then gramfit gets `give(data)`, and NumPy the columns of `load(data)`."""

    def ours(problem):
        import gramfit

        data = make(problem)
        return Call(lambda: gramfit.fit(give(data), "y").coef)

    def theirs(problem):
        data = make(problem)
        return Call(lambda: solve_columns(load(data), problem.names))

    return Feature(name, ours, {peer: theirs, **options.pop("peers", {})}, **options)


def text_file(name, make, **options):
    options = {"load": read_csv, "vary": rounded, "thinning": 4} | options
    return container(name, make, "polars + NumPy", **options)


def by_formula(name, formula, vary=lambda problem: problem, frame=lambda problem: problem.pandas()):
    """The slope of x0 is the answer to check, as the two order their terms differently."""

    def ours(problem):
        import gramfit

        gramfit.fit({"x": [1, 2], "y": [1, 3]}, "y ~ x")  # imports formulaic, which is not timed
        data = frame(problem)
        return Call(lambda: gramfit.fit(data, formula), lambda m: m.coef[m.terms.index("x0")])

    def pyfixest(problem):
        absorbing = formula.replace("+ g", "| g", 1)
        return Call(feols(absorbing, frame(problem), "iid"), lambda model: model.coef()["x0"])

    return Feature(name, ours, {"pyfixest": pyfixest}, vary, answer_of(pyfixest), thinning=10)


def with_levels(problem):
    return with_groups(problem, 23)


def with_categories(count, n_levels):
    """A frame with this many further columns g0, g1... of random levels."""

    def frame(problem):
        import pandas as pd

        random, n_rows = np.random.default_rng(count), len(problem.y)
        labels = [f"level{code}" for code in range(max(2, min(n_levels, n_rows // (20 * count))))]
        codes = random.integers(len(labels), size=(count, n_rows))
        columns = {f"g{i}": pd.Categorical.from_codes(c, labels) for i, c in enumerate(codes)}
        return problem.pandas().assign(**columns)

    return frame


def with_positive_x1(problem):
    return replace(
        problem, x=np.where(np.arange(problem.x.shape[1]) == 1, np.exp(problem.x), problem.x)
    )


FEATURES = [
    container("dict of columns", lambda problem: problem.columns()),
    container("pandas", lambda problem: problem.pandas()),
    container("pandas, nullable", lambda problem: problem.pandas().astype("Float64")),
    container("polars", lambda problem: problem.polars(), peers={"polars-ds": polars_ds}),
    container("polars, many chunks", chunked_polars),
    container("pyarrow", arrow_table),
    container(
        "DuckDB",
        duckdb_table,
        "DuckDB + NumPy",
        load=lambda connection: connection.table("problem").fetchnumpy(),
        give=lambda connection: connection.table("problem"),
        thinning=4,
    ),
    container(
        "iterator of frames", lambda problem: chunks(problem.polars()), load=joined, give=iter
    ),
    container("Dask frame", dask_frame, "Dask + NumPy", lambda frame: frame.compute(), thinning=4),
    container("Parquet", parquet_file, "polars + NumPy", read_parquet, thinning=4),
    text_file("CSV", csv_file),
    text_file("CSV, gzip", gzip_file, thinning=10),
    text_file("CSV, file object", lambda problem: csv_file(problem).read_bytes(), give=io.BytesIO),
    by_formula("formula, interactions", "y ~ x0 * x1 * x2 + x3"),
    by_formula("formula, transforms", "y ~ x0 + log(x1) + I(x2 ** 2)", with_positive_x1),
    by_formula("formula, category", "y ~ x0 + x1 + g", with_levels, lambda p: p.labelled()),
    by_formula("formula, up to 3,001 levels", "y ~ x0 + x1 + g0", frame=with_categories(1, 3001)),
    by_formula(
        "formula, ten categories",
        "y ~ x0 + x1 + " + " + ".join(f"g{i}" for i in range(10)),
        frame=with_categories(10, 11),
    ),
    by_formula(
        "formula, text column",
        "y ~ x0 + x1 + g",
        with_levels,
        lambda problem: problem.labelled().astype({"g": str}),
    ),
]
