"""Pairs a folder's long recordings with their label files, whichever program wrote those."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from soundstudy.audio.folders import files_under, is_audio
from soundstudy.datasets.audio_files import passed_over, recordings_by_stem, stem_of
from soundstudy.datasets.classes import DROPPED
from soundstudy.datasets.label_files.tables import TableRow, blank_notes, marker_notes
from soundstudy.datasets.negatives import is_other_sound
from soundstudy.errors import InputError
from soundstudy.records.manifest import Clip
from soundstudy.spec.dataset import DatasetSettings
from soundstudy.text import first_few

RecordingsByStem = dict[Path, Path]  # each by its path without the extension


@dataclass
class LabelFile:
    """Holds what one label file says."""

    spans: list[Clip] = field(default_factory=list)
    markers: list[TableRow] = field(default_factory=list)
    # The recording that it is named after. It is None if each line names its own.
    recording: Path | None = None
    blanks: list[TableRow] = field(default_factory=list)  # the rows of spans that have no label


# Returns None for a text file that holds no labels and belongs to no recording.
ReadLabels = Callable[[Path, RecordingsByStem, DatasetSettings], LabelFile | None]


def read_long_recordings(
    root: Path, settings: DatasetSettings, read: ReadLabels
) -> Iterator[Clip | str]:
    """Reads every label file of a folder, or the one that `root` names.

    Each label with a length is a span. Markers, which have none, are noted and left out.
    """
    if settings.unlabelled is None:
        raise InputError(
            f"Dataset '{settings.name}' must say what the time between labels is. Add "
            "`unlabelled: background` if every event is labelled, or else `unlabelled: ignore`."
        )
    folder = root if root.is_dir() else root.parent
    files = list(files_under(folder))
    recordings = recordings_by_stem(files)
    texts = list(label_files(files).values()) if root.is_dir() else [root]
    contents = {text: read(text, recordings, settings) for text in texts}
    found = {text: content for text, content in contents.items() if content}
    if root.is_dir():
        yield from _unlabelled_notes(root, recordings, found, texts, settings)
        chosen = set(recordings.values())
        spare = [path for path in files if is_audio(path) and path not in chosen]
        yield from passed_over(spare, root, "being there in another format too")
    for content in found.values():
        yield from content.spans
        if content.recording and not content.spans:
            yield Clip(content.recording, DROPPED, end_s=0.0)
    yield from marker_notes([row for content in found.values() for row in content.markers])
    yield from blank_notes([row for content in found.values() for row in content.blanks])
    yield from passed_over([t for t in texts if t not in found], folder, "holding no labels")
    if empty := [text.name for text, of in found.items() if not of.spans and not of.markers]:
        yield f"Empty label files mean that nothing happens: {first_few(empty)}."


def _unlabelled_notes(
    root: Path,
    recordings: RecordingsByStem,
    found: dict[Path, LabelFile],
    texts: Sequence[Path],
    settings: DatasetSettings,
) -> list[str]:
    """Notes the recordings that have no labels, or stops if that looks like a mistake."""
    labelled = {clip.path for content in found.values() for clip in content.spans}
    labelled |= {content.recording for content in found.values() if content.recording}
    others = [path for path in recordings.values() if path not in labelled]
    others = [path for path in others if not is_other_sound(path, root, settings)]
    stems = {labelled_stem(text): text for text in texts}
    lone = {str(stem).casefold(): text for stem, text in stems.items() if stem not in recordings}
    for path in others:
        if text := lone.get(str(stem_of(path)).casefold()):
            raise InputError(f"{text}: its name differs in case from {path.name}. Rename one.")
    # A table of many files cannot list those in which nothing was found, or that nobody heard.
    if any(content.recording is None for content in found.values()):
        return passed_over(others, root, "having no labels")
    if others and settings.unlabelled == "background":
        raise InputError(
            f"{root}: no label file lies beside {first_few([path.name for path in others], 10)}. "
            f"Export the labels under the recording's name, as {others[0].stem}.txt; "
            "an empty file says that all of it is background."
        )
    return passed_over(others, root, "having no label file")


def label_files(files: list[Path]) -> dict[Path, Path]:
    """Lists the text files by `labelled_stem`."""
    texts: dict[Path, Path] = {}
    for path in files:
        if path.suffix.lower() == ".txt":
            stem = labelled_stem(path)
            if texts.setdefault(stem, path) != path:
                raise InputError(f"{path}: labels the same recording as {texts[stem]}. Remove one.")
    return texts


def labelled_stem(text: Path) -> Path:
    """Returns the stem of the recording: `night` for both `night.txt` and `night.wav.txt`."""
    return stem_of(stem_of(text)) if is_audio(stem_of(text)) else stem_of(text)


def recording_of(stem: Path, recordings: RecordingsByStem) -> Path:
    """Returns the recording with this stem. A missing one is reported later, with all others."""
    return recordings.get(stem, stem.with_name(f"{stem.name}.wav"))
