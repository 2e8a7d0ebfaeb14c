import datetime
import unicodedata
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gramfit import GramfitError
from gramfit.sources.levels import Levels, sorted_order


def decoded(levels, codes):
    assert codes.dtype == np.int32
    return [None if code == -1 else levels.values[code] for code in codes]


def spans(cells):
    edges = np.cumsum([0, *map(len, cells)])
    return b"".join(cells), edges[:-1], edges[1:]


def test_spellings_of_one_level_share_a_code():
    levels = Levels()
    cells = ["서울", unicodedata.normalize("NFD", "서울"), " 서울\t", "", " ", None, np.nan]
    assert levels.of_values(cells).tolist() == [0, 0, 0, -1, -1, -1, -1]
    assert levels.of_spans(*spans([c.encode() for c in cells[:5]])).tolist() == [0, 0, 0, -1, -1]
    assert levels.of_strings(np.array(cells[:5])).tolist() == [0, 0, 0, -1, -1]
    assert levels.values == ["서울"]


def test_numbers_match_by_value_across_types():
    levels = Levels([2, 0.5])
    assert levels.of_numbers(np.array([0.5, 2.0, np.nan, -0.0, 0.0])).tolist() == [1, 0, -1, 2, 2]
    assert levels.of_numbers(np.array([2, 0], ">u2")).tolist() == [0, 2]
    assert levels.of_values([Decimal(2), np.float32(0.5), np.int8(0)]).tolist() == [0, 1, 2]
    assert [type(level) for level in levels.values] == [int, float, int]


@pytest.mark.parametrize(
    "values", [[2**53, 2**53 + 1, -(2**63)], [2**64 - 1, 2**64 - 2, 2**63], [True, False, True]]
)
def test_whole_numbers_and_bools_are_exact(values):
    levels = Levels()
    assert repr(decoded(levels, levels.of_numbers(np.array(values)))) == repr(values)


def test_integers_met_first_are_found_again_in_other_types():
    levels = Levels()
    assert levels.of_numbers(np.array([7, 9])).tolist() == [0, 1]
    assert levels.of_numbers(np.array([9.0, 4.0])).tolist() == [1, 2]
    assert levels.of_numbers(np.array([4, 7, 5])).tolist() == [2, 0, 3]


def test_dates_are_dates_in_utc():
    levels = Levels()
    times = np.array(["2024-02-29", "NaT", "2024-02-29T09:30"], "M8[ns]")
    expected = [datetime.date(2024, 2, 29), None, datetime.datetime(2024, 2, 29, 9, 30)]
    assert decoded(levels, levels.of_numbers(times)) == expected
    seoul = datetime.timezone(datetime.timedelta(hours=9))
    objects = [datetime.date(2024, 2, 29), datetime.datetime(2024, 2, 29, 18, 30, tzinfo=seoul)]
    assert levels.of_values(objects).tolist() == [0, 1]


@given(st.lists(st.text("a\0", max_size=20).map(lambda tail: f"{'x' * len(tail)}{tail}")))
def test_spans_of_any_length_are_told_apart(cells):
    levels = Levels()
    for _ in range(2):
        codes = levels.of_spans(*spans([cell.encode() for cell in cells]))
        assert decoded(levels, codes) == [cell or None for cell in cells]
    assert len(levels) == len(set(cells) - {""})


def test_each_spelling_is_decoded_once():
    seen, levels = [], Levels()
    for _ in range(3):
        levels.of_spans(*spans([b"a", b"b" * 40, b"a"] * 9), lambda t: seen.append(t) or t.decode())
    assert seen == [b"a", b"b" * 40]


def test_threads_agree_while_the_table_grows():
    blocks = np.random.default_rng(0).integers(0, 40_000, (32, 4000)) * 1024
    levels = Levels()

    def code(block):
        return levels.of_numbers(block), levels.of_spans(*spans([b"%d" % k for k in block]), int)

    with ThreadPoolExecutor(8) as pool:
        codes = np.array(list(pool.map(code, blocks)))
    assert sorted(levels.values) == np.unique(blocks).tolist()
    assert (np.array(levels.values)[codes] == blocks[:, None]).all()


def test_values_that_cannot_be_levels():
    with pytest.raises(GramfitError, match="list cannot be a category"):
        Levels().of_values(["a", [1]])
    with pytest.raises(GramfitError, match="not UTF-8"):
        Levels().of_spans(*spans([b"\xff"]))


@pytest.mark.parametrize(
    "ordered", [[], [-3, 2, 10], [-1, 2**63, 2**63 + 1], ["10", "B", "a"], [0.5, "1", 2, 10, "a"]]
)
def test_order(ordered):
    backwards = ordered[::-1]
    assert [backwards[i] for i in sorted_order(backwards)] == ordered


@given(st.text("aé", max_size=9), st.lists(st.text("\0abþÿĀ한😀", max_size=10), unique=True))
def test_text_is_ordered_as_python_orders_it(shared, endings):
    levels = [shared + ending for ending in endings]
    assert [levels[i] for i in sorted_order(levels)] == sorted(levels)


@given(
    st.lists(
        st.lists(st.integers(-50, 9000) | st.integers(-(2**63), 2**63 - 1), max_size=30), max_size=6
    )
)
def test_integers_keep_their_codes_however_far_apart_they_come(blocks):
    levels = Levels()
    for block in [*blocks, *blocks]:
        assert decoded(levels, levels.of_numbers(np.array(block, np.int64))) == block
    seen = {value for block in blocks for value in block}
    assert len(levels) == len(seen)
    assert [levels.has_integer(value) for value in range(-3, 4)] == [
        v in seen for v in range(-3, 4)
    ]
