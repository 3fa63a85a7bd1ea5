"""Quantisation-aware training: fine-tunes the int8 graph itself to answer as the float model does.

It works on the converted graph, so it needs to know nothing of Keras layers, and the result has the
operators and scales of the int8 graph that it started from.
"""

import math
from typing import Any

import numpy as np

from soundstudy.errors import StudyError
from soundstudy.models.family import Advance
from soundstudy.models.networks.backend import tf
from soundstudy.models.networks.fast_forward import FastForward
from soundstudy.models.networks.fit import cross_entropy, traced
from soundstudy.models.networks.optimizer import Optimizer
from soundstudy.models.networks.simulation import SimulatedGraph
from soundstudy.models.recipe import Recipe
from soundstudy.models.sampling import Sampler

BATCH_SIZE = 32
MIN_STEPS = 20
# The learning rate is in quantisation steps, so one value suits every layer.
_TUNING = Recipe(optimizer="adam", learning_rate=0.02, schedule="cosine")


def fine_tune(
    tflite: bytes, teacher: Any, sampler: Sampler, recipe: Recipe, seed: int, advance: Advance
) -> bytes:
    windows = recipe.qat_share * recipe.epochs * (recipe.windows_per_epoch or len(sampler))
    steps = max(MIN_STEPS, math.ceil(windows / BATCH_SIZE))
    graph = SimulatedGraph(tflite)
    forward = FastForward(teacher, mixed_precision=False)
    optimizer = Optimizer(graph.variables, _TUNING, steps)

    @traced
    def step(inputs: Any) -> Any:
        targets = forward(inputs, training=False)
        with tf.GradientTape() as tape:
            loss = cross_entropy(targets, graph(inputs))
        optimizer.apply(tape.gradient(loss, optimizer.variables))
        return loss

    batches = sampler.batches(BATCH_SIZE, steps, np.random.default_rng([seed, 1]))
    for done in range(steps):
        if not math.isfinite(step(next(batches).inputs)):
            raise StudyError("int8-qat diverged: its loss is NaN or infinite. Use int8.")
        advance((done + 1) / steps)
    return graph.tflite()
