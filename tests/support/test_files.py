import os

import pytest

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
