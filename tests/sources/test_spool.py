"""Second passes over data that can be read only once."""

import json
import os
import subprocess
import sys
import tempfile

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gramfit
from gramfit import GramfitError

RANDOM = np.random.default_rng(3)
DATA = {name: RANDOM.normal(size=60_000) for name in ("x", "y", "unused")}
DATA["g"] = RANDOM.integers(0, 30, 60_000)


def refilled(fault=None):
    """Three tables in one buffer."""
    table = {name: np.empty_like(column[:20_000]) for name, column in DATA.items()}
    for start in range(0, 60_000, 20_000):
        for name, column in DATA.items():
            table[name][:] = column[start : start + 20_000]
        yield table
    if fault:
        raise fault


@pytest.fixture
def files(monkeypatch, tmp_path):
    """The temporary files that were made, each with a second handle that outlives it."""
    made, make = [], tempfile.TemporaryFile

    def recorded():
        file = make(dir=tmp_path)
        made.append((file, os.dup(file.fileno())))
        return file

    monkeypatch.setattr(tempfile, "TemporaryFile", recorded)
    yield made
    for file, handle in made:
        status = os.fstat(handle)
        os.close(handle)
        assert (file.closed, status.st_nlink, status.st_mode & 0o077) == (True, 0, 0)


def test_only_the_columns_in_use_are_kept(files):
    model = gramfit.fit(refilled(), "y", "x", cluster="g")
    assert_allclose(model.cov, gramfit.fit(DATA, "y", "x", cluster="g").cov, rtol=1e-10)
    [(_, handle)] = files
    assert os.fstat(handle).st_size == 60_000 * (8 + 8 + 4)


def test_one_pass_keeps_nothing(files):
    assert gramfit.fit_by(refilled(), "y", "x", by="g").n.sum() == 60_000
    assert files == []


@pytest.mark.parametrize("fault", [KeyboardInterrupt, RuntimeError])
def test_the_file_goes_when_the_fit_fails(files, fault):
    with pytest.raises(fault):
        gramfit.fit(refilled(fault), "y", "x", se="HC1")
    assert len(files) == 1


@pytest.mark.skipif(
    not os.path.exists("/dev/full"), reason="there is no device that is always full"
)
def test_a_full_disk(monkeypatch):
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda: open("/dev/full", "r+b"))  # noqa: SIM115
    with pytest.raises(GramfitError, match=r"No space left.*TMPDIR"):
        gramfit.fit(refilled(), "y", "x", se="HC1")


@pytest.mark.parametrize(
    "flags",
    [
        "--se HC3 --compare x --diagnose",
        "--cluster h --where h>0 --diagnose --plot fit.png",
        "--by h --se HAC --plot fit.png",
        "--window 30",
    ],
)
def test_the_command_gives_a_pipe_the_result_of_a_file(flags, tmp_path):
    rows = [f"{i * i % 17},{i % 7},{'ab'[i % 2]},{i % 5 if i != 9 else ''}\n" for i in range(90)]
    (tmp_path / "t.csv").write_text(text := "y,x,g,h\n" + "".join(rows))

    def output(file):
        arguments = ["fit", file, "-y", "y", "-x", "x", "g", "--json", *flags.split()]
        command = [sys.executable, "-m", "gramfit", *arguments]
        return json.loads(subprocess.check_output(command, input=text, text=True, cwd=tmp_path))

    assert output("-") == output("t.csv")
