from dataclasses import replace

import pytest

from soundstudy.errors import UnavailableError, UnsupportedError
from soundstudy.platforms.npu import vela
from soundstudy.records.bundle import Stage
from tests.platforms.mcu.parts import dense_graph, small_bundle, stm32, windows_of
from tests.tflite.builder import Builder

pytest.importorskip("ethosu.vela")
BUNDLE = small_bundle()
WINDOWS = windows_of(BUNDLE)


def ethos(**changes):
    return stm32(use="ethos-u55", **changes).open()


@pytest.mark.parametrize(
    ("model", "silicon_ms"),  # MLPerf Tiny 1.4, on an RA8P1
    [("kws_ref_model", 0.109), ("ad01_int8", 0.132), ("pretrainedResnet_quant", 0.3399)],
)
def test_the_range_holds_the_times_on_silicon(reference, model, silicon_ms):
    low, _, high = ethos().time_graph((reference / f"models/{model}.tflite").read_bytes()).range_ms
    assert 0.99 * low < silicon_ms < 1.01 * high


@pytest.mark.slow
def test_the_front_end_is_the_emulated_cores_and_each_stage_is_the_npus():
    backbone = Stage("backbone", dense_graph(60, 400, "int8", softmax=False))
    bundle = replace(BUNDLE, stages=(backbone, Stage("head", dense_graph(400, 3, "int8"))))
    timing = ethos().time(bundle, WINDOWS)
    assert (timing.source, list(timing.samples_ms)) == (
        "estimated",
        ["frontend", "backbone", "head"],
    )
    on_an_m7 = stm32(use="stm32h7a3").open().time(BUNDLE, WINDOWS)
    assert timing.metrics["frontend_cycles"] == pytest.approx(
        on_an_m7.metrics["frontend_cycles"], rel=0.2
    )
    assert timing.flash_bytes > on_an_m7.flash_bytes + 20_000
    network_ms = timing.latency_ms - timing.samples_ms["frontend"][0]
    assert network_ms == pytest.approx(timing.metrics["model_cycles"] / 500_000)


@pytest.mark.slow
def test_a_model_that_takes_uint8_is_estimated():
    b = Builder((1, 60), "uint8", quantization=([0.04], 131))
    signed = b.operator("QUANTIZE", [b.input], (1, 60), ([0.04], 3), dtype="int8")
    bundle = replace(BUNDLE, stages=(Stage("model", b.finish(b.dense(signed, 3))),))
    assert list(ethos().time(bundle, WINDOWS).samples_ms) == ["frontend", "model"]


def test_what_the_npu_cannot_run_is_named():
    builder = Builder((1, 8, 8, 4))
    resized = builder.resize(builder.input, "BILINEAR", (11, 13))
    with pytest.raises(UnsupportedError, match=r"leaves operators to the core.*RESIZE_BILINEAR"):
        ethos().time_graph(builder.finish(resized))
    with pytest.raises(UnsupportedError, match="int8 only"):
        ethos().time(small_bundle("float32"), WINDOWS)
    with pytest.raises(UnsupportedError, match="bytes of flash, but the chip has 4,096"):
        ethos(flash={"size_bytes": 4096}).time_graph(dense_graph(60, 400, "int8"))


def test_without_vela_the_rows_say_how_to_get_it(monkeypatch):
    def missing(name):
        raise vela.PackageNotFoundError(name)

    monkeypatch.setattr(vela, "version", missing)
    with pytest.raises(UnavailableError, match=r"soundstudy\[ethos\]"):
        ethos().identify()
    assert [step.passed for step in ethos().check()] == [False]
