"""A file as people save it gives the clean file's table, or a message that names the cause."""

import math
import unicodedata

import pytest
from csv_tools import opened, read, tiny_buffers

import gramfit
from gramfit import GramfitError

CLEAN = {"x": [1, 2, 4], "y": [1.5, -2, 1234.5]}
SAME = {
    "LF": "x,y\n1,1.5\n2,-2\n4,1234.5\n",
    "CRLF": "x,y\r\n1,1.5\r\n2,-2\r\n4,1234.5\r\n",
    "CR": "x,y\r1,1.5\r2,-2\r4,1234.5\r",
    "mixed ends, none last": "x,y\r\n1,1.5\n2,-2\r4,1234.5",
    "BOM": '\ufeff"x",y\n1,1.5\n2,-2\n4,1234.5\n',
    "blank rows": '\n\nx,y\n\n1,1.5\n,\n2,-2\n  \n"",""\n,,,\n4,1234.5\n\n , \n',
    "empty last column": "x,y,\n1,1.5,\n2,-2,\n4,1234.5,\n",
    "rows end in a separator": "x,y\n1,1.5,\n2,-2,\n4,1234.5,\n",
    "header ends in a separator": "x,y,\n1,1.5\n2,-2\n4,1234.5\n",
    "empty first column": ",x,y\n,1,1.5\n,2,-2\n,4,1234.5\n",
    "semicolon": "x;y\n1;1.5\n2;-2\n4;1234.5\n",
    "tab": "x\ty\n1\t1.5\n2\t-2\n4\t1,234.5\n",
    "pipe": "x | y\n1 | 1.5\n2 | -2\n4 | 1234.5\n",
    "runs of spaces": "  x     y\n  1   1.5 \n  2 \t -2\n  4 1234.5  \n",
    "spaces and decimal commas": "x y\n1 1,5\n2 -2,0\n4 1234,5\n",
    "unit separator": "x\x1fy\n1\x1f1.5\n2\x1f-2\n4\x1f1234.5\n",
    "sep line": "sep=;\r\nx;y\r\n1;1,5\r\n2;-2\r\n4;1234,5\r\n",
    "padding": ' x , "y" \n 1 ,  1.5\n2, "-2" \n4,\t1234.5 \n',
    "quoted": '"x","y"\n"1","1.5"\n"2","-2"\n"4","1,234.5"\n',
    "quoting in text": 'x,"a\n""b"", c",y\n1,"p,\r\nq",1.5\n2, "r,""s""",-2\n4,5" pipe,1234.5\n',
    "text after a quote": 'x\tname\ty\n1\t"Weird Al" Y.\t1.5\n2\tb\t-2\n4\tc\t1234.5\n',
    "a stray NUL": "x,t,y\n1,a\0b,1.5\n2,c,-2\n4,d,1234.5\n",
    "spellings": "x,y\n+1,15e-1\n2.,-.2E+1\n4.0,1234.50\n",
    "typographer's minus": "x,y\n1,1.5\n2,−2\n4,1234.5\n",
    "decimal comma": "x;y\n1;1,5\n2;-2\n4;1.234,5\n",
    "decimal comma, quoted": 'x,y\n1,"1,5"\n2,-2\n4,"1234,5"\n',
    "spaces in numbers": "x;y\n1;1,5\n2;-2\n4;1 234,5\n",
    "no-break spaces in numbers": "x;y\n1;1,5\n2;-2\n4;1\u202f234,5\n",
    "apostrophes in numbers": "x;y\n1;1.5\n2;-2\n4;1'234.5\n",
    "savetxt": "# x y\n1.0e+00 1.5e+00\n2.0e+00 -2.0e+00\n4.0e+00 1.2345e+03\n",
    "savetxt with commas": "# x,y\n1,1.5\n2,-2\n4,1234.5\n",
    "row names": '"x" "y"\n"1" 1 1.5\n"2" 2 -2\n"3" 4 1234.5\n',
    "row names in words": "x,y\na,1,1.5\nb,2,-2\nc,4,1234.5\n",
    "a column called #": "#,x,y\na,1,1.5\nb,2,-2\nc,4,1234.5\n",
    "text that starts with #": "id,x,y\n#1,1,1.5\n#2,2,-2\n#3,4,1234.5\n",
    "spaces in text": "room name here,x,y\nRoom 12 A,1,1.5\nRoom 13 B,2,-2\nRoom 14 C,4,1234.5\n",
}
ROWS = "1,1.5\n2,-2\n4,1234.5\n"
NOTED = {
    "title": (f"Monthly figures\nx,y\n{ROWS}", "Monthly figures"),
    "double spacing": (f"Figures, 2024\nx,y\n{ROWS}".replace("\n", "\r\r\n"), "2024"),
    "padded title": (f"Figures,\n,\nx,y\n{ROWS}", "Figures"),
    "title with a comma": (f"Figures, by month\n\nx,y\n{ROWS}", "by month"),
    "title with a year": (f"Figures, 2024\nx,y\n{ROWS}", "2024"),
    "details": (f"Exported:,2024-01-05\nRows,3\nBy,Kim\n\nx,y\n{ROWS}", "3 lines above"),
    "details over text": ("Rows,3,\nname,x,y\na,1,1.5\nb,2,-2\nc,4,1234.5\n", "Rows,3"),
    "details set off": (
        "Report;;\nfrom;01.01.2024;\nrows;3;\n;;\nt;x;y\na;1;1,5\nb;2;-2\nc;4;1234,5",
        "3 lines above",
    ),
    "long preamble": ("some words\n" * 300 + f"x,y\n{ROWS}", "300 lines above"),
    "date of export": ("t,x,y\na,1,1.5\nb,2,-2\nc,4,1234.5\n\nMade on,2024-01-01\n", "Made on"),
    "padded prose": (
        "t,x,y\na,1,1.5\nb,2,-2\nc,4,1234.5\nAll of these are provisional,,",
        "All of",
    ),
    "comments": (f"# made by a, b\n# on 3,4\nx,y\n{ROWS}", "2 lines above"),
    "units": (f"x,y\nm/s,°C\n{ROWS}", "m/s,°C"),
    "some units": ("t,x,y\n,,%\na,1,1.5\nb,2,-2\nc,4,1234.5\n", "%"),
    "numbered columns": (f"x,y\n(1),(2)\n{ROWS}", "(1),(2)"),
    "tickers": (
        "Price,x,y\nTicker,7203.T,7203.T\nDate,,\n"
        + "".join(f"2024-01-0{row}" for row in ("1,1,1.5\n", "2,2,-2\n", "3,4,1234.5\n")),
        "2 lines above",
    ),
    "stacked names": (
        "Market,,Real\n,Index,\nt,x,y\na,1,1.5\nb,2,-2\nc,4,1234.5\n",
        "2 lines above",
    ),
    "US dollars": ('x,y\n1,US$1.50\n2,-US$2.00\n4,"US$1,234.50"\n', "without its US$"),
    "reais": ("x;y\n1;R$ 1,50\n2;R$ -2,00\n4;R$ 1.234,50\n", "without its R$"),
    "francs": ("x;y\n1;CHF 1.50\n2;CHF -2\n4;CHF 1'234.50\n", "without its CHF"),
    "złoty": ("x;y\n1;1,50 zł\n2;-2 zł\n4;1 234,50 zł\n", "without its zł"),
    "comment under the header": (f"x,y\n# in metres\n{ROWS}", "in metres"),
    "source": (f"x,y\n{ROWS}\nInternational Monetary Fund 2016", "Fund"),
    "source with a year": (f"x,y\n{ROWS}Source: IMF, April, 2016\n", "IMF"),
    "padded source": (f"x,y\n{ROWS}From the annual report,\n,\n", "annual"),
    "several notes": (f"x,y\n{ROWS}" + "see below\n" * 9, "9 lines below"),
    "counted rows": ("x,y\n1,1,1.5\n2,2,-2\n3,4,1234.5\n", "first column names the rows"),
    "numbered rows": ("x y\n7 1 1.5\n2 2 -2\n9 4 1234.5\n", "first column names the rows"),
    "a month below": (f"x,y\n{ROWS}\nMarch 2024\n", "March"),
    "per cent": ("x,y\n1%,1.5\n2 %,-2\n4%,1234.5\n", "without its %"),
    "dollars": ('x,y\n1,$1.5\n2,-$2\n4,"$1,234.50"\n', "without its $"),
    "won": ('x,y\n1,₩1.5\n2,₩-2\n4,"₩1,234.5"\n', "without its ₩"),
    "euros": ("x;y\n1;1,50 €\n2;-2,00\u00a0€\n4;1.234,50 €\n", "without its €"),
}
MANY = "".join(f"{i},{i * i % 7}\n" for i in range(1, 201))
REFUSED = {
    "late text": (f"x,y\n{MANY}5,#DIV/0!\n{MANY}", r"line 202: '#DIV/0!' in column 'y'.*na="),
    "text in the last row": (f"x,y\n{MANY}#DIV/0!,#DIV/0!\n", "line 202: '#DIV/0!'"),
    "text in the first row": (f"x,y\nabout 12,3\n{MANY}", "line 2: 'about 12' in column 'x'"),
    "a garbled first row": ("x\nabout 12\n1\n2\n", "line 2: 'about 12'"),
    "full-width digits": ("x,y\n1,１．５\n2,２０\n", "line 2: .* has full-width digits"),
    "dashes": ("x,y\n1,-\n2,-\n3,-\n4,5\n", "line 2: '-' in column 'y'"),
    "a lone unit": (f"x,y\n{MANY}5,6%\n{MANY}", "line 202: '6%'.*plain numbers"),
    "a missing unit": ("x,y\n1,5%\n2,6%\n3,0.07\n", "line 4: '0.07'.*have %"),
    "lines inside quotes count": ('x,y,t\n1,2,"a\r\nb\nc"\r\n\r\n3,4,d\n5,no,e\n', "line 7: 'no'"),
    "too few": (f"x,y\n{MANY}7\n{MANY}", "line 202: 1 field where there should be 2"),
    "too many": (f"x,y\n{MANY}7,1,000\n{MANY}", "line 202: 3 fields where there should be 2"),
    "too few first": ("x,y,z\n1,2\n" + "3,4,5\n" * 3, "line 2: 2 fields"),
    "too few throughout": (f"x,y,z,w\n{MANY}", "line 2: 2 fields where there should be 4"),
    "too many throughout": ("x,y\n1,2,5\n1,3,5\n2,4,5\n", "line 2: 3 fields"),
    "short with a space": ("x y z\n1 2 3\n4 5 \n6 7 8\n", "line 3: 2 fields"),
    "short last line": ("t,x,y\na,1,2\nb,3,4\nc,5", "line 4: 2 fields.*cut short"),
    "open quote": (f'x,y\n{MANY}1,"2\n{MANY}', "line 202: a quote is opened"),
    "open quote, closed by the next": ('x,t,y\n1,a,2\n3,"b,4\n5,"c",6\n7,d,8\n', "line 3: a quote"),
    "three-digit groups": ("x;y\n1;1.234\n2;2.345\n", r"line 2: '1.234' in column 'y'.*decimal="),
    "contradicted mark": ("x;y\n1;1,5\n2;2,5\n3;3.5\n", r"line 4: '3.5'.*decimal="),
    "bad groups": ('x,y\n1,2.5\n2,"1,23.5"\n3,4.5\n', "line 3: '1,23.5'"),
    "numbered header": ("0,1,2\n5,6,7\n8,9,9\n", r"line 1: '0,1,2'.*header=True"),
    "years over years": ("Kim,2019,2020\nLee,2011,2018\n", r"line 1: .*header=True"),
    "two tables": ("t,y\na,5\n\nt,y\nb,3\nc,4\n", "line 4: 'y' in column 'y'"),
    "empty": ("", "is empty"),
    "blank": ("\ufeff\n \n", "is empty"),
    "header alone": ("x,y\n\n", "header but no rows"),
    "comments alone": ("# x y\n# none\n", "comments and no rows"),
    "xlsx": (b"PK\x03\x04\x14\0", "spreadsheet"),
    "xls": (b"\xd0\xcf\x11\xe0\xa1\xb1", "spreadsheet"),
    "Stata": (b"<stata_dta><header><release>118", "a Stata file"),
    "old Stata": (b"\x72\x02\x01\0\x03\0", "a Stata file"),
    "SPSS": (b"$FL2@(#) IBM SPSS\0\0", "an SPSS file"),
    "SAS": (bytes(12) + b"\xc2\xea\x81\x60\xb3", "a SAS file"),
    "SAS transport": (b"HEADER RECORD*******LIBRARY HEADER RECORD", "a SAS file"),
    "binary": (b"\x89PNG\r\n\x1a\n\0\0", "binary file"),
    "UTF-16": ("x,y\n1,2\n".encode("utf-16"), 'encoding="utf-16"'),
    "undecodable name": ("x,°C\n1,2\n".encode("latin-1"), "encoding="),
    "labelled totals": ("t,x,y\na,1,2\nb,3,4\n합계,4,6\n", r"line 4: '합계,4,6'.*totals=\"drop\""),
    "totals first": ("t,x,y\nTotal,4,6\na,1,2\nb,3,4\n", "line 2: 'Total,4,6' is labelled"),
    "bare totals": (f"x,y\n{MANY}20100,401\n", "line 202: '20100,401' is the total"),
    "bare totals first": (f"x,y\n20100,401\n{MANY}", "line 2: '20100,401' is the total"),
    "means": ("t,x,y\na,1,2\nb,3,4\nAverage,2,3\n", "line 4: 'Average,2,3' is labelled"),
    "means of groups and of all": (
        "t,x\na,1\nb,3\nAverage,2\nc,5\nd,7\nAverage,6\nAverage,4\n",
        "line 8: 'Average,4' sums up the other rows; delete those with its label",
    ),
    "totals over means": (
        "t,x\na,1\nb,3\nTotal,4\nMean,2\nn,2\n",
        "line 4: 'Total,4' is labelled.*line 6: 'n,2'",
    ),
    "totals at both ends": ("t,x\nTotal,4\na,1\nb,3\nTotal,4\n", "line 2: 'Total,4' .*line 5"),
    "joined files": (f"x,y\n{MANY}x,y\n{MANY}", "line 202: 'x' in column 'x' repeats the header"),
    "totals in Dutch": ("t,x\na,1\nb,3\nTotaal,4\n", "line 4: 'Totaal,4' is labelled"),
    "last row typed with a space": ("x,y\n1,2\n3,4\n\n5 6\n", "line 5: 1 field"),
    "last row with semicolons": ("t,x,y\na,1,2\nb,3,4\nCharlie;5;6\n", "line 4: 1 field"),
    "last row with a point": ("x,y\n1,2\n3,4\n5.5.6\n", "line 4: 1 field"),
    "last row in words": ("x,y\n1,2\n3,4\nabout 5,\n", "line 4: 'about 5'"),
    "first row with a semicolon": ("1;2\n3,4\n5,6\n7,9\n", "line 1: '1;2' could be a row.*skip="),
    "rows like details": ("a,1,\nb,2,\n\nd,4,5\ne,5,6\n", "line 1: 'a,1' could be a row"),
    "a dash is no name": ("a,1,-\nb,2,3\nc,4,5\n", "line 1: '-' in column 'x2'"),
    "dashes after a gap": ("t,x,y\n\na,-,-\nb,5,6\nc,7,8\n", "line 3: '-' in column 'x'"),
    "double spacing": ("t,x\r\r\na,1\r\r\nb,no\r\r\nc,5\r\r\nd,5\r\r\n", "'no' in column 'x'"),
    "bare thousands": ("price,area\n1,200,30\n2,500,60\n4,800,90\n", "line 2: 3 fields"),
    "fractions are no row names": ("x y\n1.5 2 7\n4.2 5 1\n", "line 2: 3 fields"),
    "label in a numeric column": (f"x,y\n{MANY}Total,401\n", "line 202: 'Total,401'.*totals="),
}


@pytest.mark.parametrize("text", SAME.values(), ids=SAME)
def test_same_as_the_clean_file(text):
    source = opened(text)
    assert read(source) == CLEAN
    assert source.notes == []


@pytest.mark.parametrize(("text", "noted"), NOTED.values(), ids=NOTED)
def test_same_with_a_note(text, noted):
    source = opened(text)
    assert read(source) == CLEAN
    assert noted in " ".join(source.notes)


@pytest.mark.parametrize(("text", "message"), REFUSED.values(), ids=REFUSED)
def test_refused_with_the_cause(text, message):
    with pytest.raises(GramfitError, match=message):
        read(opened(text))
    with tiny_buffers(), pytest.raises(GramfitError, match=message):
        read(opened(text))


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("x;y\n1;1.234\n", {"decimal": ","}, {"x": [1], "y": [1234]}),
        ("x;y\n1;1.234\n", {"decimal": "."}, {"x": [1], "y": [1.234]}),
        ("x\ty\n1\t1,234\n2\t1.234\n", {"decimal": "."}, {"x": [1, 2], "y": [1234, 1.234]}),
        ("x\n $(2.50)\n($3)\n $-   \n$ (4)\n$5\n", {}, {"x": [-2.5, -3, 0, -4, 5]}),
        ("x;y\n2,50-;US $3\n1,00;US $ –\n", {}, {"x": [-2.5, 1], "y": [3, 0]}),
        ("x;y\n(2,50 €);(7)\n- €;8\n", {}, {"x": [-2.5, 0], "y": [-7, 8]}),
        ("a,b,c,x\n(1),RM1,A1,1\n(2),RM2,A2,2\n", {}, {"x": [1, 2]}),
        ('x,t\n1,"Flat 2\n12 High St, York"\n2,b\n', {}, {"x": [1, 2]}),
        ("t,x\n#N/A,1\nb,2\n#REF!,3\nc,4\n", {}, {"x": [1, 2, 3, 4]}),
        (
            "// a\nx,y\n//0,0\n1,2\n // b\n3,4\n//5,6\n",
            {"comment": "//"},
            {"x": [1, 3], "y": [2, 4]},
        ),
        ("# x y\n1 2\n# 8 9\n3 4\n", {"comment": "#"}, {"x": [1, 3], "y": [2, 4]}),
        ('x,y\n1,2\n3,4\nno,"rows\n', {"rows": 2}, {"x": [1, 3], "y": [2, 4]}),
        ("v,d,x\nv1.10,0.25 mg,1\nv1.20,0.50 mg,2\n", {}, {"x": [1, 2]}),
        ("u,x\n//a.org,1\n//b.org,2\n", {}, {"x": [1, 2]}),
        ("x\n1,5\n2\n", {}, {"x": [1.5, 2]}),
        ("floor area\n50\n60\n", {}, {"floor area": [50, 60]}),
        ("x:y\n1:2\n", {"sep": ":"}, {"x": [1], "y": [2]}),
        ('t,y\n"a,2\nb",3\n', {"quote": ""}, {"y": [2, 3]}),
        ("t,y\n'a,b',2\n", {"quote": "'"}, {"y": [2]}),
        ("0,1\n5,6\n", {"header": True}, {"0": [5], "1": [6]}),
        ("0,1\n5,6\n", {"header": False}, {"x0": [0, 5], "x1": [1, 6]}),
        ("Title\n3,1\n5,6\n", {"sep": ","}, {"x0": [3, 5], "x1": [1, 6]}),
        ("x y\n1 234\n2 345\n", {}, {"x": [1, 2], "y": [234, 345]}),
        ("NA,NA\n3,1\n5,6\n", {}, {"x0": [None, 3, 5], "x1": [None, 1, 6]}),
        ("Title\n#\nx,y\n1,2\n", {"skip": 1}, {"x": [1], "y": [2]}),
        ("a,1\nb,2\n", {}, {"x1": [1, 2]}),
        ("id,2019,2020\n1,5,6\n2,7,8\n", {}, {"id": [1, 2], "2019": [5, 7], "2020": [6, 8]}),
        ("a,b\n\nx,y\nm,kg\n1,2\n", {"skip": 3}, {"m": [1], "kg": [2]}),
        ("x,y\n1,2\n3,4\n\nn,2,rows\n", {"footer": 1}, {"x": [1, 3], "y": [2, 4]}),
        ("x,y\nTRUE,1\nfalse,2\n", {}, {"x": [1, 0], "y": [1, 2]}),
        ("x\n-999\n-999.0\n***\n5\n", {"na": [-999, "***"]}, {"x": [None, None, None, 5]}),
        ("x;y\n-200,0;1,5\n3;2\n", {"na": "-200"}, {"x": [None, 3], "y": [1.5, 2]}),
        ("x\nno\nno\nno\n5\n", {"na": "no"}, {"x": [None, None, None, 5]}),
        ('x,y\n1,"12,34,567"\n2,1.5\n', {}, {"x": [1, 2], "y": [1234567, 1.5]}),
        ("x,y\n1,inf\n2,-Infinity\n", {}, {"x": [1, 2], "y": [math.inf, -math.inf]}),
    ],
)
def test_options_and_other_tables(text, options, expected):
    assert read(opened(text, **options)) == expected


@pytest.mark.parametrize(
    "options",
    [
        *({"sep": sep} for sep in ("", "ab", "1", "\n", "é", 3)),
        *({"header": 0}, {"decimal": ";"}, {"skip": -1}, {"totals": "yes"}, {"quote": "x"}),
        *({"na": "-9,-8"}, {"rows": 0}, {"comment": 1}),
        *({"encoding": "hex"}, {"encoding": "klingon"}, {"date_format": "dd/mm"}, {"text": "z"}),
    ],
)
def test_a_bad_option_is_named(options):
    with pytest.raises(GramfitError, match=f"^{next(iter(options))} "):
        opened("x,y\n1,2\n", **options)


def test_missing_markers():
    markers = ["", "NA", "N/A", "NaN", "null", "None", "#N/A", "?", ".", " n/a ", '""']
    source = opened(
        "x,t,i\n" + "".join(f"{marker},{marker},1\n" for marker in markers) + "5,b,1", text="t"
    )
    table = read(source, ["x"], ["t"])
    assert table["x"] == [None] * len(markers) + [5]
    assert table["t"] == [marker if marker == "None" else None for marker in markers] + ["b"]


@pytest.mark.parametrize(("late", "value"), [("1,5", 1.5), ("1.5", 1.5), ("1.234,5", 1234.5)])
def test_a_head_of_integers_defers_the_decimal_mark(late, value):
    rows = MANY.replace(",", ";")
    with tiny_buffers():
        assert read(opened(f"x;y\n{rows}7;{late}\n{rows}"))["y"][200] == value
        other = "2.5" if "," in late else "2,5"
        with pytest.raises(GramfitError, match=f"line 403: '{other}'.*decimal="):
            read(opened(f"x;y\n{rows}7;{late}\n{rows}8;{other}\n{rows}"))


def test_late_fractions_are_not_read_as_integers():
    text = "x,y\n" + "0,0\n1,1\n" * 15_000 + "0,0\n1,1.4\n" * 15_000
    assert gramfit.fit(opened(text), "y").coef == pytest.approx([0, 6 / 5], abs=1e-14)


@pytest.mark.filterwarnings("ignore:left out")
def test_a_column_that_starts_late_is_found():
    text = "x,y,late,kind,never\n" + MANY.replace("\n", ",,,\n")
    text += "".join(f"{i},{i + 2 * (i % 3)},{i % 3},{'ab'[i % 2]},\n" for i in range(9))
    with tiny_buffers(), pytest.warns(gramfit.GramfitWarning, match="200"):
        source = opened(text)
        assert gramfit.fit(source, "y").slopes == pytest.approx([1, 2])
    assert [field.kind for field in source.fields[2:]] == ["number", "text", "empty"]


@pytest.mark.parametrize(
    ("row", "is_first"), [("Total,401\n", True), ("Total,401\n", False), ("20100,401\n", False)]
)
def test_totals_are_dropped_on_request(row, is_first):
    text = f"x,y\n{row}{MANY}" if is_first else f"x,y\n{MANY}{row}Source: us\n"
    expected = read(opened(f"x,y\n{MANY}"))
    assert read(opened(text, totals="drop")) == expected
    with tiny_buffers(piece=256):
        source = opened(text, totals="drop")
        assert read(source) == expected
    assert any("row of totals" in note for note in source.notes)


def test_a_first_row_of_totals_without_a_label():
    text = f"x,y\n20100,401\n{MANY}"
    assert read(opened(text, totals="drop")) == read(opened(f"x,y\n{MANY}"))
    with tiny_buffers(), pytest.raises(GramfitError, match=r"line 2: .*label it as such"):
        read(opened(text, totals="drop"))


def test_subtotals_are_dropped_all_through_a_long_file():
    plain = "".join(f"shop,{i},{i * i % 7}\n" for i in range(90))
    text = "t,x,y\n" + "".join(f"{plain}{region} Total,9,9\n" for region in "ABC") + plain
    for threads in 1, 3:
        with tiny_buffers(piece=256):
            source = opened(text, totals="drop")
            assert read(source, threads=threads) == read(opened("t,x,y\n" + 4 * plain))
        assert source.notes == ["left out 3 rows of totals, the first on line 92: 'A Total,9,9'"]


@pytest.mark.parametrize(
    "rows",
    [
        "average,a,1\npoor,b,2\naverage,c,4\n",
        "a,Total,1\nb,Total,2\nc,Total,3\n",
        "a,b,1\nSC,c,7\nSD,d,2\nStandard Oil,e,4\n",
        "a,b,1\nSummer,consumer,2\nMax,totally,3\n",
        "Heat,crime,1\nTotal Recall,action,2\n" + "Up,family,3\n" * 5,
        'a,"Population, total",1\nb,GDP,2\n' * 2,
    ],
)
def test_labels_that_do_not_sum_up(rows):
    assert len(read(opened(f"t,u,x\n{rows}"))["x"]) == rows.count("\n")


def test_what_is_not_a_row_of_totals():
    assert read(opened(f"x,y\n{MANY}20100,401\n", totals="keep"))["x"][-1] == 20100
    assert len(read(opened(f"x,y\n{MANY}", totals="drop"))["x"]) == 200
    assert read(opened("x,y\n1,2\n2,4\n3,6\n"))["y"] == [2, 4, 6]
    assert len(read(opened("x,y\n" + "0,0\n" * 20))["y"]) == 20


def test_names_are_trimmed_and_matched():
    name = unicodedata.normalize("NFD", "면적")
    source = opened(f'," Net\n  Rent ",{name},x,x\n1,5,1,0,0\n2,7,2,0,0\n3,9,3,0,0\n')
    assert [field.name for field in source.fields] == ["", "Net Rent", name, "x", "x"]
    assert gramfit.fit(source, "net rent", ["면적"]).coef == pytest.approx([3, 2])
    with pytest.raises(GramfitError, match="2 columns are named 'x'"):
        gramfit.fit(source, "net rent", ["x"])


@pytest.mark.parametrize(
    ("head", "skip"),
    [("Size,Price\nx,y\n", 1), ("Title\nx,y\n\nm,kg\n", 1), ("a,b\nc,d\nX,Y\n", 2)],
)
def test_a_name_in_another_row_of_the_header_is_pointed_out(head, skip):
    with pytest.raises(GramfitError, match=f"no column 'y'; .* line {skip + 1} .* skip={skip} "):
        gramfit.fit(opened(head + ROWS), "y")


def test_levels_in_full_width_letters_are_warned_of():
    with pytest.warns(gramfit.GramfitWarning, match="character width.*'A', 'Ａ'"):
        model = gramfit.fit(opened("g,y\nA,1\nＡ,2\nb,3\nb,5\n"), "y", "g")
    assert len(model.coef) == 3


def test_levels():
    decomposed = unicodedata.normalize("NFD", "é")
    text = f't,n,d\n é ,1,2020-01-02\n"{decomposed}",1.0,2020-01-02T03:04\n"a""b",2.5,\n'
    text += "c,9007199254740993,NA\nc,9007199254740992,NA\n"
    table = read(opened(text), [], ["t", "n", "d"])
    assert table["t"] == ["é", "é", 'a"b', "c", "c"]
    assert table["n"] == [1, 1, 2.5, 9007199254740993, 9007199254740992]
    assert str(table["d"][0]) == "2020-01-02"
    assert table["d"][1].isoformat().startswith("2020-01-02T03:04")
    assert read(opened("zip\n007\n7\n", text="zip"), [], ["zip"]) == {"zip": ["007", "7"]}


def test_iso_dates_are_days_since_1970():
    days = {
        "1970-01-02": 1,
        "1969-12-31T12:00": -0.5,
        "2000-02-29 06:00:00": 11016.25,
        "2000-03-01T00:00:00.5Z": (11017 * 86400 + 0.5) / 86400,
        "2024-01-01T09:00:00+09:00": 19723,
        "2023-12-31T18:00-0600": 19723,
        "2024-01": 19723,
    }
    source = opened("when,y\n" + "".join(f"{text},1\n" for text in days))
    assert source.fields[0].kind == "date"
    assert read(source, ["when"])["when"] == list(days.values())
    with pytest.raises(GramfitError, match="line 4: '2023-02-29'"):
        read(opened("d\n2023-02-27\n2023-02-28\n2023-02-29\n"), ["d"])


@pytest.mark.parametrize(
    ("text", "pattern"),
    [
        ("02/01/1970", "%d/%m/%Y"),
        ("1/2/70 0:00", "%m/%d/%y %H:%M"),
        ("02.01.1970", "%d.%m.%Y"),
        ("1970/01/02", "%Y/%m/%d"),
        ("1970. 1. 2.", "%Y. %m. %d."),
        ("1970년 1월 2일", "%Y년 %m월 %d일"),
        ("02/01/1970 09:00:00.000 +0900", "%d/%m/%Y %H:%M:%S.%f %z"),
        ("1/2/1970 12:00 AM", "%m/%d/%Y %I:%M %p"),
        ("2-Jan-70", "%d-%b-%y"),
        ("January 2, 1970", "%B %d, %Y"),
    ],
)
def test_other_dates_need_a_format(text, pattern):
    file = f'd,y\n"{text}",1\n,2\n'
    assert read(opened(file)) == {"y": [1, 2]}
    for numbers, labels in (["d"], []), ([], ["d"]):
        with pytest.raises(GramfitError, match=r"line 2: .* column 'd' .*date_format="):
            read(opened(file), numbers, labels)
    assert read(opened(file, date_format=pattern), ["d"]) == {"d": [1, None]}


@pytest.mark.parametrize("wrong", ["30/02/2024", "01/02/24", "01/13/2024", "01/02/2024 x"])
def test_a_date_that_does_not_fit_the_format(wrong):
    with pytest.raises(GramfitError, match=f"line 4: '{wrong}' .* in the format"):
        read(opened(f"d,y\n01/02/2024,1\n02/02/2024,1\n{wrong},1\n", date_format="%d/%m/%Y"), ["d"])


def test_a_format_of_digits_leaves_other_numbers_alone():
    source = opened("d,y\n19700102,202011\n", date_format="%Y%m%d")
    assert read(source, ["d", "y"]) == {"d": [1], "y": [202011]}


@pytest.mark.parametrize("encoding", ["cp949", "utf-16", "utf-8-sig"])
def test_encodings(encoding):
    text = "구,값\n" + "강남구,1\n똠방,2\n" * 100
    with tiny_buffers():
        table = read(opened(text.encode(encoding), encoding=encoding), ["값"], ["구"])
    assert table == {"값": [1, 2] * 100, "구": ["강남구", "똠방"] * 100}


def test_undecodable_text_matters_only_where_it_is_needed():
    text = "town,°C,y\nBonn,1,5\nKöln,2,7\n".encode("latin-1")
    assert read(opened(text), ["y"]) == {"y": [5, 7]}
    with pytest.raises(GramfitError, match=r"line 3: .* column 'town' .*encoding="):
        read(opened(text), [], ["town"])
    with pytest.raises(GramfitError, match="encoding="):
        gramfit.fit(opened(text), "y", ["°C"])
