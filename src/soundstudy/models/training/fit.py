"""The training loop and its optimisers: one traced step, with the epoch chosen by validation."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from soundstudy.errors import StudyError
from soundstudy.models.backend import all_layers, compute_type, keras, tf
from soundstudy.models.family import Advance, History
from soundstudy.models.pretrained.teacher import COMPONENTS
from soundstudy.models.recipe import Recipe, SpectrogramRecipe
from soundstudy.models.training.sampling import Batch, Sampler
from soundstudy.tasks.objectives import Objective

Forward = Callable[..., Any]  # takes a batch of inputs and `training`, and gives scores

VALIDATION_BATCH = 128
MOMENTUM = 0.9
SQUARES_MOMENTUM = 0.999
WARM_UP_SHARE = 0.05
MUON_RATE_FACTOR = 4  # on the learning rate, which is AdamW's
_NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)  # K. Jordan et al., 2024
_NEWTON_SCHULZ_STEPS = 4


class Learner(NamedTuple):
    """This is a network, the function that training calls to run it, and what it is to learn."""

    network: Any
    forward: Forward
    objective: Objective


def fit(
    learner: Learner,
    train: Sampler,
    validation: Sampler,
    recipe: Recipe,
    seed: int,
    advance: Advance,
) -> History:
    """Trains the network, and leaves the chosen epoch's weights in it."""
    network, forward, objective = learner
    windows = max(2, recipe.windows_per_epoch or len(train))
    size = min(recipe.batch_size, windows)
    steps = math.ceil(windows / size)
    batches = train.batches(size, steps * recipe.epochs, np.random.default_rng(seed))
    step = training_step(learner, recipe, steps * recipe.epochs)
    predict = traced(partial(forward, training=False))
    curves: dict[str, list[float]] = defaultdict(list)
    best = -math.inf, 0.0
    chosen_epoch = recipe.epochs
    chosen_weights = None
    for epoch in range(recipe.epochs):
        sums = np.zeros(2)
        for done in range(steps):
            figured, scores = step(next(batches))
            sums += figured.numpy()
            train.review(scores.numpy())
            _check_finite(sums, epoch)
            advance((epoch * steps + done + 1) / (recipe.epochs * steps))
        figures = {"loss": sums[0] / steps, "accuracy": sums[1] / steps}
        if len(validation):
            judged = validation.clip_of_window, validation.targets, recipe.balances(train.labels)
            score, points = objective.judge(_scores(predict, validation), *judged)
            figures |= points
            merit = score, -figures["val_loss"]
            if recipe.keep == "best" and merit > best:
                best = merit
                chosen_epoch = epoch + 1
                chosen_weights = network.get_weights()
        for name, value in figures.items():
            curves[name].append(float(value))
    if chosen_weights is not None:
        network.set_weights(chosen_weights)
    for weights in network.get_weights():
        _check_finite(weights, chosen_epoch - 1)
    return History(dict(curves), chosen_epoch)


def training_step(learner: Learner, recipe: Recipe, total_steps: int) -> Callable[[Batch], Any]:
    """Returns a function that learns from one batch, and gives loss and accuracy, and scores."""
    network, forward, objective = learner
    variables = [variable.value for variable in network.trainable_variables]
    weight = recipe.distil_weight if isinstance(recipe, SpectrogramRecipe) and recipe.distil else 0
    features = _LastFeatures(network) if weight else None
    projection = features.projection if features else []
    optimizer = Optimizer(variables + projection, recipe, total_steps)

    def step(batch: Batch) -> Any:
        with tf.GradientTape() as tape:
            scores = tf.cast(forward(batch.inputs, training=True), tf.float32)
            loss = objective.loss(tf, batch.targets, scores) + sum(network.losses)
            if features and projection:
                embeddings = tf.cast(features.latest, tf.float32) @ projection[0] + projection[1]
                loss += weight * tf.reduce_mean(tf.square(embeddings - batch.embeddings))
        optimizer.apply(tape.gradient(loss, optimizer.variables))
        for variable in network.trainable_variables:
            if variable.constraint:
                variable.assign(variable.constraint(variable))
        right = objective.hits(tf, batch.targets, scores)
        return tf.stack([loss, tf.reduce_mean(tf.cast(right, tf.float32))]), scores

    return traced(step)


class _LastFeatures:
    """Watches what a network's last dense layer is given, from which it learns an embedding.

    A network without one learns from the teacher's probabilities alone.
    """

    def __init__(self, network: Any) -> None:
        self.latest: Any = None
        self.projection: list[Any] = []  # to the teacher's embedding; dropped after training
        dense = [layer for layer in all_layers(network) if isinstance(layer, keras.layers.Dense)]
        if dense:
            dense[-1].call = partial(self._watch, dense[-1].call)
            network(tf.zeros((1, *network.input_shape[1:])), training=False)
        if self.latest is not None and len(self.latest.shape) == 2:
            kernel = keras.initializers.RandomNormal(0, 0.02)((self.latest.shape[-1], COMPONENTS))
            self.projection = [tf.Variable(kernel), tf.Variable(tf.zeros(COMPONENTS))]

    def _watch(self, call: Callable[..., Any], inputs: Any, **keywords: Any) -> Any:
        self.latest = inputs
        return call(inputs, **keywords)


def traced(function: Callable[..., Any]) -> Any:
    # AutoGraph would spend seconds rewriting Keras's source, and XLA is far slower on a CPU.
    return tf.function(function, autograph=False, jit_compile=False)


def scorer(network: Any) -> Callable[[Any], Any]:
    """Returns a function that scores any number of windows, from one trace."""
    inputs = tf.TensorSpec((None, *network.input_shape[1:]))
    score = traced(partial(network, training=False)).get_concrete_function(inputs)
    return lambda windows: score(tf.constant(windows)).numpy()


def _scores(predict: Callable[..., Any], sampler: Sampler) -> Any:
    size = min(VALIDATION_BATCH, len(sampler))
    # The last batch is filled up, so that one trace serves all.
    order = np.resize(np.arange(len(sampler)), (math.ceil(len(sampler) / size), size))
    scores = np.concatenate([predict(sampler.inputs(windows)).numpy() for windows in order])
    return scores[: len(sampler)].astype(np.float32)


def _check_finite(values: Any, epoch: int) -> None:
    if not np.isfinite(values).all():
        raise StudyError(
            f"training diverged in epoch {epoch + 1}: the loss or a weight is NaN or infinite. "
            "Try a lower training.learning_rate."
        )


class Optimizer:
    def __init__(self, variables: Sequence[Any], recipe: Recipe, total_steps: int) -> None:
        self.variables = list(variables)
        self._dtype = compute_type(recipe.mixed_precision)
        self._steps_done = tf.Variable(0.0, trainable=False)
        self._recipe, self._total_steps = recipe, total_steps
        slots = 1 if recipe.optimizer == "nesterov" else 2
        self._slots = [[tf.Variable(tf.zeros_like(v)) for _ in range(slots)] for v in variables]

    def apply(self, gradients: Sequence[Any]) -> None:
        step = self._steps_done.assign_add(1.0)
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
