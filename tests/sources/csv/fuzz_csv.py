"""Fuzzes the CSV reader and writer under AddressSanitizer and UBSan, on every kernel.

    python tests/sources/csv/fuzz_csv.py [--seconds 60] [--seed 0] [--kernels avx2,baseline]

Needs Linux and GCC. Damaged files must give a table or a GramfitError, the same table however the
text is cut, and numbers that the careful path agrees with. A failing input is left in build/fuzz.
"""

import argparse
import io
import itertools
import os
import random
import shutil
import subprocess
import sys
import time
from pathlib import Path
from unittest import mock

CHECKOUT = Path(__file__).resolve().parents[3]
FOLDER = CHECKOUT / "build" / "fuzz"
MODULES = {"cpu", "keys", "csv_split", "csv_numbers", "csv_write"}
MODULES |= {"csv_cell", "csv_date", "powers"}
SANITIZE = "-fsanitize=address,undefined -fno-sanitize-recover=all"
TOKENS = [
    *(bytes([byte]) for byte in b'""",,;\t| \n\n\r.-+eE#%$\'0159\0\x1f\xe2\xff'),
    *(
        b'""',
        b"\r\n",
        b"NA",
        b"Total",
        b"US$",
        b"inf",
        b"true",
        b"1e-400",
        b"e+308",
        b"9" * 25,
        b"0" * 900,
    ),
    *(b"2024-02-29T23:59:60.5+09:00", b"sep=;\n", b"," * 70, b"\n" * 70, b" " * 70, b'"' * 65),
    *(mark.encode() for mark in "()계€−\u00a0\u202f\ufeff"),
]
OPTIONS = [
    {},
    {},
    {"comment": "#"},
    {"comment": "//"},
    {"rows": 3},
    {"sep": " "},
    {"quote": ""},
    {"skip": 1},
    {"date_format": "%d/%m/%Y"},
]


def build_and_run(options):
    """Build the modules that read text, with sanitizers, and fuzz each kernel in a process."""

    def unwanted(_, names):
        """The other modules are taken as the checkout has built them."""
        ends = {name: ".so" if name.partition(".")[0] in MODULES else ".pyx" for name in names}
        return [name for name in names if name.endswith((ends[name], "__pycache__"))]

    shutil.copytree(CHECKOUT / "src", FOLDER / "src", ignore=unwanted, dirs_exist_ok=True)
    for name in "setup.py", "pyproject.toml", "README.md", "LICENSE":
        shutil.copy2(CHECKOUT / name, FOLDER)
    env = os.environ | dict.fromkeys(["CFLAGS", "CXXFLAGS", "LDFLAGS"], SANITIZE)
    env |= {"GRAMFIT_BUILD_KERNELS": options.kernels}
    build = [sys.executable, "setup.py", "-q", "build_ext", "--inplace"]
    subprocess.run(build, cwd=FOLDER, env=env, check=True)
    runtime = subprocess.check_output(["gcc", "-print-file-name=libasan.so"], text=True).strip()
    env |= {"LD_PRELOAD": runtime, "ASAN_OPTIONS": "detect_leaks=0", "PYTHONMALLOC": "malloc"}
    env |= {"PYTHONPATH": f"{FOLDER}/src{os.pathsep}{CHECKOUT}/tests/helpers"}
    kernels = options.kernels.split(",")
    limits = ["--seconds", str(options.seconds / len(kernels)), "--seed", str(options.seed)]
    for kernel in kernels:
        command = [sys.executable, __file__, "--sanitized", *limits]
        if subprocess.run(command, env=env | {"GRAMFIT_KERNEL": kernel}, check=False).returncode:
            sys.exit(f"{kernel} failed; the input is {FOLDER / 'input.csv'}")


def damaged(rng, samples):
    text = bytearray(rng.choice(samples))
    for _ in range(rng.choice([0, 1, 1, 1, 1, 1, 2, 3, 20])):
        at, other = rng.randint(0, len(text)), rng.choice(samples)
        patch = rng.choice([*rng.choices(TOKENS, k=5), b"", rng.randbytes(2), other[at : at + 50]])
        text[at : at + rng.choice([0, 0, 1, 3, 20])] = patch
    return bytes(text)


def check(text, rng):
    """Returns whether the text could be read."""
    import numpy as np
    from csv_tools import opened, read, tiny_buffers

    from gramfit import GramfitError
    from gramfit.sources.csv.writing import write_with
    from gramfit.sources.protocol import Request

    def outcome(source):
        names = [field.name for field in source.fields]
        numbers = [field.name for field in source.fields if field.kind != "text"]
        try:
            return read(source, numbers, [n for n in names if n not in numbers], rng.randint(1, 4))
        except GramfitError:
            return None

    def compare(block, records, values):
        for column, field in zip(block.numbers[0].T, values.fields.tolist(), strict=True):
            careful = [values.value(field, records.written(int(r) + field)) for r in records.rows]
            np.testing.assert_array_equal(column, careful)

    try:
        with tiny_buffers(piece=64 + len(text) // 4, head=rng.choice([64, 4096])):
            outcome(opened(text, totals=rng.choice([None, "drop"]), **rng.choice(OPTIONS)))
        # Footers, totals and a late decimal mark are judged within a chunk, so they are fixed here.
        decimal = chr(opened(text).layouts[0].decimal or rng.choice(b".,"))
        source = opened(text, footer=0, totals="keep", decimal=decimal, na=-1)
    except GramfitError:
        return False
    whole = outcome(source)
    with tiny_buffers(piece=rng.randint(8, 8 + len(text) // 4), last=rng.randint(1, 8)):
        assert outcome(source) == whole
        if whole is None:
            return False
        if numbers := [at for at, field in enumerate(source.fields) if field.kind == "number"]:
            list(source.scan_text(Request(numbers), compare, 1, "keep"))
            names = ["new"] * len(numbers)
            write_with(source, Request(numbers), lambda b: b.numbers[0], names, io.BytesIO(), 2)
    return True


def fuzz(options):
    import test_csv_advice as advice
    import test_csv_forms as forms
    import test_csv_properties as properties

    from gramfit import _core
    from gramfit.sources.csv import records

    assert Path(_core.__file__).is_relative_to(FOLDER)
    rng = random.Random(options.seed)
    texts = [
        *forms.SAME.values(),
        *(t for t, _ in [*forms.NOTED.values(), *forms.REFUSED.values(), *advice.ASKS.values()]),
    ]
    texts += [properties.random_table(rng)[1] for _ in range(30)]
    for spell in [*properties.SPELLINGS.values()] * 3:
        texts.append("a;b\n" + "".join(f"{spell(rng)};{spell(rng)}\n" for _ in range(70)))
    for _ in range(10):  # any cell can be read from a column of text, so more mutants get far
        texts.append("a,b\n" + "".join(f'x{i},"y,\n{i}"\n' for i in range(rng.randint(1, 99))))
    texts += ["d,y\n" + f"{day},1\n" * 9 for day in ("2024-02-29T10:00Z", "29/02/2024") * 5]
    samples = [text.encode() if isinstance(text, str) else text for text in texts]

    # Every buffer is new and no larger than it must be, so that any overrun meets a red zone.
    room = records.Records.room
    records.Records.room = lambda self, size: (self.__init__(), room(self, size))[1]
    n_read, deadline = 0, time.monotonic() + options.seconds
    with mock.patch.object(records, "GROWTH", 1):
        for count in itertools.count(1):
            text = damaged(rng, samples)
            (FOLDER / "input.csv").write_bytes(text)
            n_read += check(text, rng)
            if time.monotonic() > deadline:
                print(f"{_core.KERNEL}: {count:,} files, {n_read:,} of them readable; no fault")
                return


if __name__ == "__main__":
    from gramfit._core.cpu import supported_kernels

    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--seconds", type=float, default=60, help="for all the kernels together")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--kernels", default=",".join(supported_kernels()))
    parser.add_argument("--sanitized", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    (fuzz if options.sanitized else build_and_run)(options)
