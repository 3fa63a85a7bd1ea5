import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from soundstudy.cli.main import make_app
from soundstudy.cli.profiles import print_platforms
from soundstudy.errors import InputError
from soundstudy.records.bundle import Thresholds
from tests.platforms.mcu.parts import dense_graph, small_bundle

KEYS = {"params", "macs", "model_cycles", "frontend_cycles", "ram_bytes", "flash_bytes", "layers"}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "dense.tflite").write_bytes(dense_graph(60, 3, "int8"))
    (tmp_path / "cut.tflite").write_bytes(dense_graph(60, 3, "int8")[:99])
    small_bundle().save(tmp_path / "bundle")
    np.save("x.npy", np.random.default_rng(0).integers(-128, 128, (5, 1, 60), np.int8))
    np.save("floats.npy", np.zeros((5, 60)))
    return tmp_path


def profile(arguments):
    result = CliRunner().invoke(make_app(), ["profile", *arguments.split()], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def test_a_bare_graph_has_costs_for_each_layer_and_no_front_end(folder):
    found = json.loads(profile("dense.tflite --platform stm32l476 --json --elf f.elf"))
    assert found.keys() >= KEYS
    assert (found["params"], found["macs"], found["frontend_cycles"]) == (183, 180, None)
    dense, softmax = found["layers"]
    assert dense["cycles_per_mac"] == dense["cycles"] / 180 and softmax["cycles"] > 0
    assert found["ram_bytes"] > dense["ram_bytes"] >= 60
    assert (folder / "f.elf").read_bytes().startswith(b"\x7fELF")


def test_outputs_computed_on_the_chip_equal_tflite_micros():
    runtime = pytest.importorskip("tflite_micro.python.tflite_micro.runtime")
    profile("dense.tflite --platform stm32l476 --inputs x.npy --outputs y.npy")
    oracle = runtime.Interpreter.from_file("dense.tflite")
    for tensor, output in zip(np.load("x.npy"), np.load("y.npy"), strict=True):
        oracle.set_input(tensor, 0)
        oracle.invoke()
        assert np.array_equal(output, oracle.get_output(0))


@pytest.mark.parametrize(("share", "verdict"), [(2, "within"), (1.1, "marginal"), (0.5, "over")])
def test_the_verdict_follows_the_platforms_budget(folder, share, verdict):
    load = json.loads(profile("bundle --json"))["cpu_load"]
    (folder / "platforms").mkdir()
    (folder / "platforms/mine.yaml").write_text(
        f"use: stm32l476\nbudget: {{cpu_load: {load * share}}}"
    )
    assert profile("bundle --platform mine").splitlines()[-1].split() == ["verdict", verdict]


def test_an_export_or_a_bundles_description_names_the_bundle(folder):
    small_bundle().save(folder / "export/tflite")
    assert profile("export") == profile("bundle/bundle.json") == profile("bundle")


@pytest.mark.slow
def test_all_means_every_device_and_goes_on_past_one_that_is_too_small(folder, closed_port, capsys):
    (folder / "platforms").mkdir()
    (folder / "platforms/speck.yaml").write_text(
        "use: stm32l476\nprobe: auto\nram: [{name: RAM, address: 0x20000000, size_bytes: 2048}]\n"
        "stack_bytes: 2000"
    )
    (folder / "platforms/mine.yaml").write_text(f"use: rpi4\nhost: ssh://127.0.0.1:{closed_port}")
    found = json.loads(profile("bundle --platform all --json"))["platforms"]
    print_platforms(found)
    printed = capsys.readouterr().out
    assert max(map(len, printed.splitlines())) <= 100
    assert len(printed.split("\n\n")[0].splitlines()) == 2 + len(found)
    assert "\nspeck: " in printed
    *powered, laptop, speck = found.values()
    assert list(found)[-2:] == ["laptop", "speck"] and len(powered) == 11
    assert speck["verdict"] == "unsupported" and "RAM" in speck["reason"]
    assert (laptop["latency_source"], laptop["power_mw"]) == ("measured", None)
    assert all(each["power_low_mw"] < each["power_mw"] < each["power_high_mw"] for each in powered)
    assert found["mine"]["latency_source"] == "estimated"
    assert found["stm32l476"] == json.loads(profile("bundle --json"))


@pytest.mark.slow
def test_all_prints_a_line_for_each_device_that_times_a_bare_graph():
    table, notes = profile("dense.tflite --platform all").split("\n\n")
    lines = {line.split()[0]: line for line in table.splitlines()[2:]}
    assert len(lines) == 10 and "laptop" not in lines
    assert "~" in lines["ethos-u55"] and "†" in lines["rp2350"]
    assert "ethos-u55: " in notes


def test_an_untrained_model_needs_the_memory_of_one_that_a_study_has_given_a_gate(monkeypatch):
    untrained = replace(small_bundle(), thresholds=Thresholds())
    monkeypatch.setattr(
        "soundstudy.engine.planning.model_jobs.untrained_bundle", lambda *_: untrained
    )
    untrained.save(Path("ungated"))
    replace(untrained, thresholds=Thresholds(0.5, level_dbfs=-62)).save(Path("trained"))
    ungated, catalogued, trained = (
        json.loads(profile(f"{model} --json"))["ram_bytes"]
        for model in ("ungated", "compact-s", "trained")
    )
    assert ungated < catalogued == trained


def test_a_profile_gives_the_source_of_each_current():
    printed = profile("bundle")
    assert "16.7 mA (10.5 to 20.4) at 3 V and 80 MHz: measured on an STM32L4R5" in printed
    assert "days) on 6 Wh" in printed and "microphone 1.50 mW" in printed


def test_another_platform_gives_its_runners_timing_and_no_cycles():
    found = json.loads(profile("bundle --platform laptop --json"))
    assert (found["model_cycles"], found["latency_source"]) == (None, "measured")
    assert [layer["macs"] for layer in found["layers"]] == [180, 0]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("missing.tflite", "missing.tflite: No such file"),
        ("cut.tflite", "cut.tflite: "),
        ("stride-ds24", "Did you mean 'stride-ds-24'"),
        ("stride-ds-24 --precision int4", "no precision 'int4'"),
        ("dense.tflite --inputs x.npy", "together"),
        ("dense.tflite --inputs floats.npy --outputs y.npy", r"takes int8 of shape \(1, 60\)"),
        ("dense.tflite --inputs cut.tflite --outputs y.npy", "not a readable .npy file"),
        ("dense.tflite --inputs x.npy --outputs x.npy", "named twice"),
        ("dense.tflite --inputs x.npy --outputs y --elf y", "named twice"),
        ("dense.tflite --elf x.npy/f.elf", "cannot be written"),
        (".", "holds no bundle.json"),
        ("dense.tflite --platform laptop --elf f.elf", "need a microcontroller"),
        ("dense.tflite --platform ethos-u55 --elf f.elf", "need a microcontroller"),
        ("dense.tflite --platform all --elf f.elf", "need a microcontroller"),
    ],
)
def test_bad_input_is_named(arguments, cause):
    with pytest.raises(InputError, match=cause):
        profile(arguments)
