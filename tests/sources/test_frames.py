"""pandas, and everything that arrives through the Arrow C interface."""

import datetime
import gc
import subprocess
import sys
from datetime import date
from decimal import Decimal

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scanning import kinds, read_labels, read_numbers

from gramfit import GramfitError
from gramfit.sources.arrow import PLAIN_SQL_TYPES
from gramfit.sources.opening import open_source
from gramfit.sources.protocol import Request

NAN = np.nan
WORDS = ["b", None, " a", "", "a level of more than sixteen bytes", "서울", "b"]
LEVELS = ["b", None, "a", None, "a level of more than sixteen bytes", "서울", "b"]


@pytest.mark.parametrize(
    "dtype", ["f8", "f4", "Int8", "UInt64", "Float32", "boolean", "double[pyarrow]", object]
)
def test_pandas_numbers(dtype):
    frame = pd.DataFrame({"x": pd.Series([None, 1, 0, 1], dtype=dtype)})
    assert kinds(frame) == {"x": "number"}
    assert_array_equal(read_numbers(frame, min_rows=2)[:, 0], [NAN, 1, 0, 1])
    assert read_labels(frame[::-1], "x", min_rows=2) == [1, 0, 1, None]


@pytest.mark.parametrize("dtype", [object, "string[python]", "string[pyarrow]", "category", None])
def test_pandas_text(dtype):
    frame = pd.DataFrame({"g": pd.Series(WORDS, dtype=dtype)})
    assert kinds(frame) == {"g": "text"}
    assert read_labels(frame[1:], "g", min_rows=2) == LEVELS[1:]
    with pytest.raises(GramfitError, match=r"column 'g' holds .*text"):
        read_numbers(frame)


def test_pandas_categories_of_numbers_and_intervals():
    frame = pd.DataFrame({"k": pd.Categorical([8, None, 4]), "bin": pd.cut([1, 7, 99], [0, 5, 9])})
    assert kinds(frame) == {"k": "text", "bin": "text"}
    assert read_labels(frame, "k") == [8, None, 4]
    assert read_labels(frame, "bin") == ["(0, 5]", "(5, 9]", None]


@pytest.mark.parametrize("convert", [lambda frame: frame, pl.from_pandas, pa.table])
def test_times_are_days_in_utc(convert):
    times = pd.to_datetime(pd.Series(["1970-01-02 09:00", None]))
    frame = pd.DataFrame(
        {
            "naive": times,
            "seoul": times.dt.tz_localize("Asia/Seoul"),
            "date": [datetime.date(1969, 12, 30), None],
            "gap": times - pd.Timestamp("1970-01-02"),
        }
    )
    assert list(kinds(convert(frame)).values()) == ["date", "date", "date", "number"]
    assert_array_equal(read_numbers(convert(frame)), [[1.375, 1, -2, 0.375], [NAN] * 4])
    assert read_labels(convert(frame), "seoul") == [date(1970, 1, 2), None]


def test_pandas_periods_and_sparse_columns():
    months = pd.PeriodIndex(["1970-02", None, "1970-01"], freq="M")
    frame = pd.DataFrame({"month": months, "flag": pd.arrays.SparseArray([0, 0, 1])})
    assert kinds(frame) == {"month": "date", "flag": "number"}
    assert_array_equal(read_numbers(frame, min_rows=1), [[31, 0], [NAN, 0], [0, 1]])
    assert read_labels(frame, "month") == [date(1970, 2, 1), None, date(1970, 1, 1)]


def test_rows_given_as_series_are_matched_by_name():
    rows = [pd.Series({"z": 1, "x": 10}), pd.Series({"x": 20, "z": 2})]
    assert_array_equal(read_numbers(rows, ["x", "z"]), [[10, 1], [20, 2]])


def test_polars_wide_integers_and_empty_text():
    frame = pl.DataFrame({"k": pl.Series([-(10**30), 2], dtype=pl.Int128)})
    frame = frame.with_columns(a=pl.lit(None, pl.String), b=pl.lit(None, pl.Categorical))
    assert kinds(frame) == {"k": "number", "a": "empty", "b": "empty"}
    assert_array_equal(read_numbers(frame, ["k"]), [[-1e30], [2]])


def test_pandas_indexes_must_agree():
    x, y = pd.DataFrame({"x": [1, 2, 3]}), pd.Series([5, 6, 7], name="sales")
    assert list(kinds(open_source(x, {"y": y, "weights": y.rename(None)}))) == [
        *("x", "sales", "weights")
    ]
    for data, extras in [
        (x, {"y": y[::-1]}),
        (x.to_numpy(), {"y": y, "weights": y[::-1]}),
        ({"x": x["x"], "y": y[::-1]}, {}),
    ]:
        with pytest.raises(GramfitError, match="pandas index"):
            open_source(data, extras)


@pytest.mark.parametrize("make", [dict, pd.DataFrame, pl.DataFrame, pa.table])
def test_plain_columns_are_not_copied(make):
    frame = make({"g": ["a"] * 9, "x": np.arange(9.0), "void": np.full(9, NAN)})
    source, request = open_source(frame, {"y": range(9)}), Request([1], min_rows=9)
    (piece,) = source.scan(request, lambda block: block.numbers[0], 1)
    assert np.shares_memory(piece, np.asarray(frame["x"]))
    assert source.is_view(request)
    assert kinds(source) == {"g": "text", "x": "number", "void": "empty", "y": "number"}


def test_a_frame_over_a_row_major_array_is_read_as_one():
    rows = np.arange(40.0).reshape(8, 5)
    source = open_source(pd.DataFrame(rows, copy=False))
    (pieces,) = source.scan(Request([0, 1, 2, 4, 3], min_rows=8), lambda block: block.numbers, 1)
    assert [piece.shape for piece in pieces] == [(8, 3), (8,), (8,)]
    assert_array_equal(np.column_stack(pieces), rows[:, [0, 1, 2, 4, 3]])


def test_polars_columns_in_different_chunks():
    x = pl.concat([pl.Series("x", range(30)), pl.Series(range(30, 90))], rechunk=False)
    z = pl.concat([pl.Series("z", range(70)), pl.Series(range(70, 90))], rechunk=False)
    frame = pl.DataFrame([x, z, pl.Series("point", [{"a": 1}] * 90)])
    assert kinds(frame) == {"x": "number", "z": "number", "point": "other"}
    assert_array_equal(read_numbers(frame, ["x", "z"], min_rows=9).T, [range(90)] * 2)


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table])
def test_other_types_are_an_error_only_when_used(make):
    frame = make({"x": [1, 2], "tags": [[1], [2, 3]]})
    assert kinds(frame) == {"x": "number", "tags": "other"}
    assert_array_equal(read_numbers(frame, ["x"]), [[1], [2]])
    with pytest.raises(GramfitError, match="column 'tags' holds"):
        read_numbers(frame)


@st.composite
def chunked(draw, cells, types):
    """A column in batches that start anywhere in their buffers, and the cells it holds."""
    arrow_type = draw(st.sampled_from(types))
    chunks = draw(st.lists(st.lists(st.none() | cells, max_size=30), max_size=4))
    skipped = draw(st.integers(0, 9))
    arrays = [pa.array(c, arrow_type).cast(arrow_type) for c in chunks]  # old pyarrow needs both
    column = pa.chunked_array([array[skipped:] for array in arrays], arrow_type)
    return pa.table({"c": column}), [cell for chunk in chunks for cell in chunk[skipped:]]


INTEGERS = [pa.int8(), pa.uint16(), pa.int32(), pa.uint64(), pa.float32(), pa.decimal128(9, 0)]
DECIMALS = st.decimals(-(10**20), 10**20, places=3) | st.decimals(-9, 9, places=3)
TEXTS = [pa.string(), pa.large_string(), pa.string_view(), pa.binary()]
TEXTS += [pa.dictionary(index, pa.string()) for index in (pa.int8(), pa.uint32())]


@given(
    chunked(st.integers(0, 127), [*INTEGERS, pa.dictionary(pa.int8(), pa.int64())])
    | chunked(st.booleans(), [pa.bool_()])
    | chunked(st.none(), [pa.null()])
    | chunked(DECIMALS, [pa.decimal128(38, 3), pa.decimal256(60, 30)]),
    st.sampled_from([1, 7, 1000]),
)
def test_arrow_numbers(case, min_rows):
    table, cells = case
    expected = [NAN if cell is None else float(cell) for cell in cells]
    assert_array_equal(read_numbers(table, min_rows=min_rows)[:, 0], expected)


@given(chunked(st.text("ab서", max_size=20), TEXTS), st.sampled_from([1, 7, 1000]))
def test_arrow_text(case, min_rows):
    table, cells = case
    assert read_labels(table, "c", min_rows) == [cell or None for cell in cells]


def test_a_sliced_struct_array_is_a_table():
    rows = pa.array([{"x": k, "g": f"g{k}"} for k in range(20)])[11:13]
    assert_array_equal(read_numbers(rows, ["x"]), [[11], [12]])
    assert read_labels(rows, "g") == ["g11", "g12"]


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical, pl.Enum([*{*WORDS} - {None}])])
def test_polars_text(dtype):
    assert read_labels(pl.DataFrame({"g": pl.Series(WORDS, dtype=dtype)})[1:], "g") == LEVELS[1:]


def test_polars_needs_no_other_package():
    script = (
        "import sys; sys.modules['pyarrow'] = sys.modules['pandas'] = None\n"
        "import polars; from gramfit.sources.opening import open_source\n"
        "assert open_source(polars.DataFrame({'x': [1]}), {'y': polars.Series([2])}).n_rows == 1"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_query_is_streamed_and_can_be_run_again():
    query = "select range k, (range / 4)::decimal(12, 2) x, 'g' || range % 2 g from range(5000)"
    source = open_source(duckdb.connect().sql(query))
    assert (source.rereadable, source.n_rows) == (True, None)
    assert_array_equal(read_numbers(source, ["k", "x"]), np.arange(5000)[:, None] / [1, 4])
    assert read_labels(source, "g") == ["g0", "g1"] * 2500


def reader(batches):
    return pa.RecordBatchReader.from_batches(pa.schema({"x": pa.int64()}), batches)


def test_a_stream_is_read_once_in_gathered_batches_and_released():
    gc.collect()
    before = pa.total_allocated_bytes()
    source = open_source(reader(pa.record_batch({"x": [k, k]}) for k in range(2000)))
    assert not source.rereadable
    sums = list(source.scan(Request([0], min_rows=50_000), lambda b: b.numbers[0].sum(), 2))
    assert (len(sums), sum(sums)) == (2, 1999 * 2000)
    assert pa.total_allocated_bytes() == before
    with pytest.raises(GramfitError, match="read already"):
        read_numbers(source)


def test_a_stream_that_fails_is_an_error():
    def batches():
        yield pa.record_batch({"x": [1]})
        raise OSError("the connection dropped")

    with pytest.raises(GramfitError, match="the connection dropped"):
        read_numbers(reader(batches()))


def test_whole_decimals_are_exact_keys():
    table = pa.table({"id": [Decimal(2**60), Decimal(2**60 + 1)]})
    assert read_labels(table, "id") == [2**60, 2**60 + 1]


@pytest.mark.parametrize("sql_type", PLAIN_SQL_TYPES)
def test_a_plain_query_has_the_fields_that_running_it_shows(sql_type):
    query = f"select '2020-01-01'::date a, try_cast('1' as {sql_type}) b"
    plain = open_source(duckdb.connect().sql(query))
    other = open_source(duckdb.connect().sql(query + ", [1] c"))
    assert plain.fields == other.fields[:2]
