"""However a table is held, it gives the figures of the plain pandas frame."""

import io
import pickle
import subprocess
import sys

import dask.dataframe as dd
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scanning import kinds, read_labels, read_numbers

import gramfit
from gramfit import GramfitError
from gramfit.sources import levels
from gramfit.sources.opening import open_source
from gramfit.sources.protocol import Request

K = np.arange(24)
FRAME = pd.DataFrame({"x": np.sin(K), "y": np.cos(K) + K, "w": K % 5 + 1.0, "g": K % 3})


def parquet(table, **options):
    file = io.BytesIO()
    if isinstance(table, pl.DataFrame):
        table.write_parquet(file, **options)
    else:
        pq.write_table(pa.table(table), file, **options)
    file.seek(0)
    return file


def renamed(names):
    def make(frame):
        return frame.set_axis(names, axis=1), lambda t, name: t[t.columns["xywg".index(name)]]

    return make


def by_name(table, name):
    return table[name]


def as_array(table, name):
    return table[name].to_numpy()


HOLDERS = {
    "pandas": lambda f: (f, by_name),
    "pandas arrays": lambda f: (f, as_array),
    "floats for names": renamed([0.5, 1.5, 2.0, 3.5]),
    "dates for names": renamed(pd.date_range("2020", periods=4)),
    "pairs for names": renamed(pd.MultiIndex.from_product([["a", "b"], [1, 2]])),
    "a blank level": lambda f: (f.set_axis([list(f), [""] * 4], axis=1), by_name),
    "polars": lambda f: (pl.from_pandas(f), by_name),
    "polars arrays": lambda f: (pl.from_pandas(f), as_array),
    "pyarrow": lambda f: (pa.table(f), by_name),
    "pyarrow chunks": lambda f: (pa.concat_tables([pa.table(f[:9]), pa.table(f[9:])]), by_name),
    "pyarrow batch": lambda f: (pa.record_batch(f), by_name),
    "pyarrow arrays": lambda f: (pa.table(f), as_array),
    "dict": lambda f: (f.to_dict("list"), by_name),
    "structured": lambda f: (np.asarray(f.to_records(index=False)), by_name),
    "dask": lambda f: (dd.from_pandas(f, 2), by_name),
}
CALLS = {
    "fit": lambda t, y, w, g: gramfit.fit(t, y, weights=w).coef,
    "moments": lambda t, y, w, g: gramfit.moments(t, y, weights=w).fit().coef,
    "by": lambda t, y, w, g: gramfit.fit_by(t, y, weights=w, by=g).coef,
    "by a list": lambda t, y, w, g: gramfit.fit_by(t, y, weights=w, by=[g]).coef,
    "cluster": lambda t, y, w, g: gramfit.fit(t, y, weights=w, cluster=g).stderr,
    "rolling": lambda t, y, w, g: gramfit.fit_rolling(t, y, weights=w, window=9).coef,
}
NOT_OFFERED = {("dict", "by a list")}


@pytest.mark.parametrize(
    ("holder", "call"), [(h, c) for h in HOLDERS for c in CALLS if (h, c) not in NOT_OFFERED]
)
def test_a_tables_own_columns_are_not_regressors_too(holder, call):
    table, column = HOLDERS[holder](FRAME)
    found = CALLS[call](table, *(column(table, name) for name in "ywg"))
    assert_allclose(found, CALLS[call](FRAME, *"ywg"))


def test_several_own_columns_and_gaps_in_them():
    frame = FRAME.assign(y=FRAME.y.mask(K == 3))
    columns = {name: frame[name].to_numpy() for name in frame}
    tables = [frame, pl.DataFrame(columns), dd.from_pandas(frame, 2)]
    pairs = [(table, table[["y", "w"]]) for table in tables]
    pairs += [(table := pa.table(columns), table.select(["y", "w"]))]
    for table, responses in pairs:
        with pytest.warns(gramfit.GramfitWarning, match="dropped 1 row"):
            assert gramfit.fit(table, responses).terms == ["Intercept", "x", "g"]


@pytest.mark.parametrize("holder", ["pandas", "pandas arrays", "polars", "pyarrow", "dict"])
def test_other_values_are_not_taken_for_the_tables_own(holder):
    table, column = HOLDERS[holder](FRAME)
    other, _ = HOLDERS[holder](FRAME * 2)
    assert_allclose(gramfit.fit(table, column(other, "y")).coef, [0, 0, 2, 0, 0], atol=1e-12)


def arrow_forms(frame):
    table = pa.table(frame)
    return [table, table.to_reader(), parquet(table), [table[:9], table[9:]]]


@pytest.mark.parametrize("index", [["w"], ["g", "w"]])
def test_a_saved_index_is_read_only_when_it_is_named(index):
    frame = FRAME.set_index(index)
    for call in (gramfit.fit, lambda *given: gramfit.fit_rolling(*given, window=9)):
        for data in arrow_forms(frame):
            assert_allclose(call(data, "y").coef, call(frame, "y").coef)
    for data in arrow_forms(frame):
        assert_allclose(gramfit.fit(data, "y", "w").coef, gramfit.fit(FRAME, "y", "w").coef)
    of_arrays = gramfit.fit(frame.to_numpy(), K)
    assert_allclose(of_arrays.predict(pa.table(frame)), of_arrays.predict(frame))


@pytest.mark.parametrize("frequency", ["M", "Q-NOV", "Y", "W", "h"])
def test_periods_are_their_starts(frequency):
    periods = pd.Series(pd.period_range("2020-01", periods=24, freq=frequency))
    frame = FRAME.assign(x=periods)
    model = gramfit.fit(frame, "y", "x")
    for data in arrow_forms(frame):
        assert_allclose(model.predict(data), model.predict(frame))
    gappy = frame.assign(x=periods.mask(K == 0))
    assert kinds(parquet(gappy))["x"] == "date"
    assert_array_equal(read_numbers(parquet(gappy)), read_numbers(gappy))
    assert read_labels(parquet(gappy), "x") == read_labels(gappy, "x")


def extension(name, values):
    storage = pa.array(values)
    field = pa.field("x", storage.type, metadata={"ARROW:extension:name": name})
    return pa.table([storage, [1, 2]], schema=pa.schema([field, ("y", pa.int64())]))


def test_an_unknown_extension_is_not_read_as_what_it_stores():
    table = extension("lab.pressure", [7, 9])
    for data in (table, parquet(table)):
        with pytest.raises(GramfitError, match=r"'x'"):
            gramfit.fit(data, "y", "x")
    assert read_labels(extension("lab.name", ["a", "b"]), "x") == ["a", "b"]


@pytest.mark.parametrize("sign", ["", "-"])
@pytest.mark.parametrize("kind", ["date", "timestamp", "timestamptz", "timestamp_ns"])
def test_an_infinite_date_is_not_a_number(kind, sign):
    cells = ["2020-01-01", "2020-01-03", f"{sign}infinity"]
    rows = ", ".join(f"('{cell}'::{kind}, {y})" for y, cell in enumerate(cells))
    query = duckdb.connect().sql(f"select * from (values {rows}) t(x, y)")
    for data in [query, pa.table(query), *([query.df()] if kind == "timestamp" else [])]:
        assert read_numbers(data, ["x"])[2] == float(f"{sign}inf")
        with pytest.raises(GramfitError, match=r"row 2.*infinit"):
            gramfit.fit(data, "y", "x")
        with pytest.raises(GramfitError, match=r"row 2.*infinite date"):
            gramfit.fit_by(data, "y", [], by="x")


def test_intervals_are_durations():
    cells = "interval '13 months 2 days 3 hours'), (null), (interval '-1.000001 seconds'"
    query = duckdb.connect().sql(f"select * from (values ({cells})) t(x)")
    assert_array_equal(read_numbers(query), read_numbers(query.df()))
    assert read_numbers(query)[0] == 392.125


MISTAKES = {
    "name": lambda q: gramfit.fit(q, "nothing"),
    "option": lambda q: gramfit.moments(q, "y", missing="?"),
    "array": lambda q: gramfit.fit(q, [1, 2]),
    "gap": lambda q: gramfit.fit(q, "y", "gappy", missing="raise"),
    "gap in a list": lambda q: gramfit.fit([q, q], "y", "gappy", missing="raise"),
    "gap by group": lambda q: gramfit.fit_by(q, "y", "gappy", by="g", missing="raise"),
    "gap by window": lambda q: gramfit.fit_rolling(q, "y", "gappy", window=5, missing="raise"),
    "weight": lambda q: gramfit.fit(q, "y", "g", weights="signed"),
    "predict": lambda q: gramfit.fit(FRAME, "y").predict(q),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_an_error_leaves_the_connection_free(mistake):
    connection = duckdb.connect()
    columns = "range y, nullif(range, 7) gappy, range % 3 g, range - 1 signed"
    query = connection.sql(f"select {columns} from range(1000000)")
    never_scanned = open_source(query)
    with pytest.raises(GramfitError) as kept:
        MISTAKES[mistake](query)
    assert connection.sql("select 1").fetchall() == [(1,)]
    assert kept.tb and never_scanned.rereadable


def test_a_query_runs_once_for_a_fit_and_keeps_its_names():
    connection = duckdb.connect()
    connection.sql("create sequence s")
    gramfit.fit(connection.sql("select nextval('s') x, range y from range(5)"), "y")
    assert connection.sql("select nextval('s')").fetchall() == [(6,)]
    with pytest.raises(GramfitError, match="2 columns are named 'x'"):
        gramfit.fit(connection.sql("select 1 x, 2 x, 3 y"), "y", "x")


def test_parquet_in_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("a.parquet", "b"):
        FRAME.to_parquet(tmp_path / name)
    for data in ("~/a.parquet", "~/b", ["~/b", "~/a.parquet"]):
        assert_allclose(gramfit.fit(data, "y").coef, gramfit.fit(FRAME, "y").coef)


def order_of(data):
    return open_source(data).fields[0].order


@pytest.mark.parametrize("ordered", [False, True])
def test_a_declared_order_survives_every_form(ordered):
    declared = ("low", "unused", "mid", "high")
    cells = ["high", None, "mid", "low"] * 6
    frame = pd.DataFrame({"x": pd.Categorical(cells, declared, ordered)})
    enum = pl.DataFrame({"x": pl.Series(cells, dtype=pl.Enum(declared))})
    forms = [frame, {"x": frame.x}, iter([frame[:1], frame[1:]]), *arrow_forms(frame)]
    forms += [enum, parquet(enum, row_group_size=2), [parquet(frame[:1]), parquet(frame)]]
    for data in forms:
        assert order_of(data) == declared
    field = open_source(frame).fields[0]
    assert field == open_source(enum).fields[0] == pickle.loads(pickle.dumps(field))
    assert field != field._replace(order=declared[::-1])


def test_categories_in_the_order_met_declare_nothing():
    cells = ["b", "a"]
    assert not order_of(pa.table({"x": pa.array(cells).dictionary_encode()}))
    assert not order_of(pl.DataFrame({"x": pl.Series(cells, dtype=pl.Categorical)}))
    assert not order_of(parquet(pd.DataFrame({"x": pd.Categorical(cells)}), use_dictionary=False))


@pytest.mark.parametrize(
    "column",
    [
        pd.cut([1, 7, 12], [0, 5, 10, 15]),
        pd.cut([1, 7, 12], [0.5, 5, 10, 15], right=False),
        pd.Categorical(pd.period_range("2020-01", periods=3, freq="M")),
        pd.Categorical([1, 2, 3], [3, 1, 2]),
    ],
)
def test_categories_that_are_not_text(column):
    frame = pd.DataFrame({"x": column})
    assert list(map(str, order_of(frame))) == list(map(str, column.categories))
    assert order_of(pa.table(frame)) == order_of(frame)
    assert read_labels(pa.table(frame), "x") == read_labels(frame, "x")


def test_a_categorical_of_numbers_is_still_a_category_in_parquet():
    frame = FRAME.astype({"g": "category"})
    assert gramfit.fit(parquet(frame), "y", "g").terms == gramfit.fit(frame, "y", "g").terms


@pytest.mark.parametrize(
    ("lists", "merged"),
    [(["bc", "ac", "d"], "abcd"), (["lh", "lmh", "mh"], "lmh"), (["zy", "xy"], "zyx")],
)
def test_tables_that_declare_different_categories(lists, merged):
    frames = [pd.DataFrame({"x": pd.Categorical([each[0]], list(each))}) for each in lists]
    table = pa.concat_tables(map(pa.table, frames))
    for data in (frames, iter(frames), table, table.to_reader(), list(map(parquet, frames))):
        source = open_source(data)
        read_labels(source, "x")
        assert source.fields[0].order == tuple(merged)


def test_categories_are_read_only_when_asked_for(monkeypatch):
    frame = FRAME.assign(g=pd.Categorical(["a", "b"] * 12))
    monkeypatch.setattr(levels.Levels, "__init__", lambda *_: pytest.fail("categories were read"))
    for data in [frame, [frame, frame], pa.table(frame), parquet(frame)]:
        assert read_numbers(data, ["x"]).size


def test_every_boolean_column_says_so():
    cells = [None, True, np.False_]
    frame = pd.DataFrame({"x": pd.array(cells, "boolean")})
    forms = [frame, frame.astype(object), frame.astype("bool[pyarrow]"), pl.from_pandas(frame)]
    forms += [*arrow_forms(frame), {"x": cells}, [{"x": cell} for cell in cells]]
    forms += [np.array([True]), np.array(cells), np.ma.array([True, False], mask=[1, 0])]
    forms += [pd.Series(pd.arrays.SparseArray([True, False])), duckdb.connect().sql("select true")]
    forms += [extension("arrow.bool8", pa.array([0, 5], pa.int8()))]
    for data in forms:
        assert open_source(data).fields[0].dtype == bool
    assert open_source({"x": np.array([True] * 200 + [2], object)}).fields[0].dtype == float


def types_in_blocks(data):
    def types(block):
        return [p.dtype.name for p in block.numbers for _ in range(p.size // block.n_rows)]

    source = open_source(data)
    return list(source.scan(Request(range(len(source.fields)), min_rows=1000), types, 1))


def test_blocks_keep_a_narrow_float():
    values = np.array([0.1, np.nan, 0.3], np.float32)
    frame = pd.DataFrame({"x": values})
    forms = [frame.astype(t) for t in ("Float32", "float32[pyarrow]", "category")]
    forms += [frame.astype(pd.SparseDtype("float32")), pl.from_pandas(frame), parquet(frame)]
    forms += [np.ma.masked_invalid(values), {"x": [*values, None]}, [frame, frame]]
    forms += [pa.table({"x": pa.array(values).dictionary_encode()}), pa.table(frame).to_reader()]
    for data in forms:
        assert types_in_blocks(data) == [["float32"]]


def test_tables_of_different_float_types_do_not_share_a_block():
    wide = FRAME[["x", "y", "g"]]
    narrow = wide.astype({"y": "float32"})
    tables = [wide, wide, narrow, narrow, wide]
    double, mixed = ["float64"] * 3, ["float64", "float32", "float64"]
    assert types_in_blocks(iter(tables)) == [double, mixed, double]
    assert_array_equal(read_numbers(tables), np.vstack(tables))


@pytest.mark.parametrize(
    ("module", "unwanted"),
    [("opening", "pandas polars pyarrow dask scipy"), ("protocol", "gramfit.sources.table")],
)
def test_importing_loads_little(module, unwanted):
    program = f"import sys, gramfit.sources.{module}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not set(unwanted.split()) & set(loaded)
