"""Teaches a compact network to hear as YAMNet and mn04 do, from the stock that `stock.py` makes.

The teachers heard each scene clean. The network hears it in simulated environments, and learns to
give their embeddings all the same, through a last layer that is then dropped.
It goes on from the weights in the output folder, or from a narrower network's with `--start`.

    python scripts/pretraining/pretrain.py compact-m STOCK --windows 16000000
"""

import argparse
import json
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from soundstudy.processes import ONE_THREAD

os.environ.update(ONE_THREAD)

import numpy as np
from scipy import fft
from stock import SCENES

from soundstudy.hashing import digest
from soundstudy.inference.pipeline import keep_freed_memory
from soundstudy.inference.windows import level_dbfs
from soundstudy.models.backend import start_afresh, tf
from soundstudy.models.conversion import to_tflite
from soundstudy.models.pretrained import compact
from soundstudy.models.pretrained.teacher import Components, equal_voices
from soundstudy.models.recipe import SpectrogramRecipe
from soundstudy.models.training.fast_layers import FastChain
from soundstudy.models.training.fit import Optimizer, traced
from soundstudy.models.training.hearing import Hearing
from soundstudy.spec.catalogue import Catalogue

RECIPE = SpectrogramRecipe(
    batch_size=256,
    optimizer="muon",
    schedule="cosine",
    weight_decay=0.02,
    environments=0.75,
    absent=0,
    stretch=0.12,
)
COMPONENTS = 384  # of the teachers' embeddings
CONTRAST_WEIGHT = 1.3  # beside the components' squared error
STUDENT_SHARPNESS, TEACHER_SHARPNESS = 20, 40  # factors on cosines, before a softmax
DRAWS = 2000  # of simulated rooms, noises and microphones
RECORDED_NOISES = 3000
STEADIEST_SHARE = 0.15  # of the recorded scenes, which may serve as noise
BUSY_NOISES = 4000
SOUNDS_IN_A_BUSY_NOISE = 3
CALIBRATION_WINDOWS = 1024
SAMPLE_BATCHES = 12  # whose embeddings ship, and show a head what else there is to hear
REPORTS = 20


class Lessons:
    """Holds the stock in one front end's mel bands, and draws batches from it."""

    def __init__(self, stock: Path, shape: compact.CompactShape, rng: np.random.Generator) -> None:
        parts = sorted(stock.glob("*.npz"))
        self._rng = rng
        self._hearing = Hearing(shape.frontend, RECIPE, SCENES, rng, DRAWS, _noises(parts, rng))
        folder = stock / digest(shape.frontend.described())
        folder.mkdir(exist_ok=True)
        recorded = [self._recorded(part, folder / part.name) for part in parts]
        self._records = np.concatenate([part["records"] for part in recorded])
        self._levels_dbfs = np.concatenate([part["levels_dbfs"] for part in recorded])
        self._targets = _targets(parts)

    def batches(self) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Yields inputs, the teachers' components, and how audible each scene is."""
        while True:
            drawn = self._rng.integers(len(self._records), size=RECIPE.batch_size)
            inputs, audible = self._hearing.windows(self._records, drawn, self._levels_dbfs[drawn])
            yield inputs, self._targets[drawn], audible

    def _recorded(self, part: Path, kept: Path) -> Any:
        if not kept.exists():
            sounds = np.load(part)["sounds"]
            groups = np.split(sounds, len(sounds) // 8)
            spectra = (fft.rfft(group.astype(np.float32), norm="forward") for group in groups)
            records = np.concatenate([self._hearing.record(each) for each in spectra])
            np.savez(kept, records=records, levels_dbfs=level_dbfs(sounds))
        return np.load(kept)


def _noises(parts: list[Path], rng: np.random.Generator) -> list[np.ndarray]:
    """Returns backgrounds: the steadiest recorded scenes, alone and with other sounds in them."""
    recorded = [np.load(part)["sounds"] for part in parts if "recorded" in part.name][:3]
    if not recorded:
        return []
    sounds = np.concatenate(recorded)
    unsteadiness = level_dbfs(sounds.reshape(len(sounds), 10, -1)).std(1)
    steadiest = np.argsort(unsteadiness)[: round(STEADIEST_SHARE * len(sounds))]
    steady = sounds[rng.permutation(steadiest)[:RECORDED_NOISES]].astype(np.float32)
    busy = rng.choice(steady, BUSY_NOISES)
    levels = busy.std(1, keepdims=True)
    for _ in range(SOUNDS_IN_A_BUSY_NOISE):
        added = rng.choice(sounds, BUSY_NOISES).astype(np.float32)
        gains = rng.lognormal(-0.5, 0.5, levels.shape) * levels / (added.std(1, keepdims=True) + 1)
        busy += gains * added
    return [*steady, *busy]


def _targets(parts: list[Path]) -> np.ndarray:
    heard = [[np.load(part)[teacher] for teacher in ("yamnet", "mn04")] for part in parts]
    widths = [embeddings.shape[1] for embeddings in heard[0]]
    sample = np.concatenate([np.hstack(part)[:3000] for part in heard]).astype(np.float32)
    gains = equal_voices(widths, sample)
    components = Components(sample * gains, COMPONENTS)
    return np.concatenate([components(np.hstack(part) * gains) for part in heard], dtype=np.float32)


def losses(found: Any, wanted: Any) -> Any:
    """Each scene should give its own components, and lie nearer to them than to the others'."""
    errors = tf.reduce_mean(tf.square(found - wanted), 1)
    found, wanted = tf.nn.l2_normalize(found, 1), tf.nn.l2_normalize(wanted, 1)
    logits = STUDENT_SHARPNESS * tf.matmul(found, wanted, transpose_b=True)
    shares = tf.nn.softmax(TEACHER_SHARPNESS * tf.matmul(wanted, wanted, transpose_b=True))
    return errors + CONTRAST_WEIGHT * tf.nn.softmax_cross_entropy_with_logits(shares, logits)


def widened(narrow: list[np.ndarray], wide: list[np.ndarray]) -> list[np.ndarray]:
    """Puts a narrower network inside new weights, where at first it ignores the new channels."""
    for old, new in zip(narrow, wide, strict=True):
        if new.ndim > 1:
            new *= old.std() / new.std()
            new[..., : old.shape[-1]] = 0
        new[tuple(map(slice, old.shape))] = old
    return wide


def fitted_projection(forward: Any, batches: Iterator[Any]) -> list[np.ndarray]:
    """The dropped last layer is not kept, so a run that goes on first finds it by least squares."""
    drawn = [next(batches) for _ in range(60)]
    embeddings = np.concatenate([forward(inputs).numpy() for inputs, _, _ in drawn])
    targets = np.concatenate([targets for _, targets, _ in drawn])
    centred = embeddings - embeddings.mean(0)
    gram = centred.T @ centred
    gram += 0.01 * gram.diagonal().mean() * np.eye(len(gram), dtype=np.float32)
    kernel = np.linalg.solve(gram, centred.T @ targets)
    return [kernel, targets.mean(0) - embeddings.mean(0) @ kernel]


def pretrain(
    shape: compact.CompactShape, start: Path, stem: Path, lessons: Lessons, steps: int, rate: float
) -> None:
    start_afresh(0)
    network, batches = shape.network(), lessons.batches()
    forward = FastChain(network, mixed_precision=True)
    kernel = np.random.default_rng(0).normal(0, 0.01, (2 * shape.embedding, COMPONENTS))
    projection = [kernel, np.zeros(COMPONENTS)]
    if start.with_suffix(".npz").exists():
        network.set_weights(widened(compact.load(start).weights(), network.get_weights()))
        projection = fitted_projection(traced(lambda x: forward(x, training=True)), batches)
    kernel, bias = (tf.Variable(values, dtype=tf.float32) for values in projection)
    recipe = RECIPE.model_copy(update={"learning_rate": rate})
    optimizer = Optimizer([each.value for each in network.trainable_variables], recipe, steps)
    # Its inputs are all positive, so the network's own rate would shake it.
    last = Optimizer([kernel, bias], recipe.model_copy(update={"learning_rate": rate / 10}), steps)

    @traced
    def step(inputs: Any, targets: Any, audible: Any) -> Any:
        with tf.GradientTape() as tape:
            found = forward(inputs, training=True) @ kernel + bias
            loss = tf.reduce_mean(audible * losses(found, targets))
        gradients = tape.gradient(loss, [optimizer.variables, last.variables])
        optimizer.apply(gradients[0])
        last.apply(gradients[1])
        return loss

    started = time.process_time()
    for report in range(1, REPORTS + 1):
        loss = np.mean([step(*next(batches)).numpy() for _ in range(steps // REPORTS)])
        print(f"{report / REPORTS:.0%}: loss {loss:.4f}, {time.process_time() - started:.0f} CPU-s")
        if report % 5 == 0 and (steps > 5000 or report == REPORTS):
            windows = np.concatenate([next(batches)[0] for _ in range(SAMPLE_BATCHES)])
            tflite = to_tflite(network, windows[:CALIBRATION_WINDOWS])
            compact.save(stem, shape, network.get_weights(), tflite, windows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", help="compact-s, compact-m or compact-l")
    parser.add_argument("stock", type=Path)
    parser.add_argument("--windows", type=int, default=16_000_000)
    parser.add_argument("--learning-rate", type=float, default=0.01)
    parser.add_argument("--seed", type=int, default=0, help="give a new one to go on")
    parser.add_argument("--start", type=Path, help="a narrower network, without its suffix")
    parser.add_argument("--output", type=Path, default=compact.FOLDER)
    parser.add_argument("--change", type=json.loads, default={}, help="the model's keys, as JSON")
    given = parser.parse_args()
    keep_freed_memory()
    shape = Catalogue().model({"use": given.model, **given.change}).shape
    lessons = Lessons(given.stock, shape, np.random.default_rng(given.seed))
    given.output.mkdir(parents=True, exist_ok=True)
    steps = given.windows // RECIPE.batch_size
    stem = given.output / given.model
    pretrain(shape, given.start or stem, stem, lessons, steps, given.learning_rate)


if __name__ == "__main__":
    main()
