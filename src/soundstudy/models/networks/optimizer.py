"""TensorFlow's fused updates, which trace and run several times faster than Keras's optimisers."""

import math
from collections.abc import Sequence
from typing import Any

from soundstudy.models.networks.backend import tf
from soundstudy.models.networks.processor import compute_type
from soundstudy.models.recipe import Recipe

MOMENTUM = 0.9
SQUARES_MOMENTUM = 0.999
WARM_UP_SHARE = 0.05
MUON_RATE_FACTOR = 4  # on the learning rate, which is AdamW's
_NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)  # K. Jordan et al., 2024
_NEWTON_SCHULZ_STEPS = 4


class Optimizer:
    def __init__(self, variables: Sequence[Any], recipe: Recipe, total_steps: int) -> None:
        self.variables = list(variables)
        self._dtype = compute_type(recipe.mixed_precision)
        self.steps_done = tf.Variable(0.0, trainable=False)
        self._recipe, self._total_steps = recipe, total_steps
        slots = 1 if recipe.optimizer == "nesterov" else 2
        self._slots = [[tf.Variable(tf.zeros_like(v)) for _ in range(slots)] for v in variables]

    def apply(self, gradients: Sequence[Any]) -> None:
        step = self.steps_done.assign_add(1.0)
        rate = self._learning_rate(step)
        powers = MOMENTUM**step, SQUARES_MOMENTUM**step
        for variable, gradient, slots in zip(self.variables, gradients, self._slots, strict=True):
            if gradient is None:
                continue
            common = {"var": variable.handle, "lr": rate, "grad": tf.convert_to_tensor(gradient)}
            if self._recipe.optimizer == "nesterov":
                tf.raw_ops.ResourceApplyKerasMomentum(
                    accum=slots[0].handle, momentum=MOMENTUM, use_nesterov=True, **common
                )
                continue
            if self._recipe.optimizer == "muon" and _mixes_channels(variable):
                self._muon(variable, common["grad"], slots[0], MUON_RATE_FACTOR * rate)
                continue
            if self._recipe.optimizer != "adam" and len(variable.shape) > 1:
                variable.assign(variable * (1 - rate * self._recipe.weight_decay))
            tf.raw_ops.ResourceApplyAdam(
                m=slots[0].handle,
                v=slots[1].handle,
                beta1_power=powers[0],
                beta2_power=powers[1],
                beta1=MOMENTUM,
                beta2=SQUARES_MOMENTUM,
                epsilon=1e-7,
                **common,
            )

    def _muon(self, kernel: Any, gradient: Any, momentum: Any, rate: Any) -> None:
        ahead = gradient + MOMENTUM * momentum.assign(MOMENTUM * momentum + gradient)
        matrix = orthogonalised(tf.reshape(ahead, (-1, kernel.shape[-1])), self._dtype)
        decayed = kernel * (1 - rate * self._recipe.weight_decay)
        kernel.assign(decayed - rate * tf.reshape(matrix, kernel.shape))

    def _learning_rate(self, step: Any) -> Any:
        peak = tf.constant(self._recipe.learning_rate, tf.float32)
        if self._recipe.schedule == "constant":
            return peak
        done = step / (self._total_steps + 1)
        return peak * tf.minimum(done / WARM_UP_SHARE, (1 + tf.cos(math.pi * done)) / 2)


def orthogonalised(matrix: Any, dtype: Any) -> Any:
    """With its singular values brought near 1, so that a step also follows the weak directions."""
    if matrix.shape[0] < matrix.shape[1]:
        return tf.transpose(orthogonalised(tf.transpose(matrix), dtype))
    linear, cubic, quintic = _NEWTON_SCHULZ
    x = tf.cast(matrix / (tf.norm(matrix) + 1e-7), dtype)
    for _ in range(_NEWTON_SCHULZ_STEPS):
        gram = tf.matmul(x, x, transpose_a=True)
        x = linear * x + x @ (cubic * gram + quintic * (gram @ gram))
    return tf.cast(x, tf.float32)


def _mixes_channels(variable: Any) -> bool:
    """A convolution's kernel, unless it is depthwise or reads the spectrogram."""
    return len(variable.shape) > 2 and min(variable.shape[-2:]) > 1
