"""A study's speed against the plain pipeline: stride-ds-24 on ESC-10, by the thesis's recipe.

python benchmarks/study_speed.py [--epochs N]
"""

import argparse
import json
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import chdir, closing
from pathlib import Path

import numpy as np

from soundstudy.cli.columns import print_columns
from soundstudy.engine.devices import reach
from soundstudy.engine.jobs import still_to_run
from soundstudy.engine.plan import targets_in_order
from soundstudy.engine.preparation import load_inputs, plan_cells
from soundstudy.engine.progress import Progress
from soundstudy.engine.scheduler import Scheduler
from soundstudy.engine.workers import WorkerPool, default_jobs
from soundstudy.locations import data_folders
from soundstudy.models.runtime import configure
from soundstudy.models.sampling import Batch
from soundstudy.spec.catalogue import Catalogue
from soundstudy.spec.study import load_study

STUDY = [sys.executable, "-m", "soundstudy.cli"]
FILE = "datasets: [esc10]\nmodels: [stride-ds-24]\nprecisions: [float32]\nplatforms: [laptop]\n"
FOLDS, WINDOWS_PER_EPOCH = 5, 30_000


def timed(*command: object) -> tuple[float, str]:
    started = time.perf_counter()
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return time.perf_counter() - started, done.stdout


def phase_seconds() -> dict[str, float]:
    """The study's own jobs, held apart so that each stage can be timed."""
    study, quiet, seconds = load_study("speed.yaml"), Progress(quiet=True), {}
    started = time.perf_counter()
    with reach(study.platforms) as targets, closing(WorkerPool()) as pool:
        cells = plan_cells(study, load_inputs(study, quiet), targets, remeasure=False)
        jobs, scheduler = still_to_run(targets_in_order(cells)), Scheduler(pool, pool, quiet)
        for stage in ("features", "train", "convert", "score"):
            list(scheduler.run(still_to_run(job for job in jobs if job.stage == stage), tuple))
            for failure in scheduler.failures.values():
                raise failure
            seconds[stage], started = time.perf_counter() - started, time.perf_counter()
    return seconds


def bare_windows_per_s(together: Callable[[], object]) -> float:
    """The training step alone, on one batch that is already in memory."""
    configure(threads=1)
    from soundstudy.models.networks.fit import training_step

    model, rng = Catalogue().model("stride-ds-24"), np.random.default_rng(0)
    size, steps = model.training.batch_size, 300
    step = training_step(model.network(10), model.training, steps)
    targets = np.eye(10, dtype=np.float32)[rng.integers(10, size=size)]
    batch = Batch(rng.standard_normal((size, *model.input_shape), np.float32), targets)
    step(batch)
    together()
    started = time.perf_counter()
    for _ in range(steps):
        step(batch).numpy()
    return steps * size / (time.perf_counter() - started)


def bare_on_all_cores() -> float:
    spawn, cores = multiprocessing.get_context("spawn"), default_jobs()
    with spawn.Manager() as manager, spawn.Pool(cores) as pool:
        barrier = manager.Barrier(cores)
        return sum(pool.map(bare_windows_per_s, [barrier.wait] * cores, chunksize=1))


def accuracy_text(mean: float, std: float) -> str:
    return f"{100 * mean:.1f} ± {100 * std:.1f}%"


def compare(epochs: int, baseline: Path) -> None:
    Path("speed.yaml").write_text(f"{FILE}training: {{epochs: {epochs}}}\n")
    os.environ["STUDY_CACHE"] = str(Path("phases").absolute())
    ours = phase_seconds()
    bare = bare_on_all_cores()
    os.environ["STUDY_CACHE"] = str(Path("whole").absolute())
    ours["whole study"], _ = timed(*STUDY, "run", "speed.yaml")
    rerun_s, _ = timed(*STUDY, "run", "speed.yaml")
    (row,) = json.loads(timed(*STUDY, "report", "speed.yaml", "--format", "json")[1])
    Path("npz").mkdir()
    whole_s, printed = timed(sys.executable, baseline, epochs, "npz")
    plain = json.loads(printed)
    print_columns(
        ("work", "plain", "soundstudy", "ratio"),
        [
            (work, f"{seconds:.1f} s", f"{ours[work]:.1f} s", f"{seconds / ours[work]:.1f}x")
            for work, seconds in ({"whole study": whole_s} | plain["seconds"]).items()
        ],
    )
    folds = plain["accuracies"]
    print("accuracy, plain:", accuracy_text(statistics.mean(folds), statistics.stdev(folds)))
    print("accuracy, soundstudy:", accuracy_text(row["accuracy"], row["accuracy_std"]))
    rate = FOLDS * epochs * WINDOWS_PER_EPOCH / ours["train"]
    print(f"training: {rate:,.0f} windows/s, {rate / bare:.0%} of the bare step's {bare:,.0f}")
    print(f"rerun: {rerun_s:.1f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--epochs", type=int, default=5)
    os.environ["STUDY_DATA"] = str(data_folders()[0])
    os.environ.pop("MLFLOW_TRACKING_URI", None)
    script = Path(__file__).absolute().with_name("plain_pipeline.py")
    with tempfile.TemporaryDirectory() as work, chdir(work):
        compare(parser.parse_args().epochs, script)
