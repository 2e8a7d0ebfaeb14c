"""Lists and iterators of tables, and Parquet files."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal
from scanning import kinds, read_labels, read_numbers

import gramfit
from gramfit import GramfitError
from gramfit.errors import RowError
from gramfit.sources import parquet
from gramfit.sources.opening import open_source
from gramfit.sources.protocol import Request


def rows(start, stop):
    k = np.arange(start, stop)
    return {"k": k, "half": k / 2, "g": np.array(["a", "b", "c"])[k % 3]}


def assert_holds(source, n_rows):
    assert_array_equal(read_numbers(source, ["half", "k"]), np.arange(n_rows)[:, None] / [2, 1])
    assert read_labels(source, "g") == rows(0, n_rows)["g"].tolist()


def refuse(value):
    def work(block):
        (found,) = np.nonzero(block.numbers[0].ravel() == value)
        if len(found):
            raise RowError(found[0], "bad")

    return work


def test_tables_of_any_kind_and_size_are_matched_by_name():
    tables = [
        pd.DataFrame(rows(0, 3)),
        pl.DataFrame(rows(3, 40_000))["g", "half", "k"],
        pa.table(rows(40_000, 40_000)),
        {"spare": 0, **rows(40_000, 40_005)},
    ]
    assert_holds(open_source(tables), 40_005)


@pytest.mark.parametrize("n_rows", [2, 20_000])
def test_a_generator_may_refill_one_buffer(n_rows):
    def tables():
        buffer = np.empty((n_rows, 1))
        for value in range(9):
            buffer[:] = value
            yield buffer

    source = open_source(tables())
    assert not source.rereadable
    assert_array_equal(read_numbers(source)[:, 0], np.repeat(range(9), n_rows))
    with pytest.raises(GramfitError, match="read already"):
        read_numbers(source)


def test_a_pandas_reader_of_chunks_is_not_taken_for_a_file():
    chunks = pd.read_csv(io.StringIO("x\n1\n2\n3\n"), chunksize=2)
    assert_array_equal(read_numbers(chunks), [[1], [2], [3]])


def test_small_tables_fill_many_blocks():
    assert_holds(open_source([rows(k, k + 7000) for k in range(0, 280_000, 7000)]), 280_000)


def test_small_tables_make_one_block():
    source = open_source(rows(k, k + 2) for k in range(0, 200, 2))
    assert list(source.scan(Request([0]), lambda block: block.n_rows, 2)) == [200]


@pytest.mark.parametrize("n_rows", [5, 20_000])
def test_a_fault_names_the_table_and_its_row(n_rows):
    source = open_source([rows(0, n_rows), rows(n_rows, 2 * n_rows)])
    with pytest.raises(GramfitError, match=r"^table 1, row 3: bad$"):
        list(source.scan(Request([0], min_rows=1000), refuse(n_rows + 3), 2))


def test_a_column_empty_at_first_is_still_a_column():
    tables = [{"x": [None]}, {"x": [4]}]
    assert kinds(tables) == {"x": "number"}
    assert_array_equal(read_numbers(tables), [[np.nan], [4]])


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ([], "no tables"),
        ([{"x0": [1]}, {"z": [1]}], "table 1 has no column 'x0'"),
        ([{"x0": ["1"]}, {"x0": [1]}], "holds numbers in table 1, but text before"),
        ([np.ones((2, 2)), np.ones((2, 3))], "table 1 has 3 columns"),
        ([(np.ones((2, 2)), np.ones(2))], "item 0 of the data is of type tuple"),
    ],
)
def test_tables_that_do_not_agree(tables, message):
    with pytest.raises(GramfitError, match=message):
        read_labels(iter(tables), "x0")


def test_arrays_cannot_stand_beside_a_stream():
    with pytest.raises(GramfitError, match="y must name a column"):
        open_source(iter([rows(0, 2)]), {"y": [1, 2]})


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(parquet, "BATCH_VALUES", 1)
    monkeypatch.setattr(parquet, "MIN_BATCH_ROWS", 64)


@pytest.mark.parametrize("group_rows", [10, 150, 1000])
def test_parquet_files_and_file_objects(tmp_path, small_batches, group_rows):
    first, second = tmp_path / "first.parquet", tmp_path / "no suffix"
    pq.write_table(pa.table(rows(0, 500)), first, row_group_size=group_rows)
    pl.DataFrame(rows(500, 600))["g", "half", "k"].write_parquet(second)
    assert_holds(open_source([str(first), second]), 600)
    assert_holds(open_source(io.BytesIO(first.read_bytes())), 500)
    with pytest.raises(GramfitError, match=r"first\.parquet, row 333: bad$"):
        list(open_source(first).scan(Request([0]), refuse(333), 2))


def test_parquet_reads_only_the_columns_used(tmp_path):
    path = tmp_path / "data.parquet"
    void = pa.nulls(50, pa.float64())
    pq.write_table(
        pa.table({"tags": [[1]] * 50, "void": void, "spoilt": range(50), **rows(0, 50)}), path
    )
    chunk = pq.read_metadata(path).row_group(0).column(2)
    with path.open("r+b") as file:
        file.seek(chunk.dictionary_page_offset)
        file.write(b"\xff" * chunk.total_compressed_size)
    assert list(kinds(path).values()) == ["other", "empty", "number", "number", "number", "text"]
    assert_holds(path, 50)
    with pytest.raises(GramfitError, match="cannot be read as Parquet"):
        read_numbers(path, ["spoilt"])


def test_a_saved_pandas_index_is_no_regressor(tmp_path):
    frame = pd.DataFrame({"x": [1, 2, 3, 5], "y": [5, 7, 9, 13]}, index=[7, 0, 9, 4])
    frame.to_parquet(tmp_path / "data.parquet")
    assert gramfit.fit(tmp_path / "data.parquet", "y").terms == ["Intercept", "x"]


def test_parquet_that_is_missing_or_cut_short(tmp_path):
    path = tmp_path / "data.parquet"
    with pytest.raises(GramfitError, match=r"data\.parquet cannot be read"):
        open_source(path)
    pq.write_table(pa.table(rows(0, 50)), path)
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(GramfitError, match=r"data\.parquet cannot be read"):
        open_source(path)


def late_columns():
    """A frame whose first rows lack `late` and `note`, cut there; `blank` has no values at all."""
    k = np.arange(12.0)
    frame = pd.DataFrame(
        {"k": k, "y": k**2, "late": k % 3, "note": ["a", "b"] * 6, "blank": np.nan}
    )
    parts = [frame[:3].assign(late=np.nan, note=None), frame[3:5].assign(note=None), frame[5:]]
    return pd.concat(parts), parts


@pytest.mark.filterwarnings("ignore:dropped")
@pytest.mark.parametrize("x", [None, ["k", "note"]])
@pytest.mark.parametrize("as_files", [False, True])
@pytest.mark.filterwarnings("ignore:left out")
def test_columns_that_start_empty_are_judged_by_later_tables(tmp_path, x, as_files):
    whole, parts = late_columns()
    if as_files:
        files = [tmp_path / f"{number}.parquet" for number in range(len(parts))]
        for part, file in zip(parts, files, strict=True):
            part.to_parquet(file)
        parts = files
    expected, found = (gramfit.fit(data, "y", x) for data in (whole, parts))
    assert (found.terms, found.notes) == (expected.terms, expected.notes)
    assert found.coef == pytest.approx(expected.coef)


@pytest.mark.filterwarnings("ignore:dropped")
def test_an_iterator_whose_text_comes_late_says_what_to_do():
    whole, parts = late_columns()
    with pytest.raises(GramfitError, match=r"'note' holds text in table 2.*C\(column\)"):
        gramfit.fit(iter(parts), "y", "note")
    found = gramfit.fit(iter(parts), "y ~ C(note)")
    assert found.coef == pytest.approx(gramfit.fit(whole, "y", "note").coef)


def test_rows_that_name_their_values_are_matched_by_name():
    frame = pd.DataFrame({"a": [1, 2, 4, 7], "b": [0, 1, 1, 3], "y": [2, 3, 5, 4]})
    model, rows = gramfit.fit(frame, "y"), list(frame[["y", "b", "a"]].itertuples(index=False))
    assert gramfit.fit(rows, "y", ["a", "b"]).coef == pytest.approx(model.coef)
    assert model.predict(rows) == pytest.approx(model.predict(frame))
    assert model.predict(rows[1]) == pytest.approx(model.predict(frame[1:2]))


def test_a_key_that_a_row_lacks_is_missing():
    rows = [{"y": 9}, {"y": 1, "g": "a"}, {"g": "b", "y": 3}, {"g": None, "y": 9}]
    with pytest.warns(gramfit.GramfitWarning, match="2 in 'g'"):
        assert gramfit.fit(rows, "y", "g").coef.tolist() == [1, 2]


def test_a_column_may_be_an_iterator():
    assert gramfit.fit({"x": map(float, "123"), "y": [5, 7, 9]}, "y").coef.tolist() == [3, 2]


def test_a_parquet_column_of_the_null_type_is_left_out(tmp_path):
    pq.write_table(
        pa.table({"x": [1, 2], "note": pa.nulls(2), "y": [5, 7]}), tmp_path / "t.parquet"
    )
    assert gramfit.fit(tmp_path / "t.parquet", "y").coef.tolist() == [3, 2]


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.DataFrame, pa.table, dict])
def test_small_tables_of_plain_numbers_among_others(convert):
    def table(number):
        x = np.arange(3) + 3 * number
        columns = {"y": np.sin(x), "note": np.array(["a", "b", "c"]), "x": x}
        if number == 4:
            columns = dict(reversed(columns.items()))
        other = {5: x.astype("f4"), 6: [x[0] + 0.0, None, x[2] + 0.0], 7: np.arange(6.0)[::2] + 9}
        return convert(columns | {"x": other.get(number, x)})

    tables = list(map(table, range(10)))
    x = np.concatenate([np.array(list(pa.table(each)["x"].to_pylist()), float) for each in tables])
    with pytest.warns(gramfit.GramfitWarning, match="dropped 1 row"):
        found, expected = gramfit.fit(tables, "y", "x"), gramfit.fit(x, np.sin(np.arange(30)))
    assert found.coef == pytest.approx(expected.coef, rel=1e-13)
    with pytest.raises(gramfit.GramfitError, match="table 3, row 1: column 'x' is infinite"):
        gramfit.fit([*tables[:3], convert({"x": np.r_[1, np.inf], "y": np.ones(2)})], "y", "x")
    with pytest.raises(gramfit.GramfitError, match="table 3 has no column 'x'"):
        gramfit.fit([*tables[:3], convert({"z": np.ones(2), "y": np.ones(2)})], "y", "x")
    with pytest.raises(gramfit.GramfitError, match="holds dates in table 3"):
        gramfit.fit([*tables[:3], convert({"x": np.ones(2, "M8[us]"), "y": np.ones(2)})], "y", "x")


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.DataFrame, pa.table, pa.record_batch])
def test_small_slices_of_one_table_give_its_fit(convert):
    x = np.arange(40)
    whole = convert({"a": np.sin(x), "x": x, "y": np.cos(x), "b": x**0.5})
    found = gramfit.fit((whole[start : start + 4] for start in range(0, 40, 4)), "y")
    assert found.coef == pytest.approx(gramfit.fit(whole, "y").coef, rel=1e-13)
