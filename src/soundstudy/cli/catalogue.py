"""`study list` and `study data`, which show what a study can name and what a dataset holds."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from soundstudy.cli.outputs import print_columns
from soundstudy.errors import InputError
from soundstudy.locations import KINDS, catalogue_files, named_studies
from soundstudy.records.manifest import Clip, Manifest
from soundstudy.text import escaped, one_line

if TYPE_CHECKING:
    from soundstudy.spec.dataset import DatasetSettings

_MOST_FOLD_COLUMNS = 12


def list_catalogue() -> None:
    """Show the studies, datasets, models, platforms and environments that can be named."""
    sections = {"studies": named_studies()}
    for kind in KINDS:
        sections[f"{kind}s"] = {name: paths[0] for name, paths in catalogue_files(kind).items()}
    for title, files in sections.items():
        print_columns((title, ""), [(f"  {name}", _summary(path)) for name, path in files.items()])
        print()


def _summary(path: Path) -> str:
    from soundstudy.spec.yaml_files import read_mapping

    try:
        return one_line(str(read_mapping(path).get("description") or ""))
    except InputError as error:
        return str(error)


def check(
    name_or_path: Annotated[
        str,
        typer.Argument(
            help="A dataset's name, a folder of recordings, a table of labels or a study file."
        ),
    ],
) -> None:
    """Decode every clip, and show the classes, the folds and anything amiss."""
    from soundstudy.datasets.locate import identify
    from soundstudy.engine.execution.scheduler import Progress
    from soundstudy.engine.planning.examples import load_examples
    from soundstudy.tasks.task import task_named

    datasets, options = identify(name_or_path)
    for number, settings in enumerate(datasets):
        with Progress().counting(f"checking {settings.name}") as advance:
            manifest = load_examples(settings, options.task, advance, download=False)
        if number:
            print()
        print(escaped(_heading(manifest)), end="\n\n")
        _print_classes(manifest.clips, manifest.folds, manifest.negatives)
        if manifest.test_on:
            print(
                f"\nAlso tested on {escaped(manifest.test_on_name)}, which is never trained on:\n"
            )
            _print_classes(manifest.test_on, [])
        advice = task_named(options.task).advice(manifest, options.monitoring)
        if remarks := [*_remarks(manifest, settings), *advice]:
            print("", *map(escaped, remarks), sep="\n")


def fetch(
    name: Annotated[str, typer.Argument(help="A dataset's name, as `study list` shows it.")],
) -> None:
    """Download a dataset, unless it is on this machine, and print where it is."""
    from soundstudy.datasets.loading import load_dataset
    from soundstudy.datasets.locate import locate
    from soundstudy.spec.catalogue import Catalogue

    settings = Catalogue().dataset(name)
    if settings.synthetic:
        load_dataset(settings)
    print(locate(settings))
    for line in [*_credits(settings), f"`study data check {name}` says whether the copy is whole."]:
        typer.echo(line, err=True)


def _heading(manifest: Manifest) -> str:
    parts = [
        f"{len(manifest.clips):,} clips",
        "1 class" if len(manifest.class_names) == 1 else f"{len(manifest.class_names)} classes",
        f"{len(manifest.folds)} folds ({'given' if manifest.official_folds else 'made'})",
        "split by time" if manifest.split_by_time else "",
        "partial" if manifest.partial else "",
        "synthetic" if manifest.synthetic else "",
        f"{len(manifest.skipped):,} skipped" if manifest.skipped else "",
    ]
    return f"{manifest.name}: {', '.join(filter(None, parts))}"


def _print_classes(
    clips: Sequence[Clip], folds: Sequence[int], negatives: Sequence[Clip] = ()
) -> None:
    folds = folds if len(folds) <= _MOST_FOLD_COLUMNS else []

    def row(name: str, counted: Sequence[Clip]) -> list[object]:
        in_fold = Counter(clip.fold for clip in counted)
        seconds = f"{sum(clip.duration_s for clip in counted):.1f}"
        # The parts of a recording that is split by time are sources of their own.
        sources = {clip.path: clip.source for clip in counted}.values()
        return [name, seconds, len(set(sources)), len(counted), *(in_fold[fold] for fold in folds)]

    of_class = defaultdict(list)
    for clip in clips:
        of_class[clip.label or "(negatives)"].append(clip)
    rows = [row(name, of_class[name]) for name in sorted(of_class)]
    rows.append(row("(all)", clips))
    if negatives:
        rows.append(row("(negatives)", negatives))
    header = ["class", "seconds", "recordings", "clips", *(f"fold {fold}" for fold in folds)]
    print_columns(header, rows)


def _remarks(manifest: Manifest, settings: "DatasetSettings") -> list[str]:
    return [
        *([f"Unlabelled time: {settings.unlabelled}"] if settings.unlabelled else []),
        *_credits(settings),
        *(f"Note: {note}" for note in manifest.notes),
        *(f"Skipped: {fault}" for fault in manifest.skipped),
    ]


def _credits(settings: "DatasetSettings") -> list[str]:
    if settings.licence == settings.citation == "unknown":
        return []
    return [f"Licence: {settings.licence}", f"Citation: {settings.citation}"]
