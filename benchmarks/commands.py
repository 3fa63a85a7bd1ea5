"""How long each command takes on a small and a large study, and its largest process's memory.

python benchmarks/commands.py [--sizes small large]

The commands run once each, in order, in one new cache. `find` and `classify` have benchmarks of
their own.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile

from soundstudy.cli.outputs import print_columns

STUDY = [sys.executable, "-m", "soundstudy.cli.main"]
RATE_HZ = 16_000
RSS_UNIT_BYTES = 1 if sys.platform == "darwin" else 1024


class Size(NamedTuple):
    clips: int  # of 4 s, to train on
    recordings: int  # of a minute, an hour apart
    model: str
    platforms: list[str]


SIZES = {
    "small": Size(20, 2, "compact-s", ["rpi4"]),
    "large": Size(200, 48, "compact-m", ["laptop", "stm32l476", "rpi4", "rpi4-coral", "ethos-u55"]),
}


def measure(command: str, status: int = 0) -> list[str]:
    started = time.perf_counter()
    with tempfile.TemporaryFile("w+") as log:
        running = subprocess.Popen([*STUDY, *command.split()], stdout=log, stderr=log)
        _, ending, usage = os.wait4(running.pid, 0)
        seconds = time.perf_counter() - started
        if os.waitstatus_to_exitcode(ending) != status:
            log.seek(0)
            sys.exit(f"study {command} failed:\n{log.read()}")
    peak_mb = usage.ru_maxrss * RSS_UNIT_BYTES / 1e6
    return [f"study {command}", f"{seconds:.1f} s", f"{peak_mb:,.0f} MB"]


def write_tone(path: Path, pitch_hz: float, seconds: int, rng: np.random.Generator) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    times_s = np.arange(seconds * RATE_HZ) / RATE_HZ
    tone = 0.2 * np.sin(2 * np.pi * pitch_hz * times_s)
    soundfile.write(path, tone + rng.normal(0, 0.05, len(tone)), RATE_HZ)


def write_inputs(name: str, size: Size) -> None:
    """Writes clips of two classes, a site's recordings, and a study of the clips."""
    rng = np.random.default_rng(size.clips)
    for number in range(size.clips):
        label, pitch_hz = ("high", 2000) if number % 2 else ("low", 500)
        write_tone(Path(f"{name}-clips/{label}/{number}.wav"), pitch_hz, 4, rng)
    for number in range(size.recordings):
        day, hour = divmod(number, 24)
        write_tone(Path(f"{name}-site/202605{day + 1:02}_{hour:02}0000.wav"), 2000, 60, rng)
    study = {
        "datasets": [{"use": "folder", "path": f"{name}-clips"}],
        "models": [{"use": size.model, "fine_tune": False}],
        "precisions": ["int8"],
        "platforms": size.platforms,
        "evaluation": {"folds": [1]},
        "needs": {"score": 0.6, "battery_days": 10},
    }
    Path(f"{name}.yaml").write_text(json.dumps(study))


def time_study(name: str, size: Size) -> list[list[str]]:
    write_inputs(name, size)
    rows = [
        measure(f"run {name}.yaml"),
        measure(f"run {name}.yaml --details"),  # now cached
        measure(f"report {name}.yaml --format json,html -o {name}-report/"),
    ]
    report = json.loads(Path(f"{name}-report/report.json").read_bytes())
    run_id = next(row["run_id"] for row in report if row["status"] == "ok")
    commands = [
        f"export {run_id} --format tflite -o {name}",
        f"export {name} --format update -o {name}",
        f"export {name} --format c -o {name}",
        f"classify {name} {name}-site --interval 1h -o {name}.csv",
        f"review {name} {name}-site --class high -o {name}.html",
        f"profile {name} --platform rpi4-coral",
        f"profile {name} --platform all",
    ]
    return rows + [measure(command) for command in commands]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=list(SIZES))
    names = parser.parse_args().sizes
    os.environ.pop("MLFLOW_TRACKING_URI", None)
    with tempfile.TemporaryDirectory() as work, chdir(work):
        os.environ["STUDY_CACHE"] = str(Path(work, "cache"))
        Path("misspelt.yaml").write_text("datasets: [esc10]\nmodels: [stride-ds24]\n")
        rows = [measure("--help"), measure("list"), measure("run misspelt.yaml", status=2)]
        for name in names:
            rows += time_study(name, SIZES[name])
    print_columns(("command", "time", "peak memory"), rows)


if __name__ == "__main__":
    main()
