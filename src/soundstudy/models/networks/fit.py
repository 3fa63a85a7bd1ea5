"""The training loop: one traced step, fed by a sampler, with the epoch chosen by validation."""

import math
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from soundstudy.errors import StudyError
from soundstudy.models.family import Advance, History
from soundstudy.models.networks.backend import keras, tf
from soundstudy.models.networks.fast_forward import FastForward
from soundstudy.models.networks.optimizer import Optimizer
from soundstudy.models.recipe import Recipe
from soundstudy.models.sampling import Batch, Sampler
from soundstudy.models.teacher import COMPONENTS

VALIDATION_BATCH = 128
_TINY = 1e-20


def fit(
    network: Any, train: Sampler, validation: Sampler, recipe: Recipe, seed: int, advance: Advance
) -> History:
    """Leaves the chosen epoch's weights in `network`."""
    windows = max(2, recipe.windows_per_epoch or len(train))
    size = min(recipe.batch_size, windows)
    steps = math.ceil(windows / size)
    batches = train.batches(size, steps * recipe.epochs, np.random.default_rng(seed))
    step = training_step(network, recipe, steps * recipe.epochs)
    predict = traced(partial(FastForward(network, recipe.mixed_precision), training=False))
    curves: dict[str, list[float]] = defaultdict(list)
    best, chosen_epoch, chosen_weights = (-math.inf, 0.0), recipe.epochs, None
    for epoch in range(recipe.epochs):
        sums = np.zeros(2)
        for done in range(steps):
            sums += step(next(batches)).numpy()
            _check_finite(sums, epoch)
            advance((epoch * steps + done + 1) / (recipe.epochs * steps))
        figures = {"loss": sums[0] / steps, "accuracy": sums[1] / steps}
        if len(validation):
            figures |= _validate(predict, validation)
            merit = figures["val_accuracy"], -figures["val_loss"]
            if recipe.keep == "best" and merit > best:
                best, chosen_epoch, chosen_weights = merit, epoch + 1, network.get_weights()
        for name, value in figures.items():
            curves[name].append(float(value))
    if chosen_weights is not None:
        network.set_weights(chosen_weights)
    for weights in network.get_weights():
        _check_finite(weights, chosen_epoch - 1)
    return History(dict(curves), chosen_epoch)


def training_step(network: Any, recipe: Recipe, total_steps: int) -> Callable[[Batch], Any]:
    """A function that learns from one batch and returns its loss and accuracy."""
    variables = [variable.value for variable in network.trainable_variables]
    weight = getattr(recipe, "distil", False) and getattr(recipe, "distil_weight", 0)
    projection = _projection(network) if weight else []
    optimizer = Optimizer(variables + projection, recipe, total_steps)
    forward = FastForward(network, recipe.mixed_precision, optimizer.steps_done)

    def step(batch: Batch) -> Any:
        with tf.GradientTape() as tape:
            scores = tf.cast(forward(batch.inputs, training=True), tf.float32)
            loss = cross_entropy(batch.targets, scores) + sum(network.losses)
            if projection:
                embeddings = tf.cast(forward.features, tf.float32) @ projection[0] + projection[1]
                loss += weight * tf.reduce_mean(tf.square(embeddings - batch.embeddings))
        optimizer.apply(tape.gradient(loss, optimizer.variables))
        for variable in network.trainable_variables:
            if variable.constraint:
                variable.assign(variable.constraint(variable))
        right = tf.argmax(scores, -1) == tf.argmax(batch.targets, -1)
        return tf.stack([loss, tf.reduce_mean(tf.cast(right, tf.float32))])

    return traced(step)


def _projection(network: Any) -> list[Any]:
    """From the network's last features to the teacher's embedding; dropped after training.

    A subclassed model hides its features, and learns from the teacher's probabilities only.
    """
    probe = FastForward(network, mixed_precision=False)
    probe(tf.zeros((1, *network.input_shape[1:])), training=False)
    if probe.features is None:
        return []
    kernel = keras.initializers.RandomNormal(0, 0.02)((probe.features.shape[-1], COMPONENTS))
    return [tf.Variable(kernel), tf.Variable(tf.zeros(COMPONENTS))]


def cross_entropy(targets: Any, scores: Any) -> Any:
    return -tf.reduce_mean(tf.reduce_sum(targets * tf.math.log(scores + _TINY), -1))


def traced(function: Callable[..., Any]) -> Callable[..., Any]:
    # AutoGraph would spend seconds rewriting Keras's source, and XLA is far slower on a CPU.
    return tf.function(function, autograph=False, jit_compile=False)


def _validate(predict: Callable[..., Any], sampler: Sampler) -> dict[str, float]:
    size = min(VALIDATION_BATCH, len(sampler))
    # The last batch is filled up, so that one trace serves all.
    order = np.resize(np.arange(len(sampler)), (math.ceil(len(sampler) / size), size))
    scores = np.concatenate([predict(sampler.inputs(windows)).numpy() for windows in order])
    scores = scores[: len(sampler)].astype(np.float32)
    labels = sampler.labels[sampler.clip_of_window]
    votes = np.zeros((len(sampler.labels), scores.shape[1]))
    np.add.at(votes, sampler.clip_of_window, scores)
    return {
        "val_loss": -np.log(scores[np.arange(len(scores)), labels] + _TINY).mean(),
        "val_accuracy": (votes.argmax(-1) == sampler.labels).mean(),
        "val_window_accuracy": (scores.argmax(-1) == labels).mean(),
    }


def _check_finite(values: Any, epoch: int) -> None:
    if not np.isfinite(values).all():
        raise StudyError(
            f"training diverged in epoch {epoch + 1}: the loss or a weight is NaN or infinite. "
            "Try a lower training.learning_rate."
        )
