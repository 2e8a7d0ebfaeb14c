"""Through every interface: an ambiguous file names an option, and following the advice works."""

import ast
import json
import re
import shlex
import warnings

import numpy as np
import pytest
from csv_tools import opened, read, tiny_buffers

import gramfit
from gramfit import GramfitError
from gramfit.cli import main

TOP, BOTTOM = "a,1,5\na,2,7\na,3,9\n", "a,4,11\na,5,13\na,6,15\n"
TABLE = f"g,x,y\n{TOP}{BOTTOM}"  # y = 3 + 2x
OTHER = "b,1,50\nb,2,20\nb,3,70\n"
DITTO = 'g,x,y,t\na,1,5,ok\na,2,7,"\na,3,9,ok\na,4,11,\na,5,13,"\na,6,15,ok\n'
# Each file, and the option in the message that gives TABLE.
ASKS = {
    "subtotals": (f"g,x,y\n{TOP}Subtotal,6,21\n{BOTTOM}Subtotal,15,39\nTotal,21,60\n", "totals"),
    "one subtotal": (f"g,x,y\n{TOP}East Total,6,21\n{BOTTOM}", "totals"),
    "a subtotal in Korean": (f"g,x,y\n{TOP}소계,6,21\n{BOTTOM}", "totals"),
    "a wide colon": (f"g,x,y\n{TOP}小计：,6,21\n{BOTTOM}", "totals"),
    "a label among numbers": (f"g,x,y\n{TOP},TOTAL:,21\n{BOTTOM}", "totals"),
    "statistics": (f"{TABLE}Mean,3.5,10\nSD,1.9,3.7\nN,6,6\n", "totals"),
    "many statistics": (f"{TABLE}Min,1,5\nMax,6,15\nMean,3.5,10\nSD,2,4\nN,6,6\n", "totals"),
    "quartiles": (f"{TABLE}count,6,6\nmean,3,9\nstd,2,4\n25%,2,7\n75%,5,13\nmax,6,15\n", "totals"),
    "a deviation alone": (f"{TABLE}Std. Dev.,1.9,3.7\n", "totals"),
    "a pivot table": (f"g,x,y\n{TOP}Nord Ergebnis,6,21\n{BOTTOM}Gesamtergebnis,21,60\n", "totals"),
    "a named subtotal in Korean": (f"g,x,y\n{TOP}서울 합계,6,21\n{BOTTOM}", "totals"),
    "a subtotal beside text": (
        "t,g,x,y\n" + f"{TOP}a total,6,21\n{BOTTOM}".replace("a,", "t,a,").replace("a t", "t,a t"),
        "totals",
    ),
    "a label in a later column": (
        "t," + TABLE.replace("a,", "t,a,") + "World,All,21,61\n",
        "totals",
    ),
    "an unknown label": (f"{TABLE}Jumlah,21,60\n", "totals"),
    "ditto marks": (DITTO, "quote"),
    "ditto marks, CRLF": (DITTO.replace("\n", "\r\n"), "quote"),
    "ditto marks in front": (
        't,g,x,y\nu,a,1,5\n",a,2,7\n",a,3,9\n' + BOTTOM.replace("a", "u,a"),
        "quote",
    ),
    "ditto marks in two columns": (
        't,g,x,y,u\n,a,1,5,\n,a,2,7,"\n",a,3,9,\n,a,4,11,\n,a,5,13,\n,a,6,15,\n',
        "quote",
    ),
    "stray quotes": (DITTO.replace('7,"', '7,"big').replace('13,"', '13,5"'), "quote"),
    "a commented row": (f"g,x,y\n{TOP}# a,2,500\n{BOTTOM}", "comment"),
    "a commented first row": (f"g,x,y\n#a,2,500\n{TOP}{BOTTOM}", "comment"),
    "a commented last row": (f"{TABLE}#a,2,500\n", "comment"),
    "a row behind a percent sign": (f"g,x,y\n{TOP}%a,2,500\n{BOTTOM}", "comment"),
    "a row behind slashes": (f"g,x,y\n{TOP}// a,2,500\n{BOTTOM}", "comment"),
    "an indented comment": (f"g,x,y\n{TOP}\t# a,2,500\n{BOTTOM}", "comment"),
    "a comment among rows": (f"g,x,y\n{TOP}  # checked\n{BOTTOM}", "comment"),
    "tabs and commas": (re.sub(r"(\t\d)\t", r"\1,000\t", TABLE.replace(",", "\t")), "decimal"),
    "pipes and commas": (re.sub(r"(\|\d)\|", r"\1,000|", TABLE.replace(",", "|")), "decimal"),
    "two tables": (f"Monthly\n\n{TABLE}\n Yearly \ng,x,y\n{OTHER}", "rows"),
    "two tables, padded": (f"{TABLE},,\nYearly,,\ng,u,v\n{OTHER}", "rows"),
    "two tables, no gap": (f"{TABLE}g,x,y\n{OTHER}", "rows"),
    "a larger second table": (f"{TABLE}\np,q,r,s\n" + "1,2,3,4\n" * 40, "rows"),
    "a second table of text": (f"{TABLE}\ng,x,y\n" + "1,no,no\n" * 40, "rows"),
    "the second table": (f"g,u,v,w\n{OTHER.replace('b', 'b,0')}\nYearly\n{TABLE}", "skip"),
    "the second of two alike": (f"g,x,y\n{OTHER}\nYearly\n{TABLE}", "skip"),
    "a note under a column": (f"{TABLE},x is of June 8,\n", "footer"),
    "notes in cells": (f"{TABLE}made,by,us\nnot,yet,final\n", "footer"),
    "a date below": (f"{TABLE}Made on,2024-01-01,\n", "footer"),
    "a count below": (f"{TABLE}rows,6\n", "footer"),
    "names on a second line": (f"Group,Size,Price\n{TABLE}", "skip"),
    "a marker": (f"{TABLE}a,7,n.d.\n", "na"),
}
SETTLED = {
    "units": TABLE.replace("y\n", "y\n,second,Volt\n"),
    "multiples": TABLE.replace("y\n", "y\n,in 1000,per 100\n"),
    "a rule": TABLE.replace("y\n", "y\n---,-----,-----\n"),
    "currency": re.sub(r"(\d+)\n", r"US$\1.00\n", TABLE),
    "accounting": "g,x,y\na,1, $5.00 \na,-2, $(1.00)\na,-1.5, $-   \na,4,$11\na,5,$13\na,-4,($5)\n",
}
FITS = {
    "fit": lambda data: gramfit.fit(data, "y", "x").coef,
    "moments": lambda data: gramfit.moments(data, "y", "x").fit().coef,
    "fit_by": lambda data: np.ravel(gramfit.fit_by(data, "y", "x", by="g").coef),
    "fit_rolling": lambda data: gramfit.fit_rolling(data, "y", "x", window=6).coef[5],
}


@pytest.fixture(autouse=True)
def quietly():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", gramfit.GramfitWarning)
        yield


@pytest.fixture
def command(tmp_path, capsys):
    """Runs `gramfit fit` on some text, and gives its result or else its message."""

    def run(text, *flags):
        (path := tmp_path / "data.csv").write_bytes(text.encode())
        status = main(["fit", str(path), "--json", *flags])
        out, err = capsys.readouterr()
        return err if status else json.loads(out)

    return run


def advised(message, name):
    """The first value that a message gives for an option, in Python and as a flag."""
    found = re.search(rf"\b{name}=(\S+) \((--\S+ ?\S*?)\)", message)
    assert found, message
    return {name: ast.literal_eval(found[1])}, shlex.split(found[2])


@pytest.mark.parametrize("fit", FITS.values(), ids=FITS)
@pytest.mark.parametrize(("text", "name"), ASKS.values(), ids=ASKS)
def test_the_advice_works(text, name, fit):
    with pytest.raises(GramfitError) as caught:
        fit(opened(text))
    assert fit(opened(text, **advised(str(caught.value), name)[0])) == pytest.approx([3, 2])


@pytest.mark.parametrize(("text", "name"), ASKS.values(), ids=ASKS)
def test_the_advised_flag_works(text, name, command):
    message = command(text, "-y", "y")
    result = command(text, "-y", "y", "-x", "x", *advised(message, name)[1])
    assert (result["n"], result["coef"]) == (6, pytest.approx([3, 2]))


@pytest.mark.parametrize("text", SETTLED.values(), ids=SETTLED)
def test_files_that_need_no_option(text, command):
    for fit in FITS.values():
        assert fit(opened(text)) == pytest.approx([3, 2])
    assert command(text, "-y", "y", "-x", "x")["coef"] == pytest.approx([3, 2])


@pytest.mark.parametrize(
    ("late", "name"),
    [("# a,2,500\n", "comment"), ('",7,17\n",8,19\n', "quote"), (f"\ng,x,y\n{OTHER * 60}", "rows")],
    ids=["comment", "quotes", "table"],
)
def test_the_advice_works_far_into_a_file(late, name):
    text = TABLE + TOP * 200 + late + TOP * 200 * (name != "rows")
    with tiny_buffers(piece=256):
        with pytest.raises(GramfitError, match=r"line 60[89]") as caught:
            read(opened(text))
        table = read(opened(text, **advised(str(caught.value), name)[0]), threads=3)
    assert len(table["x"]) == {"comment": 1206, "quote": 1208, "rows": 606}[name]
    assert table["y"] == [3 + 2 * x for x in table["x"]]


def test_the_other_advice_works():
    assert read(opened("g,x\na,1\n#2,2\nb,3\n", comment="")) == {"x": [1, 2, 3]}
    assert read(opened(DITTO, quote='"'))["x"] == [1, 2, 6]
    assert read(opened("firm,x\nBP,1\nTotal,7\n", totals="keep")) == {"x": [1, 7]}


def test_asking_for_a_year_settles_the_header(command):
    text = "Source,Us\nUpdated,2024-06-28,,\n\ng,1990,1991,1992\n" + (TOP + BOTTOM).replace(
        "\n", ",0\n"
    )
    assert gramfit.fit(opened(text), 1991, 1990).coef == pytest.approx([3, 2])
    assert gramfit.moments(opened(text), "1991", "1990").n == 6
    assert gramfit.fit_by(opened(text), "1991", "1990", by="g").coef[0] == pytest.approx([3, 2])
    assert gramfit.fit_rolling(opened(text), "1991", "1990", window=6).coef[5, 1] == pytest.approx(
        2
    )
    assert command(text, "-y", "1991", "-x", "1990")["coef"] == pytest.approx([3, 2])
    for unsettled in gramfit.moments, lambda data: gramfit.fit(data, "x2", "x1"):
        with pytest.raises(GramfitError, match=r"line 4: .*header=True .*header=False"):
            unsettled(opened(text))


def test_a_second_table_under_the_same_years():
    text = "".join(f"g,1990,1991\n{rows}\n" for rows in (TOP + BOTTOM, OTHER))
    with pytest.raises(GramfitError, match=r"line 9: .* repeats the header") as caught:
        gramfit.fit(opened(text), "1991", "1990")
    first = opened(text, **advised(str(caught.value), "rows")[0])
    assert gramfit.fit(first, "1991", "1990").coef == pytest.approx([3, 2])


@pytest.mark.parametrize("amount", ["Zq {}.00", "Zq${}.50", "{}.00 XYZ", "R{}.00", "${}.00 USD"])
def test_amounts_in_an_unknown_currency_are_no_category(amount):
    text = "p,y\n" + "".join(f"{amount.format(n % 3)},{n * n}\n" for n in range(9))
    with pytest.raises(GramfitError, match=r"line 2: .* is not a number") as caught:
        gramfit.fit(opened(text), "y", "p")
    assert "na=" not in str(caught.value)
    assert (
        len(gramfit.fit(opened(text, **advised(str(caught.value), "text")[0]), "y", "p").coef) == 3
    )


def test_a_name_in_a_first_row_of_numbers_is_pointed_out():
    text = "1990,1995,2005\n1,5,0\n2,7,0\n3,9,0\n"
    with pytest.raises(GramfitError, match=r"skip=0 .* header=True"):
        gramfit.fit(opened(text), "1995", "1990")
    assert gramfit.fit(opened(text, skip=0, header=True), "1995", "1990").n == 3


PLOTS = "k,x,y\n" + "".join(
    f"{k},{x},{x * x + len(k)}\n" for k in ("1.1", "1.10", "2") for x in (1, 2, 4)
)


@pytest.mark.parametrize(
    "count",
    [
        lambda data: len(gramfit.fit(data, "y ~ C(k)").coef),
        lambda data: len(gramfit.fit_by(data, "y", "x", by="k").coef),
        lambda data: gramfit.fit(data, "y", "x", cluster="k").n_clusters,
    ],
    ids=["level", "group", "cluster"],
)
def test_keys_that_would_merge(count):
    with pytest.raises(GramfitError, match=r"has '1.1' and '1.10'") as caught:
        count(opened(PLOTS))
    for name, expected in ("text", 3), ("numeric", 2):
        assert count(opened(PLOTS, **advised(str(caught.value), name)[0])) == expected


def test_keys_that_would_merge_in_the_command(command):
    model = "-y", "y", "-x", "x", "--cluster", "k"
    flags = advised(command(PLOTS, *model), "text")[1]
    assert command(PLOTS, *model, *flags)["n_clusters"] == 3


@pytest.mark.parametrize("marker", [".", "NULL", "N/A", "#N/A", "NaN", "?", "NA"])
def test_a_marker_is_no_level(marker, command):
    text = TABLE + OTHER + OTHER.replace("b", marker)
    for options, n_levels in ({}, 2), ({"not_na": marker}, 3):
        assert gramfit.fit(opened(text, **options), "y", ["x", "g"]).n == 3 + 3 * n_levels
        assert gramfit.moments(opened(text, **options), "y", "g").n == 3 + 3 * n_levels
        assert len(gramfit.fit_by(opened(text, **options), "y", "x", by="g").coef) == n_levels
    assert command(text, "-y", "y", "-x", "g")["n"] == 9
    assert command(text, "-y", "y", "-x", "g", "--not-na", marker)["n"] == 12


@pytest.mark.parametrize("ragged", ["checked", "a,3", "a,3,9,,,"])
@pytest.mark.parametrize("ditto", ['",2,7,u', 'a,",7,u', 'a,2,7,"'])
def test_ditto_marks_with_a_ragged_line_between_them(ditto, ragged):
    text = f"g,x,y,t\na,1,5,u\n{ditto}\n{ragged}\na,4,11,u\n{ditto}\n" + "a,6,15,u\n" * 6
    with pytest.raises(gramfit.GramfitError, match='quote=""'):
        gramfit.fit(opened(text), "y", [])


@pytest.mark.parametrize("x", [[], ["1990"]])
def test_a_second_table_under_other_years(x):
    first = "land,1990,1991\na,1.5,3\nb,2.5,5\nc,3.5,7\n"
    with pytest.raises(gramfit.GramfitError, match=r"rows=3 .* skip=5 "):
        gramfit.fit(opened(first + "\nland,2000,2001\na,7.5,1\nb,8.5,2\nc,1,2\n"), "1991", x)
    assert gramfit.fit(opened(first + "d,2000,2001\ne,1,2\n"), "1991", x).n == 5
