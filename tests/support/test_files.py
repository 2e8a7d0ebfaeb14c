import io
import os
import tempfile

import numpy as np
import pytest

import gramfit
from gramfit import GramfitError
from gramfit.support.files import replacing


def test_a_failure_leaves_the_old_file_and_no_draft(tmp_path):
    target = tmp_path / "out"
    target.write_bytes(b"old")
    with pytest.raises(KeyboardInterrupt), replacing(target) as file:
        file.write(b"new")
        raise KeyboardInterrupt
    assert target.read_bytes() == b"old"
    assert os.listdir(tmp_path) == ["out"]


def test_links_and_permissions_are_kept(tmp_path):
    target, link = tmp_path / "out", tmp_path / "link"
    target.touch(mode=0o600)
    link.symlink_to(target)
    with replacing(link) as file:
        file.write(b"new")
    assert link.is_symlink()
    assert target.read_bytes() == b"new"
    assert target.stat().st_mode & 0o777 == 0o600


def test_a_missing_folder_is_named(tmp_path):
    with pytest.raises(GramfitError, match=r"cannot write .*nowhere"):  # noqa: SIM117
        with replacing(tmp_path / "nowhere" / "out"):
            pass


@pytest.mark.parametrize("name", ["/dev/fd/{}", "/proc/self/fd/{}", "/proc/thread-self/fd/{}"])
@pytest.mark.parametrize("mode", ["ab", "wb"])
def test_a_descriptor_is_written_where_it_stands(tmp_path, name, mode):
    if not os.path.isdir(os.path.dirname(name)):
        pytest.skip("this system has no such folder")
    with open(tmp_path / "log", mode, buffering=0) as log:
        log.write(b"before ")
        (tmp_path / "link").symlink_to(name.format(log.fileno()))
        with replacing(tmp_path / "link") as file:
            file.write(b"new")
        log.write(b" after")
    assert (tmp_path / "log").read_bytes() == b"before new after"


@pytest.mark.parametrize("mode", ["w+", "w+b"])
@pytest.mark.parametrize("opener", [tempfile.NamedTemporaryFile, tempfile.SpooledTemporaryFile])
def test_a_model_is_saved_to_an_open_file(tmp_path, monkeypatch, opener, mode):
    monkeypatch.setenv("HOME", str(tmp_path))
    model = gramfit.fit(np.arange(4), np.array([1, 3, 2, 5]))
    model.save("~/model.json")
    with opener(mode=mode) as file:
        model.save(file)
        file.seek(0)
        assert os.fsencode(file.read()) == (tmp_path / "model.json").read_bytes()


def test_what_cannot_be_written_to_is_refused():
    (closed := io.BytesIO()).close()
    with open(__file__) as text, open(__file__, "rb") as binary:
        for target in (None, 1, ["a"], closed, text, binary):
            with pytest.raises(GramfitError, match="write"), replacing(target) as file:
                file.write(b"new")
