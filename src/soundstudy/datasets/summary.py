"""What `study data check` prints."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from rich.cells import cell_len

from soundstudy.records.manifest import Clip, Manifest
from soundstudy.spec.dataset import DatasetSettings

_MAX_FOLD_COLUMNS = 12


def summary_lines(manifest: Manifest, settings: DatasetSettings) -> Iterator[str]:
    marks = [f"{len(manifest.folds)} folds ({'given' if manifest.official_folds else 'made'})"]
    marks += ["partial"] * manifest.partial + ["synthetic"] * manifest.synthetic
    marks += [f"{len(manifest.skipped):,} skipped"] * bool(manifest.skipped)
    yield (
        f"{manifest.name}: {len(manifest.clips):,} clips, {len(manifest.class_names)} classes, "
        + ", ".join(marks)
    )
    yield ""
    yield from _aligned(_table(manifest))
    yield ""
    if settings.unlabelled:
        yield f"Unlabelled time: {settings.unlabelled}"
    if settings.source or settings.licence != "unknown":
        yield f"Licence: {settings.licence}"
    if settings.citation != "unknown":
        yield f"Cite: {settings.citation}"
    yield from (f"Note: {note}" for note in manifest.notes)
    yield from (f"Skipped: {fault}" for fault in manifest.skipped)


def _table(manifest: Manifest) -> list[list[str]]:
    folds = manifest.folds if len(manifest.folds) <= _MAX_FOLD_COLUMNS else []

    def row(name: str, clips: Sequence[Clip]) -> list[str]:
        in_fold = Counter(clip.fold for clip in clips)
        counts = [len({clip.source for clip in clips}), len(clips), *(in_fold[f] for f in folds)]
        seconds = sum(clip.duration_s for clip in clips)
        return [name, f"{seconds:,.1f}", *(f"{count:,}" for count in counts)]

    of_class = defaultdict(list)
    for clip in manifest.clips:
        of_class[clip.label].append(clip)
    return [
        ["class", "seconds", "recordings", "clips", *(f"fold {fold}" for fold in folds)],
        *(row(name, of_class[name]) for name in manifest.class_names),
        row("(all)", manifest.clips),
    ]


def _aligned(rows: list[list[str]]) -> Iterator[str]:
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    for name, *figures in rows:
        cells = (figure.rjust(width) for figure, width in zip(figures, widths[1:], strict=True))
        yield "  ".join([name + " " * (widths[0] - cell_len(name)), *cells])
