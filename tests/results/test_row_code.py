import subprocess
import sys

from soundstudy.results.row_code import ROW_CODE

PACKAGES = ("soundstudy.results.", "soundstudy.monitoring.")


def test_it_names_just_the_modules_that_a_row_is_made_with():
    code = "import sys, soundstudy.results.rows; print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {name for name in imported if name.startswith(PACKAGES)} <= {*ROW_CODE} <= {*imported}
