"""TensorFlow's fused updates, which trace and run several times faster than Keras's optimisers."""

import math
from collections.abc import Sequence
from typing import Any

from soundstudy.models.networks.backend import tf
from soundstudy.models.recipe import Recipe

MOMENTUM = 0.9
SQUARES_MOMENTUM = 0.999
WARM_UP_SHARE = 0.05


class Optimizer:
    def __init__(self, variables: Sequence[Any], recipe: Recipe, total_steps: int) -> None:
        self.variables = list(variables)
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
            if self._recipe.optimizer == "adamw" and len(variable.shape) > 1:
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

    def _learning_rate(self, step: Any) -> Any:
        peak = tf.constant(self._recipe.learning_rate, tf.float32)
        if self._recipe.schedule == "constant":
            return peak
        done = step / (self._total_steps + 1)
        return peak * tf.minimum(done / WARM_UP_SHARE, (1 + tf.cos(math.pi * done)) / 2)
