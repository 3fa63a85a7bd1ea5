"""Trains one model on one split with one seed."""

import json
import time
from dataclasses import asdict
from pathlib import Path

from soundstudy.engine.cache import Advance
from soundstudy.engine.stages.examples import StoredData
from soundstudy.models.family import Family
from soundstudy.records.outcome import Training


def train(folder: Path, advance: Advance, model: Family, data: StoredData, seed: int) -> None:
    started = time.monotonic()
    history = model.train(data.open(), seed, folder, advance)
    described = asdict(history) | {"seconds": time.monotonic() - started}
    (folder / "training.json").write_bytes(json.dumps(described).encode())


def read_training(folder: Path) -> Training:
    return Training(folder.name, **json.loads((folder / "training.json").read_bytes()))
