"""Turns a model into a bundle of one precision."""

from pathlib import Path

from soundstudy.engine.cache import Advance
from soundstudy.engine.stages.examples import StoredData
from soundstudy.models.family import Family


def convert(
    folder: Path,
    advance: Advance,
    model: Family,
    data: StoredData,
    seed: int,
    trained_folder: Path | None,
    precision: str,
) -> None:
    model.convert(data.open(), seed, trained_folder, precision, advance).save(folder)


def convert_untrained(
    folder: Path, advance: Advance, model: Family, class_count: int, precision: str
) -> None:
    model.untrained(class_count, precision).save(folder)
