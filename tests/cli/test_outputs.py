import os

import pytest

from soundstudy.cli.outputs import write_file


@pytest.mark.skipif(os.name != "posix", reason="needs links and permission bits")
def test_a_replaced_file_keeps_its_permissions_and_the_links_to_it(tmp_path):
    private, link = tmp_path / "private.csv", tmp_path / "link.csv"
    private.touch(0o600)
    link.symlink_to(private)
    write_file(link, b"new")
    assert link.is_symlink()
    assert (private.read_bytes(), private.stat().st_mode & 0o777) == (b"new", 0o600)
