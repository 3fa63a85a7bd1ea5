"""No library may report to its maker. A stand-in tells what the real one would have seen."""

import os
import subprocess
import sys
from dataclasses import replace

import pytest

from soundstudy.platforms.linux.export import export_tflite
from soundstudy.platforms.linux.shipping import agent_archive
from soundstudy.records.bundle import Stage
from tests.agent import tiny

SWITCHES = {"onnxruntime": "ORT_DISABLE_TELEMETRY", "mlflow": "MLFLOW_DISABLE_TELEMETRY"}
STAND_IN = "import os; print(os.environ.get({!r}), flush=True); os._exit(0)"
ONNX = "from soundstudy.inference.onnx_interpreter import onnx_runtime; onnx_runtime()"
STORE = """
from soundstudy.results.tracking.connection import Address, Connection
Connection(Address('sqlite:///store.db'), create=True)
"""


def seen_at_import(folder, *arguments, first_on_path=(), **chosen):
    stand_ins = folder / "stand-ins"
    stand_ins.mkdir()
    for library, switch in SWITCHES.items():
        (stand_ins / f"{library}.py").write_text(STAND_IN.format(switch))
    environment = {key: os.environ[key] for key in os.environ.keys() - SWITCHES.values()}
    environment["PYTHONPATH"] = os.pathsep.join(map(str, [*first_on_path, stand_ins]))
    command = [sys.executable, *map(str, arguments)]
    child = subprocess.run(
        command, env=environment | chosen, cwd=folder, capture_output=True, text=True
    )
    assert child.returncode == 0, child.stderr
    return child.stdout.strip()


@pytest.mark.parametrize("program", [ONNX, STORE], ids=["onnxruntime", "mlflow"])
def test_telemetry_is_off_before_the_import(program, tmp_path):
    assert seen_at_import(tmp_path, "-c", program) == "1"


@pytest.mark.parametrize(("given", "seen"), [("0", "0"), ("", "1")])
def test_the_users_own_choice_stands(given, seen, tmp_path):
    assert seen_at_import(tmp_path, "-c", ONNX, ORT_DISABLE_TELEMETRY=given) == seen


def test_it_is_off_in_the_agent_that_a_device_gets(tmp_path):
    archive = tmp_path / "agent.zip"
    archive.write_bytes(agent_archive())
    program = f"import soundstudy; assert 'agent.zip' in soundstudy.__file__; {ONNX}"
    assert seen_at_import(tmp_path, "-c", program, first_on_path=[archive]) == "1"


def test_it_is_off_in_an_export(tmp_path):
    bundle = replace(tiny.tiny_bundle(), stages=(Stage("model", b"", "onnx"),))
    export_tflite(bundle, tmp_path / "export")
    (tmp_path / "sound.wav").touch()
    assert seen_at_import(tmp_path, tmp_path / "export/classify.py", "sound.wav") == "1"
