"""Seeded random files, against Python's `csv` and `float`."""

import csv
import io
import math
import random
import re
import struct
from decimal import Decimal, localcontext

import numpy as np
import pytest
from csv_tools import opened, read, tiny_buffers

import gramfit
from gramfit import GramfitError
from gramfit.sources.csv.records import Records

pytestmark = pytest.mark.kernel


def any_double(rng):
    value = struct.unpack("d", rng.randbytes(8))[0]
    return value if math.isfinite(value) else 0.0


def digits(rng, most):
    return "".join(rng.choices("0123456789", k=rng.randint(0, most)))


def loose(rng, most):
    text = digits(rng, most) + rng.choice(["", "."]) + digits(rng, most)
    return rng.choice(["", "", "-", "+"]) + (text if text.strip(".") else "0")


def near_tie(rng):
    """The halfway point between two doubles, cut to 17 to 24 digits."""
    value = rng.uniform(1, 10) * 10.0 ** rng.randint(-20, 24)
    with localcontext(prec=200):
        middle = (Decimal(value) + Decimal(math.nextafter(value, math.inf))) / 2
        return f"{middle:.{rng.randint(16, 23)}e}"


def in_full(rng):
    """Mostly a long number with an early mark, often near a tie; now and then anything else."""
    if rng.random() < 0.02:
        return rng.choice([loose(rng, 2), loose(rng, 14), near_tie(rng), "-0.0", "-.5", "5."])
    value = rng.uniform(-1, 1) * 10.0 ** rng.randint(-3, 6)
    with localcontext(prec=200):
        middle = (Decimal(value) + Decimal(math.nextafter(value, math.inf))) / 2
    return f"{rng.choice([middle, value]):.30f}"[: rng.randint(16, 24)]


SPELLINGS = {
    "integers": lambda rng: str(rng.randint(-(10**8) + 1, 10**8 - 1) // 10 ** rng.randint(0, 7)),
    "long integers": lambda rng: str(rng.getrandbits(rng.randint(50, 80))),
    "one word": lambda rng: loose(rng, 3),
    "two words": lambda rng: loose(rng, 7),
    "three words and more": lambda rng: loose(rng, 14),
    "repr": lambda rng: repr(rng.gauss(0, 1) * 10.0 ** rng.randint(-6, 6)),
    "any bits": lambda rng: repr(any_double(rng)),
    "savetxt": lambda rng: f"{rng.gauss(0, 100):.18e}",
    "exponents": lambda rng: loose(rng, 4) + rng.choice(["e", "E-", "e+"]) + digits(rng, 2) + "1",
    "near ties": near_tie,
    "in full": in_full,
    "in full, quoted": lambda rng: f'"{in_full(rng)}"',
    "quoted and padded": lambda rng: rng.choice(['"{}"', " {} ", "{}"]).format(loose(rng, 9)),
}


@pytest.mark.parametrize("spell", SPELLINGS.values(), ids=SPELLINGS)
@pytest.mark.parametrize("mark", ".,")
def test_numbers_have_the_bits_of_float(spell, mark):
    rng = random.Random(mark)
    cells = [spell(rng) for _ in range(4001)]
    text = "x\n" + "\n".join(cells).replace(".", mark)
    found = read(opened(text, sep=";", decimal=mark, totals="keep"))["x"]
    assert [value.hex() for value in found] == [float(cell.strip('"')).hex() for cell in cells]


@pytest.mark.parametrize("above", [[1], [math.pi] * 70], ids=["short", "after long cells"])
def test_what_float_refuses_is_refused(above):
    rng = random.Random(1)
    n_refused, head = 0, "".join(f"{value}\n" for value in above)
    for _ in range(600):
        cell = list(rng.choice([loose(rng, 2), loose(rng, 11), f"{rng.random():.3e}"]))
        cell.insert(rng.randint(0, len(cell)), rng.choice("..--++eE/:x"))
        cell = "".join(cell)
        source = opened(f"x\n{head}{cell}\n2\n", sep=";", decimal=".", totals="keep")
        try:
            expected = float(re.sub(r"^(\d*\.\d\d)-$", r"-\1", cell))  # as ledgers write it
        except ValueError:
            n_refused += 1
            with pytest.raises(GramfitError, match=f"line {len(above) + 2}"):
                read(source)
        else:
            assert read(source)["x"] == [*above, expected, 2], cell
    assert 200 < n_refused < 580


def random_table(rng):
    sep, newline = rng.choice(",;\t|"), rng.choice(["\n", "\r\n", "\r"])
    parts = ["a", "b c", "é", '"', '""', sep, "\n", "\r\n", "\r", f"\n1{sep}z{sep}2\n", "w" * 70]
    weights = [rng.random() ** 3 for _ in parts]
    lines = [sep.join("xty")]
    for _ in range(rng.randint(1, 150)):
        text = "t" + "".join(rng.choices(parts, weights, k=rng.randint(0, 5)))
        if set(text) & {sep, "\r", "\n"} or rng.random() < 0.3:
            text = '"' + text.replace('"', '""') + '"'
        x = "" if rng.random() < 0.05 else loose(rng, 6)
        lines += [sep.join([x, text, repr(rng.random())])] + [""] * (rng.random() < 0.1)
    return sep, newline.join(lines) + rng.choice(["", newline])


@pytest.mark.parametrize("seed", range(60))
def test_tables_match_pythons_reader_wherever_chunks_are_cut(seed, tmp_path):
    rng = random.Random(seed)
    sep, text = random_table(rng)
    rows = [row for row in csv.reader(io.StringIO(text, newline=""), delimiter=sep) if row][1:]
    expected = {
        "x": [float(row[0]) if row[0] else None for row in rows],
        "y": [float(row[2]) for row in rows],
        "t": [row[1].strip() for row in rows],
    }
    path = tmp_path / "table.csv"
    path.write_bytes(text.encode())
    with tiny_buffers(piece=rng.randint(7, 300), last=rng.randint(1, 7)):
        for source in gramfit.csv(path, quote='"'), opened(text, quote='"'):
            assert read(source, ["x", "y"], ["t"], threads=rng.randint(1, 8)) == expected


def test_the_same_bits_for_any_thread_count_and_from_a_stream(tmp_path):
    path = tmp_path / "table.csv"
    np.savetxt(path, np.random.default_rng(0).normal(size=(2000, 3)), header="a b y")
    with tiny_buffers(piece=4096):
        fits = [gramfit.fit(gramfit.csv(path), "y", threads=n) for n in (1, 2, 7)]
        fits.append(gramfit.fit(opened(path.read_bytes()), "y"))
    assert len({model.coef.tobytes() for model in fits}) == 1


def test_no_text_is_split_more_than_twice_when_every_guess_is_wrong(monkeypatch):
    text = "x,t\n" + ('1,"' + "2,a\n" * 300 + '"\n') * 200
    split, lengths = Records.split, []

    def counted(records, start, stop, dialect):
        lengths.append(stop - start)
        split(records, start, stop, dialect)

    with tiny_buffers(piece=8192, head=8192):
        source = opened(text)
        source.layouts[0].row_bytes = 1
        monkeypatch.setattr(Records, "split", counted)
        assert read(source) == {"x": [1] * 200}
    assert 1.5 * len(text) < sum(lengths) < 2.3 * len(text)


@pytest.mark.parametrize("n_rows", [60_000, 200_000])
def test_long_chunks_at_the_ends_are_cut_alike_in_a_file_and_a_stream(n_rows, tmp_path):
    table = np.random.default_rng(0).integers(0, 10**9, (n_rows, 2))
    text = "x,y\n" + "".join(f"{x},{y}\n" for x, y in table.tolist()) + "Source: us\n"
    (path := tmp_path / "table.csv").write_text(text)
    for source in gramfit.csv(path), opened(text):
        assert list(read(source).values()) == table.T.tolist()
    assert gramfit.fit(path, "y").coef.tobytes() == gramfit.fit(opened(text), "y").coef.tobytes()
