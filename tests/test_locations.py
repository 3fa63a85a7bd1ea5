import os

import pytest

from soundstudy.locations import cache_folder


@pytest.mark.skipif(os.name != "posix", reason="Windows guesses other users' home folders")
@pytest.mark.parametrize(("named", "expected"), [("~/c", "home/c"), ("~no one/c", "~no one/c")])
def test_a_tilde_is_a_home_folder_only_if_there_is_one(tmp_path, monkeypatch, named, expected):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("STUDY_CACHE", named)
    assert cache_folder() == tmp_path / expected
