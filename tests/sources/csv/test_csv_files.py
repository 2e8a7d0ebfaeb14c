"""Where text comes from and goes to: archives, pipes, several files, limits and failures."""

import bz2
import errno
import gzip
import io
import lzma
import os
import pickle
import re
import sys
import threading
import tracemalloc
import zlib

import numpy as np
import pytest
from csv_tools import opened, read, tiny_buffers

import gramfit
from gramfit import GramfitError
from gramfit.errors import RowError
from gramfit.sources.csv import records
from gramfit.sources.csv.writing import write_with
from gramfit.sources.opening import open_source
from gramfit.sources.protocol import Request
from gramfit.support import progress

TABLE = {"x": list(range(500)), "y": [i * i % 11 / 4 for i in range(500)]}
TEXT = ("x,y\n" + "".join(f"{x},{y}\n" for x, y in zip(*TABLE.values(), strict=True))).encode()


@pytest.fixture
def saved(tmp_path):
    def save(text, name="data.csv"):
        (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
        return tmp_path / name

    return save


class Pipe(io.RawIOBase):
    """Cannot seek, and gives a few bytes at a time."""

    def __init__(self, data):
        self.data = io.BytesIO(data)

    def readinto(self, view):
        return self.data.readinto(memoryview(view)[:7])


def test_a_truncated_gzip_gives_a_line_close_to_the_break(saved):
    packed = gzip.compress(b"x,y\n" + b"".join(b"%d,%d\n" % (i, i * i) for i in range(9000)))[
        :20000
    ]
    n_whole = zlib.decompressobj(31).decompress(packed).count(b"\n")
    with pytest.raises(GramfitError, match="cut short") as caught:
        read(gramfit.csv(saved(packed)))
    assert 0.97 * n_whole < int(re.search(r"line (\d+)", str(caught.value))[1]) <= n_whole + 1


@pytest.mark.parametrize("packer", [gzip, bz2, lzma])
def test_archives(packer, saved):
    packed = packer.compress(TEXT)
    with tiny_buffers():
        source = gramfit.csv(saved(packed))
        assert read(source) == read(source) == read(gramfit.csv(Pipe(packed))) == TABLE
    with pytest.raises(GramfitError, match=r"data.csv, line \d+: the archive is cut short"):
        read(gramfit.csv(saved(packed[:-20])))
    with pytest.raises(GramfitError, match=r"data.csv"):
        read(gramfit.csv(saved(packed[:-30] + bytes(30))))


@pytest.mark.parametrize("packer", [gzip, bz2, lzma])
def test_every_stream_of_an_archive_is_read_or_it_is_an_error(packer, saved):
    first, second = packer.compress(TEXT[:2000]), packer.compress(TEXT[2000:])
    for padding in b"", bytes(4), bytes(200_000):
        assert read(gramfit.csv(saved(first + padding + second + padding))) == TABLE
    assert read(gramfit.csv(Pipe(first + bytes(8) + packer.compress(b"") + second))) == TABLE
    flipped = [second[:at] + bytes([second[at] ^ 85]) + second[at + 1 :] for at in (0, 2, 40, -6)]
    for damaged in *flipped, second[:1], second[:-1], b"4,5\n" * 9:
        with pytest.raises(GramfitError, match=r"line \d+: the archive is (damaged|cut short)"):
            read(gramfit.csv(saved(first + damaged)))


@pytest.mark.parametrize("packer", [gzip, bz2, lzma])
def test_streams_that_unpack_to_many_megabytes(packer):
    stream = packer.compress(b"1,2\n3,5\n" * 300_000)
    assert gramfit.fit(io.BytesIO(packer.compress(b"x,y\n") + 2 * stream), "y").n == 1_200_000


def test_standard_input_is_read_once(monkeypatch):
    monkeypatch.setattr(sys, "stdin", Pipe(TEXT))
    with tiny_buffers():
        source = gramfit.csv("-")
        assert not source.rereadable
        assert read(source) == TABLE
    with pytest.raises(GramfitError, match="standard input can be read only once"):
        read(source)


def test_a_column_that_starts_late_in_a_pipe_is_not_silently_left_out():
    text = b"x,y,late\n" + b"1,2,\n" * 300 + b"1,2,1\n2,5,2\n3,6,2\n5,9,3\n"
    with tiny_buffers():
        with pytest.raises(GramfitError, match='numeric="late"'):
            gramfit.fit(Pipe(text), "y")
        assert gramfit.fit(Pipe(text), "y", "x").n == 304


def test_a_named_pipe(tmp_path):
    os.mkfifo(path := tmp_path / "pipe")
    writer = threading.Thread(target=path.write_bytes, args=[TEXT], daemon=True)
    writer.start()
    assert read(open_source(path)) == TABLE
    writer.join()


def test_open_files_are_read_from_where_they_stand_and_left_open():
    for file in io.BytesIO(b"1,2\n" + TEXT), io.StringIO("1,2\n" + TEXT.decode()):
        file.readline()
        source = gramfit.csv(file)
        assert read(source) == read(source) == TABLE
        assert not file.closed


def test_a_file_with_nothing_above_its_first_row(saved):
    with tiny_buffers(piece=16, last=8, look_behind=200):
        assert read(gramfit.csv(saved(TEXT[8:].lstrip(b"0\n"))))["x0"] == TABLE["x"][1:]


def test_a_source_of_paths_pickles(saved):
    assert read(pickle.loads(pickle.dumps(gramfit.csv(saved(TEXT))))) == TABLE


def test_several_files_are_one_table(saved):
    paths = [
        saved("x,y,t\n1,,a\n2,,b\n", "a.csv"),
        saved(gzip.compress(b"T;Y ;more;x\n7;1,5;0;3\n"), "b.csv.gz"),
        saved("y\tx\tt\n1,234\t4\ta\n", "c.tsv"),
    ]
    expected = {"x": [1, 2, 3, 4], "y": [None, None, 1.5, 1.234], "t": ["a", "b", "7", "a"]}
    assert read(gramfit.csv(paths), ["x", "y"], ["t"]) == expected
    with pytest.raises(GramfitError, match=r"f.csv, line 2: '0.07'.*have %"):
        read(gramfit.csv([saved("x\n5%\n", "e.csv"), saved("x\n0.07\n", "f.csv")]))
    lacking = gramfit.csv([paths[0], saved("x,z\n5,6\n", "d.csv")])
    assert read(lacking, ["x"]) == {"x": [1, 2, 5]}
    with pytest.raises(GramfitError, match=r"d.csv must have one column 'y'"):
        read(lacking, ["y"])


def test_a_decimal_mark_does_not_pass_between_commas_and_semicolons(saved):
    german, english = saved("x;y\n1;5,5\n", "de.csv"), saved("x,y\n1,5.5\n", "en.csv")
    assert read(gramfit.csv([german, saved('x,y\n3,"1,200"\n')]))["y"] == [5.5, 1200]
    doubtful = saved("x;y\n3;1,200\n")
    assert read(gramfit.csv([german, doubtful]))["y"] == [5.5, 1.2]
    with pytest.raises(GramfitError, match=r"line 2: '1,200'.*decimal="):
        read(gramfit.csv([english, doubtful]))


def test_files_without_headers_must_be_equally_wide(saved):
    with pytest.raises(GramfitError, match=r"b.csv has 3 columns and .* has 2"):
        gramfit.csv([saved("1,5\n2,7\n"), saved("3,9,1\n4,1,2\n", "b.csv")])


def test_a_long_record_within_the_limit():
    text = "x,t\r\n" + "1,a\r\n" * 200 + f'2,"{"b," * 500}"\r\n' + "3,c\r\n" * 200
    with tiny_buffers():
        table = read(opened(text), ["x"], ["t"])
        assert (table["x"], table["t"][200]) == ([1] * 200 + [2] + [3] * 200, "b," * 500)
        with pytest.raises(GramfitError, match="line 403: 'no'"):
            read(opened(text + "no,4\r\n"))


def test_a_fault_in_a_row_is_given_its_file_and_line(saved):
    def work(block):
        if len(found := np.flatnonzero(block.numbers[0][:, 0] == 300)):
            raise RowError(int(found[0]), "too heavy")

    source = gramfit.csv([saved("x\n1\n", "a.csv"), saved(b"Title\r\n\r\n" + TEXT, "b.csv")])
    with tiny_buffers(), pytest.raises(GramfitError, match=r"b.csv, line 304: too heavy"):
        list(source.scan(Request([0]), work, 3))


def test_blocks_have_the_rows_asked_for(saved):
    with tiny_buffers():
        sizes = list(gramfit.csv(saved(TEXT)).scan(Request([0], (), 100), lambda b: b.n_rows, 2))
    assert sum(sizes) == 500
    assert min(sizes[:-1]) > 75


def test_paths_that_cannot_be_read(tmp_path):
    with pytest.raises(GramfitError, match=r"cannot read .*nothing.csv: No such file"):
        gramfit.csv(tmp_path / "nothing.csv")
    with pytest.raises(GramfitError, match="Is a directory"):
        gramfit.csv(tmp_path)


def test_a_file_that_shrinks_or_is_replaced(saved):
    source = gramfit.csv(path := saved(TEXT))
    with tiny_buffers(), pytest.raises(GramfitError, match="shrank"):
        list(source.scan(Request([0]), lambda _: os.truncate(path, 1000), 2))
    saved(TEXT.replace(b"x,y", b"y,x"))
    with pytest.raises(GramfitError, match="changed"):
        read(source)


def test_limits(monkeypatch):
    with pytest.raises(GramfitError, match="past the limit of 100,000"):
        opened("a," * 100_000 + "a\n" + "1," * 100_000 + "1\n")
    monkeypatch.setattr(records, "MAX_RECORD_BYTES", 1000)
    endless = Pipe(TEXT + b'1,"' + b"x\n" * 100_000)
    with tiny_buffers(), pytest.raises(GramfitError, match="line 502: the record is longer"):
        read(gramfit.csv(endless))
    assert endless.data.tell() < 20_000


@pytest.mark.parametrize(
    ("above", "line"), [(b"", 1), (b"x,y\n", 2), (TEXT, 502)], ids=["alone", "first", "late"]
)
def test_an_endless_line_is_refused_in_little_memory(above, line, saved):
    path = saved(above + b"1," * 12_000_000)
    tracemalloc.start()
    try:
        with pytest.raises(GramfitError, match=f"line {line}: the record is longer"):
            read(gramfit.csv(path), threads=1)
        assert tracemalloc.get_traced_memory()[1] < 6 * records.MAX_RECORD_BYTES
    finally:
        tracemalloc.stop()


def written(source, names=("half",), out=None, decimal=None):
    out = out or io.BytesIO()
    x = [field.name for field in source.fields].index("x")
    write_with(
        source, Request([x]), lambda block: block.numbers[0] / 2, names, out, 2, decimal=decimal
    )
    return out.getvalue()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('t,x\n"a,\nb", 1\n\nc,\n', 't,x,half\n"a,\nb", 1,0.5\nc,,\n'),
        ("\ufeffTitle\r\nx;t\r\n1,5;a\r\nSource: us", "\ufeffx;t;half\r\n1,5;a;0,75\r\n"),
        ('x,t\n"1,5",a\n', 'x,t,half\n"1,5",a,"0,75"\n'),
        ("x t\n1  a \nNA b\n", "x t half\n1  a 0.5\nNA b NA\n"),
        ("x,y,\n1,2\n3,4\n", "x,y,,half\n1,2,,0.5\n3,4,,1.5\n"),
        ("x,y\n1,2,\n3,4,\n", "x,y,half\n1,2,0.5\n3,4,1.5\n"),
        ("x\n1\n", "x,half\n1,0.5\n"),
        ("t,x\na,1\nb,2\nTotal,3\n", "t,x,half\na,1,0.5\nb,2,1\nTotal,3,1.5\n"),
    ],
)
def test_rows_are_written_in_their_own_style(text, expected):
    assert written(opened(text)).decode() == expected


@pytest.mark.parametrize(
    ("text", "fitted_on", "row"),
    [
        ("x;t\n1;a\n", None, "1;a;0,5"),
        ("x;t\n1;a\n", ".", "1;a;0.5"),
        ("x;t\n1;2.5\n", ",", "1;2.5;0.5"),
        ("x\tt\n1\ta\n", None, "1\ta\t0.5"),
        ("x\tt\n1\ta\n", ",", "1\ta\t0,5"),
        ("x\tt\n1.250\ta\n", ",", "1.250\ta\t0.625"),
        ("x,t\n1,a\n", ",", "1,a,0.5"),
        ("x\n1\n", ",", "1;0,5"),
    ],
)
def test_the_decimal_mark_of_a_file_that_shows_none(text, fitted_on, row):
    assert written(opened(text), decimal=fitted_on).decode().splitlines()[1] == row


def test_rows_are_written_in_their_own_encoding_and_the_first_files_order(saved):
    paths = [saved("구,x\n가,1\n".encode("cp949")), saved("x,구\n3,나\n".encode("cp949"), "b.csv")]
    text = written(gramfit.csv(paths, encoding="cp949"), ['a,"b"']).decode("cp949")
    assert text == '구,x,"a,""b"""\n가,1,0.5\n나,3,1.5\n'
    with pytest.raises(GramfitError, match="cannot be written as one table"):
        written(gramfit.csv([saved("x,y\n1,2\n"), saved("x;y\n1;2\n", "b.csv")]))


def test_written_numbers_read_back_exactly_and_in_order():
    values = np.random.default_rng(0).integers(0, 0x7FF << 52, 3000).view(np.float64)
    with tiny_buffers(piece=500):
        text = written(opened("x\n" + "\n".join(map(repr, values.tolist()))))
    assert [float(line.split(b",")[1]) for line in text.split()[1:]] == (values / 2).tolist()


def test_other_sources_give_the_new_columns_alone():
    assert written(open_source({"x": [1, None, 3]})) == b"half\n0.5\nNA\n1.5\n"


def test_a_failure_to_write_is_raised():
    class Full(io.BytesIO):
        def write(self, data):
            if self.tell() > 1000:
                raise OSError(errno.ENOSPC, "No space left on device")
            return super().write(data[:10])

    with tiny_buffers(), pytest.raises(OSError, match="No space"):
        written(opened(TEXT), out=Full())


@pytest.mark.parametrize(("is_terminal", "delay"), [(True, 0), (True, 60), (False, 0)])
def test_progress_shows_only_on_a_terminal_after_a_delay(is_terminal, delay, saved, monkeypatch):
    screen = io.StringIO()
    screen.isatty = lambda: is_terminal
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setattr(progress, "DELAY_SECONDS", delay)
    with tiny_buffers(), progress.shown():
        assert read(gramfit.csv(saved(TEXT))) == TABLE
    assert ("kB" in screen.getvalue()) == (is_terminal and not delay)
