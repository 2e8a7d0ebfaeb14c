import datetime
from decimal import Decimal

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal
from scanning import kinds, read_labels, read_numbers

from gramfit import GramfitError
from gramfit.errors import RowError
from gramfit.sources.opening import open_source
from gramfit.sources.protocol import Request

X = np.arange(40.0).reshape(8, 5)


def test_blocks_are_views_with_neighbours_kept_together():
    source = open_source(X, {"y": X[:, 0]})
    request = Request([1, 2, 4, 5], min_rows=8)
    (pieces,) = source.scan(request, lambda block: block.numbers, 2)
    assert [piece.shape for piece in pieces] == [(8, 2), (8, 1), (8,)]
    assert all(np.shares_memory(piece, X) for piece in pieces)
    assert_array_equal(np.column_stack(pieces), X[:, [1, 2, 4, 0]])
    assert source.is_view(request)


def test_extras_are_the_last_fields():
    source = open_source(X[:, 0], {"y": X[:, :2], "weights": [1] * 8, "by": list("aabbaabb")})
    assert [field.name for field in source.fields] == ["x0", "y0", "y1", "weights", "by"]
    assert source.extra_fields == {"y": range(1, 3), "weights": range(3, 4), "by": range(4, 5)}
    assert not source.named
    assert read_labels(source, "by") == list("aabbaabb")


@pytest.mark.parametrize(("n_rows", "count"), [(0, 0), (5, 1), (199, 1), (701, 4), (5099, 50)])
@pytest.mark.parametrize("threads", [1, 3])
def test_blocks_are_equal_and_long_enough(n_rows, count, threads):
    source = open_source(np.zeros(n_rows))
    sizes = list(source.scan(Request([0], min_rows=100), lambda block: block.n_rows, threads))
    assert (len(sizes), sum(sizes)) == (count, n_rows)
    assert all(size - n_rows // count in (0, 1) for size in sizes)


def test_more_rows_than_32_bits_count():
    source = open_source(np.broadcast_to(np.int8(1), (2**32 + 5, 2)))
    sizes = source.scan(Request([0, 1], min_rows=2**28), lambda block: len(block.numbers[0]), 2)
    assert sum(sizes) == 2**32 + 5


def test_a_fault_in_a_block_gives_the_row_in_the_data():
    def work(block):
        if 5 in block.numbers[0]:
            raise RowError(block.numbers[0].tolist().index(5), "bad")

    with pytest.raises(GramfitError, match=r"^row 5: bad$"):
        list(open_source(np.arange(8)).scan(Request([0], min_rows=2), work, 2))


@pytest.mark.parametrize("dtype", [float, np.float32, int, object])
def test_masked_values_are_missing_and_left_alone(dtype):
    data = np.ma.masked_array(X.astype(dtype), X % 7 == 0)
    assert_array_equal(read_numbers(data, min_rows=2), np.where(X % 7 == 0, np.nan, X))
    assert read_labels(data, "x0", min_rows=2) == [None, 5, 10, 15, 20, 25, 30, None]
    assert_array_equal(data.data, X)


def test_objects_as_numbers():
    cells = [1, 2.5, None, Decimal("0.25"), True, np.float32(3), datetime.date(1970, 1, 11)]
    assert_array_equal(read_numbers(cells)[:, 0], [1, 2.5, np.nan, 0.25, 1, 3, 10])


@pytest.mark.parametrize("unit", ["h", "s", "ns"])
def test_times_are_days(unit):
    times = np.array(["1969-12-31T12", "NaT", "2000-01-01T06"], f"M8[{unit}]")
    assert_array_equal(
        read_numbers({"at": times, "after": times - times[0]}),
        [[-0.5, 0], [np.nan, np.nan], [10957.25, 10957.75]],
    )


def test_kinds_of_columns():
    columns = {
        "number": [None, 1, 2],
        "stray": ["about 12", 1, 2],
        "text": [np.nan, "a", "b"],
        "date": np.array([0, 1, 2], "M8[D]"),
        "empty": np.full(3, np.nan),
        "other": [1j, 2j, 3j],
    }
    assert kinds(columns) == {**{name: name for name in columns}, "stray": "number"}


def test_single_values_in_a_dict_repeat():
    assert_array_equal(read_numbers({"z": 1, "x": 10}), [[1, 10]])
    assert read_labels({"g": "ab", "x": [1, 2, 3]}, "g") == ["ab"] * 3


def test_values_of_a_dict_and_a_generator_as_columns():
    source = open_source({"a": 1, "b": 2}.values(), {"y": (k for k in [5, 7])})
    assert_array_equal(read_numbers(source), [[1, 5], [2, 7]])


def test_structured_array():
    rows = np.array([(1, "a", 0.5), (2, "b", 1.5)], [("k", ">i2"), ("g", "U3"), ("x", "f4")])
    assert open_source(rows).named
    assert_array_equal(read_numbers(rows, ["x", "k"]), [[0.5, 1], [1.5, 2]])
    assert read_labels(rows, "g") == ["a", "b"]


@pytest.mark.parametrize(
    ("data", "extras", "message"),
    [
        (X + 1j, {}, "column 'x0' holds values of type complex128"),
        ([[1, 2], [3, "4"]], {}, "row 1: column 'x1' holds the text '4'"),
        (np.array([["a"], ["b"]]), {}, "row 0: column 'x0' holds the text 'a'"),
        ([[1, 2], [3, 4], [5]], {}, "row 2 has 1 values, but row 0 has 2"),
        (np.zeros((2, 2, 2)), {}, r"not shape \(2, 2, 2\)"),
        (np.array([1], "m8[M]"), {}, "values of type timedelta64"),
        (None, {}, "not the single value None"),
        (scipy.sparse.eye(3, dtype=complex), {}, "real numbers"),
        (X, {"y": [1, 2]}, "2 in y but 8 in the data"),
        (X, {"weights": 2.0}, "weights must be a column"),
        ({"a": [1, 2], "b": [1]}, {}, "1 in column 'b' but 2 in column 'a'"),
        ({"a": X}, {}, "column 'a' holds .* 5 columns"),
    ],
)
def test_bad_input_says_where(data, extras, message):
    with pytest.raises(GramfitError, match=message):
        read_numbers(open_source(data, extras))
