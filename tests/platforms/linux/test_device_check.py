import sys

import pytest

from soundstudy.cli.main import main


@pytest.fixture
def study_device_check(monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["study", "device", "check", *arguments])
        with pytest.raises(SystemExit) as ending:
            main()
        return ending.value.code or 0, *capsys.readouterr()

    return run


def test_every_step_of_a_good_host_is_shown(host, study_device_check):
    python = f"python={sys.executable}"
    status, output, _ = study_device_check("linux", "--host", host.uri, "--set", python)
    steps = [line.split()[:2] for line in output.splitlines()]
    assert status == 0
    assert steps == [["ok", f"{name}:"] for name in ("reach", "Python", "hardware", "runtime")]


def test_a_failed_step_comes_with_its_remedy_and_status_1(study_device_check):
    status, output, _ = study_device_check("rpi4")
    finding, remedy = output.splitlines()
    assert (status, finding) == (1, "FAILED  reach: no host is given")
    assert "host: USER@HOST" in remedy


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["rpi5"], "Did you mean 'rpi4'"),
        (["rpi4", "--host", "a b"], "not an SSH destination"),
        (["rpi4", "--set", "python"], "KEY=VALUE"),
        (["laptop", "--host", "device"], "host"),
    ],
)
def test_bad_arguments_end_with_status_2(study_device_check, arguments, message):
    status, output, errors = study_device_check(*arguments)
    assert (status, output, message in errors) == (2, "", True)
