import contextlib

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from soundstudy.compiler.network import compile_network
from soundstudy.errors import InputError, UnsupportedError
from soundstudy.inference.interpreter import StageInterpreter
from soundstudy.tflite.cutting import cut
from soundstudy.tflite.graph import read_graph, reordered
from soundstudy.tflite.picking import with_outputs
from tests.compiler.random_graphs import STEPS
from tests.compiler.targets import processor_of
from tests.tflite.builder import Builder


def small_model():
    b = Builder((1, 8, 6, 2))
    x = b.depthwise(b.conv(b.input, 4, (3, 3)), 1, (3, 3), (2, 2))
    return b, b.dense(b.reshape(x, (1, -1)), 5)


def test_parameters_and_macs_are_as_counted_by_hand():
    b, output = small_model()
    model = read_graph(b.finish(output))
    assert model.params == (72 + 4) + (36 + 4) + (240 + 5)
    assert model.macs == 48 * 72 + 12 * 36 + 240


def test_matrix_products_and_transposed_and_3d_convolutions_are_counted_too():
    def costs(kind, source, weights, output):
        b = Builder(source, "float32")
        inputs = [b.input, b.constant(weights, b.input)]
        if kind == "TRANSPOSE_CONV":
            inputs = [b.integers(output), *inputs[::-1]]
        model = read_graph(b.finish(b.operator(kind, inputs, output, dtype="float32")))
        return model.params, model.macs

    assert costs("BATCH_MATMUL", (2, 5, 7), (7, 3), (2, 5, 3)) == (21, 2 * 5 * 7 * 3)
    assert costs("TRANSPOSE_CONV", (1, 4, 5, 2), (6, 3, 3, 2), (1, 8, 10, 6)) == (108, 20 * 108)
    assert costs("CONV_3D", (1, 4, 4, 4, 2), (3, 3, 3, 2, 5), (1, 2, 2, 2, 5)) == (270, 8 * 270)


def test_stride_ds_24_has_its_true_count_of_macs(reference):
    assert (
        read_graph((reference / "models/stride_ds_24_random.tflite").read_bytes()).macs == 539_920
    )


def test_a_custom_operator_is_read_by_name(reference):
    path = next((reference / "edgetpu").rglob("mobilenet*_edgetpu.tflite"))
    assert [operator.kind for operator in read_graph(path.read_bytes()).operators] == [
        "edgetpu-custom-op"
    ]


@pytest.mark.parametrize("content", [b"", b"PK\3\4 a Keras archive"])
def test_another_kind_of_file_is_named_as_such(content):
    with pytest.raises(InputError, match="not a TFLite model"):
        read_graph(content)


def test_a_file_cut_short_is_named_as_damaged():
    b, output = small_model()
    content = b.finish(output)
    for length in range(8, len(content) - 64, 97):
        with pytest.raises(InputError, match="damaged"):
            read_graph(content[:length])


def test_weights_that_do_not_fill_their_shape_are_named_by_tensor():
    b, output = small_model()
    b.graph.tensors[1].shape[0] = 2**30
    with pytest.raises(InputError, match="tensor 1: it has 72 bytes of data"):
        read_graph(b.finish(output))


@pytest.mark.parametrize("limit", ["MAX_MODEL_BYTES", "MAX_TENSORS", "MAX_OPERATORS"])
def test_a_model_beyond_a_limit_is_refused(limit, monkeypatch):
    monkeypatch.setattr(f"soundstudy.tflite.graph.{limit}", 2)
    b, output = small_model()
    with pytest.raises(InputError, match=r"the limit is 2\b"):
        read_graph(b.finish(output))


@pytest.mark.parametrize(
    ("edit", "order"),
    [
        (lambda content: reordered(content, [2, 0, 1]), [2, 0, 1]),
        (lambda content: with_outputs(content, [2, 0]), [2, 0]),
        (lambda content: cut(content, 0, 3), [0, 1, 2]),
    ],
    ids=["reordered", "picked", "cut"],
)
def test_a_file_with_its_weights_after_its_tables_can_be_edited(edit, order):
    b = Builder((1, 4), "float32")
    output = b.dense(b.input, 3)
    weights, bias = (buffer.data.view("<f4") for buffer in b.model.buffers[1:])
    b.model.buffers[1] = schema.BufferT(offset=4096, size=weights.nbytes)
    content = b.finish(output).ljust(4096, b"\0") + weights.tobytes()
    inputs = np.eye(4, dtype=np.float32)
    expected = weights.reshape(3, 4).T + bias
    scores = StageInterpreter(edit(content))(inputs)
    np.testing.assert_allclose(scores, expected[:, order], atol=1e-6)


def damaged_copies(step, count, seed=0):
    b = Builder((1, 3, 4, 2), ("int8", "int8", "float32")[(STEPS.index(step) + seed) % 3], seed)
    content = b.finish(step(b, b.input))
    for _ in range(count):
        words = np.frombuffer(content, np.int32, len(content) // 4).copy()
        for at in b.rng.integers(2, len(words), b.pick(1, 1, 3)):
            flipped = words[at] ^ np.int32(1 << b.rng.integers(31))
            words[at] = b.pick(0, 1, 2, 5, -1, 2**31 - 1, -(2**31), 0x7F80_0000, flipped, flipped)
        yield words.tobytes()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("step", STEPS)
def test_damage_gives_code_or_a_message_and_nothing_else(step):
    refused = 0
    for content in damaged_copies(step, 40):
        refused += 1
        with contextlib.suppress(InputError, UnsupportedError):
            model = read_graph(content)
            assert model.macs >= 0 and model.params >= 0
            assert (
                compile_network(model, "model", processor_of("stm32l476"), 2**16, 2**19).arena_bytes
                <= 2**16
            )
            refused -= 1
    assert refused > 5
