"""Small real bundles and sounds for the microcontroller's tests."""

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from soundstudy.audio.tables import make_frontend
from soundstudy.records.bundle import Bundle, Stage
from soundstudy.records.frontend import FrontendSettings
from soundstudy.spec.catalogue import Catalogue

SMALL = FrontendSettings(
    sample_rate_hz=8000, frame_samples=128, frame_hop_samples=64, fft_size=128, frames=6, bands=10
)


def stm32(**changes):
    return Catalogue().platform({"use": "stm32l476", **changes})


def sounds(samples, seed=0):
    """Windows that are hard on a front end, by name."""
    rng, n = np.random.default_rng(seed), np.arange(samples)
    click = np.zeros(samples)
    click[samples // 2] = 1
    made = {
        "noise": rng.normal(0, 3000, samples),
        "silence": np.zeros(samples),
        "full-scale noise": rng.choice([-32768, 32767], samples),
        "full-scale tone": 32767 * np.sin(0.41 * n),
        "sweep": 9000 * np.sin(1.5 * n * n / samples) + rng.normal(0, 3, samples),
        "faint noise": rng.integers(-1, 2, samples),
        "one faint click": click,
        "burst": rng.normal(0, 6000, samples) * (n > samples // 2),
    }
    return {name: np.rint(sound).astype(np.int16) for name, sound in made.items()}


def windows_of(bundle):
    return np.array(list(sounds(bundle.frontend.settings.window_samples).values()))


def dense_graph(inputs, outputs, dtype, softmax=True):
    """A .tflite file of one dense layer with seeded weights."""
    model, graph = schema.ModelT(), schema.SubGraphT()
    model.version, model.subgraphs, model.buffers = 3, [graph], [schema.BufferT()]
    model.operatorCodes, graph.operators, graph.tensors = [], [], []

    def tensor(shape, scale, zero_point=0, values=None, int_type="int8"):
        made = schema.TensorT()
        kind = int_type if dtype == "int8" else dtype
        made.name, made.shape = f"t{len(graph.tensors)}", shape
        made.type = getattr(schema.TensorType, kind.upper())
        if dtype == "int8":
            made.quantization = schema.QuantizationParametersT()
            made.quantization.scale, made.quantization.zeroPoint = [scale], [zero_point]
        if values is not None:
            made.buffer = len(model.buffers)
            model.buffers.append(schema.BufferT())
            stored = (values if dtype == "int8" else values * scale).astype(kind)
            model.buffers[-1].data = np.frombuffer(stored.tobytes(), np.uint8)
        graph.tensors.append(made)
        return len(graph.tensors) - 1

    def operator(kind, options_name, operands, result, **options):
        code, made = schema.OperatorCodeT(), schema.OperatorT()
        code.builtinCode = code.deprecatedBuiltinCode = getattr(schema.BuiltinOperator, kind)
        made.opcodeIndex, made.inputs, made.outputs = len(graph.operators), operands, [result]
        made.builtinOptionsType = getattr(schema.BuiltinOptions, options_name)
        made.builtinOptions = getattr(schema, f"{options_name}T")()
        vars(made.builtinOptions).update(options)
        model.operatorCodes.append(code)
        graph.operators.append(made)
        graph.outputs = [result]

    rng, weight_scale = np.random.default_rng(0), 0.02 / inputs**0.5
    graph.inputs = [tensor([1, inputs], 0.04, -5)]
    weights = tensor([outputs, inputs], weight_scale, 0, rng.integers(-127, 128, (outputs, inputs)))
    bias = tensor([outputs], 0.04 * weight_scale, 0, rng.integers(-999, 999, outputs), "int32")
    logits = tensor([1, outputs], 0.05, 3)
    operator("FULLY_CONNECTED", "FullyConnectedOptions", [0, weights, bias], logits)
    if softmax:
        scores = tensor([1, outputs], 1 / 256, -128)
        operator("SOFTMAX", "SoftmaxOptions", [logits], scores, beta=1.0)
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def small_bundle(precision="int8", settings=SMALL, hop_frames=None, **changes):
    features = settings.bands * settings.frames
    fields = {
        "model": "small",
        "precision": precision,
        "frontend": make_frontend(settings),
        "hop_samples": (hop_frames or settings.frames) * settings.frame_hop_samples,
        "stages": (Stage("model", dense_graph(features, 3, precision)),),
        "class_names": ("dog", "rain", "siren"),
        "params": 3 * features + 3,
        "macs": 3 * features,
    }
    return Bundle(**fields | changes)
