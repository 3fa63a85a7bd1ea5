"""Searches unlabelled recordings for a sound, by one of AudioSet's classes or by examples."""

import heapq
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray

from soundstudy.api.survey import Say, Survey, Work
from soundstudy.datasets.audio_files import OnProgress
from soundstudy.engine.cache.entries import lease
from soundstudy.engine.stages.embedding import embed_recording, read_roots, read_windows
from soundstudy.errors import InputError, unknown
from soundstudy.locations import expanded, is_yaml
from soundstudy.models.pretrained import yamnet
from soundstudy.models.pretrained.backbone import Backbone
from soundstudy.models.pretrained.class_mapping import names_in_model, plain_name
from soundstudy.spec.model import BackboneChoice, BackboneFile
from soundstudy.spec.settings import validate
from soundstudy.spec.yaml_files import read_mapping
from soundstudy.text import first_few

Floats = NDArray[np.float32]
# The cache holds the square roots of embeddings, or "roots", as (windows, width).
RootScorer = Callable[[Floats], NDArray[np.floating]]
# A query may first read the roots of all the sound that is searched.
Query = Callable[[Iterable[Floats]], RootScorer]

APART_S = 5  # windows that lie closer mostly hold the same sound
FEWEST_RECORDINGS = 5  # that share the results, if there are so many
_PEAK_DBFS = -6  # so that a distant sound is found as a near one is
_EXAMPLE_RANGE_DB = 20  # below its loudest window, an example's windows are mere pauses


class Hit(NamedTuple):
    """A window that a search found."""

    score: float
    path: Path
    start_s: float
    end_s: float


def backbone_named(name: str) -> Backbone:
    """Returns a shipped backbone, or the one whose `path` and `frontend` a YAML file gives."""
    shipped = [each for kind in get_args(BackboneChoice) for each in get_args(kind)]
    if is_yaml(path := expanded(name)):
        backbone = yamnet.backbone_of(validate(BackboneFile, read_mapping(path), f"{path}:1"))
    elif name in shipped:
        backbone = yamnet.backbone_of(name)  # type: ignore[arg-type]
    else:
        hint = f"Give {', '.join(shipped)}, or a .yaml file with a model's `path` and `frontend`."
        raise InputError(unknown("backbone", name, shipped, hint))
    if backbone.frontend.peak_dbfs is not None:
        return backbone
    return replace(backbone, frontend=replace(backbone.frontend, peak_dbfs=_PEAK_DBFS))


def embedding_survey(given: Iterable[Path], backbone: Backbone, channel: int | None) -> Survey:
    backbone.stage()  # so that a broken backbone fails once, and not for each recording
    key = backbone.identity(), channel
    return Survey(given, Work("embed", embed_recording, key, (backbone, channel)))


def by_class(name: str) -> tuple[str, Query]:
    """Returns AudioSet's name for the class, and YAMNet's score for it.

    The last layer runs here in floats, as its int8 scores would tie at the top.
    """
    from soundstudy.tflite.graph import read_graph_file

    file = yamnet.googles_file()
    names = names_in_model(file, yamnet.CLASS_COUNT)
    position = _position_of(name, names)
    layers = [layer for layer in read_graph_file(file)[1].operators if layer.macs]
    weights, bias = (
        np.float32(tensor.scale) * np.asarray(tensor.data, np.float32)[position]
        for tensor in layers[-1].parameters
    )

    def scores(roots: Floats) -> NDArray[np.floating]:
        logits = np.square(roots) @ weights + bias
        return np.exp(-np.logaddexp(0, -logits))

    return names[position], lambda searched: scores


def _position_of(name: str, names: Sequence[str]) -> int:
    """A class also answers to each of its synonyms, as 'Chicken, rooster' does to 'rooster'."""
    wanted = plain_name(name)
    whole = {plain_name(each): at for at, each in enumerate(names)}
    if wanted in whole:
        return whole[wanted]
    synonyms = [(word, at) for each, at in whole.items() for word in each.split(", ")]
    matches = [at for word, at in synonyms if word == wanted]
    if len(matches) == 1:
        return matches[0]
    holding = [f"'{names[at]}'" for each, at in whole.items() if wanted and wanted in each]
    hint = "For a sound that AudioSet lacks, give an example with --like."
    if holding:
        raise InputError(f"unknown class '{name}'. Did you mean {first_few(holding, 8)}? {hint}")
    raise InputError(unknown("class", name, {word for word, _ in synonyms}, hint))


def by_likeness(examples: Survey) -> Query:
    """Scores a window by its cosine with the nearest example, after the mean is subtracted."""
    embeddings = [_louder_windows(*each) for each in examples.run(lambda *_: None, lambda _: None)]
    if examples.faults:
        raise InputError("\n".join(examples.faults))

    def query(searched: Iterable[Floats]) -> RootScorer:
        # The examples count too, so that a folder of a few windows does not cancel itself out.
        centre = _mean(chain(embeddings, searched))
        directions = _unit(np.stack([_unit(each - centre).mean(0) for each in embeddings]))
        return lambda roots: (_unit(roots - centre) @ directions.T).max(1)

    return query


def _louder_windows(path: Path, folder: Path) -> Floats:
    levels_dbfs = read_windows(folder)["level_dbfs"]
    if not len(levels_dbfs):
        raise InputError(f"{path}: it is silent, so nothing can be like it.")
    roots = np.concatenate(list(read_roots(folder)))
    return roots[levels_dbfs > levels_dbfs.max() - _EXAMPLE_RANGE_DB]


def _mean(blocks: Iterable[Floats]) -> Floats:
    """Counts one more row, of zeros, so that identical windows do not equal their own mean."""
    total = np.float64(0)
    count = 1
    for block in blocks:
        total = total + block.sum(0).astype(np.float64)
        count += len(block)
    return np.asarray(total / count, np.float32)


def _unit(rows: Floats) -> Floats:
    lengths = np.sqrt(np.einsum("ij,ij->i", rows, rows))
    return rows / np.maximum(lengths, np.float32(1e-9))[:, None]


def search(
    survey: Survey, query: Query, count: int, on_progress: OnProgress, say: Say
) -> list[Hit]:
    """Returns the best windows, the best first. No one recording may fill the list."""
    with lease() as held:
        held.hold(survey.entries.values())
        folders = dict(survey.run(on_progress, say))
        scorer = query(chain.from_iterable(map(read_roots, folders.values())))
        hits = _best_of_each(folders, scorer, count)
        return heapq.nlargest(count, hits, key=lambda hit: hit.score)


def _best_of_each(folders: Mapping[Path, Path], scorer: RootScorer, count: int) -> Iterator[Hit]:
    for path, folder in folders.items():
        share = math.ceil(count / min(len(folders), FEWEST_RECORDINGS))
        scores = np.concatenate([np.zeros(0), *map(scorer, read_roots(folder))])
        yield from islice(_peaks(path, read_windows(folder), scores), share)


def _peaks(path: Path, windows: NDArray[np.void], scores: NDArray[np.floating]) -> Iterator[Hit]:
    """Yields the windows from the best down, but none that is close to a better one."""
    starts_s = np.ascontiguousarray(windows["start_s"])
    passed_over = np.zeros(len(scores), bool)
    for at in np.argsort(-scores, kind="stable"):
        if not passed_over[at]:
            yield Hit(float(scores[at]), path, float(starts_s[at]), float(windows["end_s"][at]))
            first, last = np.searchsorted(starts_s, starts_s[at] + np.array([-APART_S, APART_S]))
            passed_over[first:last] = True
