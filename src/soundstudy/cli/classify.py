"""`study classify`, which runs a model on files, folders, a pipe or the microphone."""

import itertools
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TextIO

import typer

from soundstudy.audio.mono import OnNote
from soundstudy.cli.classify_options import (
    MICROPHONE,
    NO_CLOCK,
    STDIN,
    ClockOptions,
    OutputOptions,
    RunningOptions,
    SoundOptions,
)
from soundstudy.cli.models import RunOrBundle, ThresholdOptions, introduce
from soundstudy.cli.option_groups import with_option_groups
from soundstudy.cli.outputs import check_outputs, drafted, report_left_out, say, text_stream
from soundstudy.errors import InputError
from soundstudy.inference.answers import Window
from soundstudy.locations import expanded
from soundstudy.monitoring.clock import wall_clock
from soundstudy.monitoring.monitor import Monitor, Reporting
from soundstudy.monitoring.sites import sites_of
from soundstudy.monitoring.writers import LineWriter, absolute, path_from
from soundstudy.text import counted, utf_8

if TYPE_CHECKING:
    from soundstudy.api.model import Model

_NO_PLATFORM = "this computer, with LiteRT; --platform gives a device's own scores"
_LIVE_TITLES = {STDIN: "Standard input", MICROPHONE: "Microphone"}


@with_option_groups
def classify(
    run_or_bundle: RunOrBundle,
    audio: Annotated[
        list[str],
        typer.Argument(
            metavar="AUDIO...",
            help="Files and folders, `-` for raw PCM on standard input, or `mic`.",
        ),
    ],
    out: OutputOptions,
    clock: ClockOptions,
    thresholds: ThresholdOptions,
    sound: SoundOptions,
    running: RunningOptions,
) -> None:
    """Classify files, folders, standard input or the microphone."""
    from soundstudy.api.model import load_model

    sound.check(audio)
    files = [] if audio[0] in _LIVE_TITLES else list(map(expanded, audio))
    is_many = len(files) > 1 or any(map(Path.is_dir, files))
    out.check(is_many)
    check_outputs([out.file, out.plot], files, out.force)
    reporting = out.reporting(thresholds.sensitivity)
    if audio[0] == MICROPHONE:
        clock = replace(clock, start=clock.start or "now")
    with load_model(run_or_bundle, running.platform_entry()) as loaded:
        model = replace(thresholds.applied_to(loaded), threads=running.jobs)
        introduce(model)
        say(f"Platform: {model.runner.identify().description if model.runner else _NO_PLATFORM}.")
        request = _Request(model, reporting, out, clock, sound.channel)
        if is_many:
            _classify_many(request, files)
        elif files:
            name = files[0].name
            windows = model.windows(files[0], channel=sound.channel, on_note=_noting(name))
            _classify_one(request, windows, name, files[0])
        else:
            title = _LIVE_TITLES[audio[0]]
            live = sound.listened() if audio[0] == MICROPHONE else sound.piped(model.sample_rate_hz)
            windows = model.stream(*live, sound.channel, _noting(title))
            with suppress(KeyboardInterrupt):  # that is how a live source ends
                _classify_one(request, windows, title, None)


@dataclass(frozen=True)
class _Request:
    """What the user asked for, whether of one stream or of many files."""

    model: "Model"
    reporting: Reporting
    out: OutputOptions
    clock: ClockOptions
    channel: int | None

    def writer(self, stream: TextIO, monitor: Monitor) -> LineWriter:
        highest_hz = self.model.sample_rate_hz / 2
        return LineWriter(stream, self.out.form, monitor.describer, highest_hz, self.channel)

    def name_of(self, path: Path) -> str:
        """A table's relative paths start from its own folder, so that it can be a label file."""
        table = self.out.file
        if table and not path.is_absolute() and (table.is_file() or not table.exists()):
            return path_from(table, path)
        return utf_8(path.as_posix()).decode()


def _noting(title: object) -> OnNote:
    return lambda text: say(f"Note on {title}: {text}.")


def _classify_one(
    request: _Request, windows: Iterator[Window], title: str, file: Path | None
) -> None:
    """Writes each line as soon as it is known, so that it is kept even if the sound breaks off."""
    from soundstudy.monitoring.display import Display

    stated = request.clock.stated_time(file, _noting(title))
    started_at = request.clock.local(stated)
    request.clock.note_on_zones([stated])
    monitor = Monitor(request.model.bundle, request.reporting, started_at)
    describer = replace(monitor.describer, started_at=started_at, path=file and absolute(file))
    if file and request.out.form == "csv" and request.reporting.per == "event":
        describer = replace(describer, file=request.name_of(file))  # makes it a label table
    display = Display(describer)
    with display.shown(), ExitStack() as at_end:
        # Audio that cannot be read must leave an earlier output as it is.
        windows = itertools.chain([next(windows)], windows)
        at_end.callback(monitor.draw, f"{title}, classified by {request.model.bundle.model}")
        stream = at_end.enter_context(text_stream(request.out.file))
        writer = request.writer(stream, monitor)
        at_end.callback(writer.finish)
        monitor.follow(display.following(windows), writer, describer)


def _classify_many(request: _Request, given: Sequence[Path]) -> None:
    """An output file appears only when it is whole. Until then, the cache holds the answers."""
    from soundstudy.api.survey import ModelSurvey
    from soundstudy.engine.execution.scheduler import Progress, duration_text

    model, out = request.model, request.out
    survey = ModelSurvey(given, model, request.channel, model.threads)
    check_outputs([out.file, out.plot], survey.paths, force=True)
    starts = _starts(request.clock, survey.paths)
    sites = sites_of(survey.paths, given, out.site) if out.adds_up_sites else {}
    untimed = sum(start is None for start in starts.values())
    if sites and untimed and request.clock.start != NO_CLOCK:
        say(f"Recordings without a clock time ({untimed:,}) get lines of their own.")
    first_at = min(filter(None, starts.values()), key=wall_clock, default=None)
    monitor = Monitor(model.bundle, request.reporting, None if untimed else first_at)
    common = replace(monitor.describer, always_timed=True, always_named=bool(untimed))
    done = 0
    with ExitStack() as stack:
        draft = stack.enter_context(drafted(out.file)) if out.file else None
        stream = stack.enter_context(text_stream(draft))
        advance = stack.enter_context(Progress().counting("recordings"))
        # The progress bar has by now made standard output scroll above it.
        writer = request.writer(sys.stdout if stream.isatty() else stream, monitor)
        try:
            for heard in stack.enter_context(closing(survey.heard(advance, say))):
                path = heard.path
                done += 1
                for text in heard.notes:
                    _noting(path)(text)
                describer = replace(
                    common,
                    started_at=starts[path],
                    file=request.name_of(path),
                    path=absolute(path),
                    site=sites.get(path),
                )
                monitor.follow(heard.windows, writer, describer, heard.duration_s)
        except KeyboardInterrupt:
            say("Stopped. The same command goes on from here.")
            raise
        if not done:
            raise InputError("\n".join(survey.faults))
        monitor.write_sites(writer, common)
        writer.finish()
    monitor.draw(f"{counted(done, 'recording')}, classified by {model.bundle.model}")
    say(f"Classified {counted(done, 'recording')}, {duration_text(monitor.heard_s)} of sound.")
    report_left_out(survey.faults)


def _starts(clock: ClockOptions, paths: Sequence[Path]) -> dict[Path, datetime | None]:
    if clock.start not in (None, NO_CLOCK) and len(paths) > 1:
        raise InputError("--start is for one recording. Many take their times from their names.")
    stated = [clock.stated_time(path, _noting(path)) for path in paths]
    starts = dict(zip(paths, map(clock.local, stated), strict=True))
    clock.note_on_zones(stated)
    return starts
