"""Which cells are the same key, which are missing, and what a source says of its columns."""

import numpy as np
import pytest
from csv_tools import opened, read, tiny_buffers

import gramfit
from gramfit import GramfitError
from gramfit.sources.levels import Levels, level_of
from gramfit.sources.protocol import Request


def keyed(*keys):
    return "k;y\n" + "".join(f"{key};{at % 5 + 1}\n" for at, key in enumerate(keys))


def test_fields_tell_booleans_and_units():
    source = opened("a,b,c,d,e,f\nTRUE,1,5%,$3,,x\nfalse,0,6%,$4,,y\nNA,1,7%,$5,,z\n")
    assert [field.dtype == bool for field in source.fields] == [True] + [False] * 5
    assert [field.unit for field in source.fields] == ["", "", "%", "$", None, None]
    assert list(map(repr, read(source, [], ["a"])["a"])) == ["True", "False", "None"]


@pytest.mark.parametrize(
    ("cell", "options", "mark"),
    [("1,5", {}, ","), ("1.5", {}, "."), ("1", {}, None), ("1", {"decimal": ","}, ",")],
)
def test_a_source_tells_its_decimal_mark(cell, options, mark):
    assert opened(keyed(cell), **options).decimal == mark


def test_a_decimal_mark_that_comes_late_is_known_after_the_scan():
    with tiny_buffers():
        read(source := opened(keyed(*[1, 2] * 200, "1,5")))
    assert source.decimal == ","


def test_dates_as_keys_keep_their_fractions_of_a_second():
    times = [
        "2020-01-02",
        *(f"2231-01-02T03:04:05.{digits}" for digits in ("000001", "000002", "5")),
    ]
    assert read(opened(keyed(*times)), [], ["k"])["k"] == [
        level_of(np.datetime64(t)) for t in times
    ]


def test_levels_of_text_take_cells_as_written():
    keys = ["1.1", "1.10", "007", "TRUE", "2020-01"]
    assert read(opened(keyed(*keys)), [], ["k"], as_text=True)["k"] == keys


@pytest.mark.parametrize(
    "pair",
    [
        *(("1.1", "1.10"), ("1,5", "1,50"), ("007", "7"), ("41E507", "73E882"), ("1000", "1E3")),
        *(("+1", "1"), ("0E1", "0E2"), ("0.1", "0.10000000000000000001"), ("1", "TRUE")),
        ("012345678901234567890", "12345678901234567890"),
    ],
)
def test_two_spellings_of_one_number_are_not_merged(pair):
    text = keyed(5, *pair, 6)
    with pytest.raises(GramfitError) as caught:
        read(opened(text), [], ["k"])
    assert all(part in str(caught.value) for part in (*map(repr, pair), 'text="k"', 'numeric="k"'))
    assert read(opened(text, text="k"), [], ["k"])["k"] == ["5", *pair, "6"]
    assert len(set(read(opened(text, numeric="k"), [], ["k"])["k"])) == 3


@pytest.mark.parametrize(
    "keys", [("7", "7.0", " 7.00", '"7"'), ("0", "-0.0"), ("TRUE", "true"), ("$5", "$5.00")]
)
def test_spellings_that_stay_one_key(keys):
    assert len(set(read(opened(keyed(*keys)), [], ["k"])["k"])) == 1


def test_merged_keys_give_one_error_for_any_thread_count_and_across_files(tmp_path):
    keys = [*range(1, 900), "0800", *range(1, 900), "03", "003"]
    (late := tmp_path / "late.csv").write_text(keyed(*keys))
    (first := tmp_path / "a.csv").write_text(keyed(7, 8))
    (second := tmp_path / "b.csv").write_text(keyed("007", 9))
    for threads in 1, 2, 7:
        with tiny_buffers(), pytest.raises(GramfitError, match="has '003', '03' and '3'"):
            read(opened(late.read_text()), [], ["k"], threads)
    for files in [first, second], [gramfit.csv(first), gramfit.csv(second)]:
        with pytest.raises(GramfitError, match="has '007' and '7'"):
            gramfit.fit(files, "y ~ C(k)")


def test_a_marker_among_text_is_missing_unless_it_is_declared_a_level():
    text = keyed("EU", "NA", "AS", "") + "EU;NA\n"
    source = opened(text)
    assert read(source, [], ["k"])["k"] == ["EU", None, "AS", None, "EU"]
    assert source.explain_missing("k") == (
        """'NA' was read as missing; if it is a level, pass not_na="NA" (--not-na NA)"""
    )
    assert source.explain_missing("y") == ""
    source = opened(text, not_na="NA")
    assert read(source, ["y"], ["k"]) == {
        "y": [1, 2, 3, 4, None],
        "k": ["EU", "NA", "AS", None, "EU"],
    }
    assert source.explain_missing("k") == ""


def test_a_marker_that_a_model_has_as_a_level_is_that_level():
    request = Request([], [(0, Levels(["EU", "NA"]))])
    blocks = opened(keyed("NA", "EU", "?")).scan(request, lambda block: block.labels[0].tolist(), 1)
    assert list(blocks) == [[1, 0, -1]]


def test_a_name_is_one_level_however_it_is_padded_or_quoted():
    names = [f"{'long name ' * (n % 3)}id{n}" for n in range(5000)]
    keys = [*names, *(f' "{name} "' for name in names), "NA", "inf", "ab ", "ab"]
    assert read(opened(keyed(*keys)), [], ["k"])["k"] == [*names, *names, None, "inf", "ab", "ab"]


def test_the_warning_of_dropped_rows_names_the_marker():
    with pytest.warns(gramfit.GramfitWarning, match="'NA' was read as missing.*not_na="):
        gramfit.fit(opened(keyed("EU", "NA", "AS", "EU", "AS")), "y", "k")
