"""`study classify`"""

import itertools
import re
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from datetime import datetime
from io import BufferedIOBase, TextIOWrapper
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TextIO, cast

import typer

from soundstudy.cli.model_options import (
    Confidence,
    Level,
    NoThresholds,
    RunOrBundle,
    introduce,
    say,
    with_thresholds,
)
from soundstudy.errors import InputError
from soundstudy.monitoring.answers import Window
from soundstudy.monitoring.events import DEFAULT_GAP_S
from soundstudy.monitoring.sources import MAX_CHANNELS, Encoding, raw_blocks
from soundstudy.monitoring.timeline import PLOT_SUFFIXES
from soundstudy.monitoring.writers import Format, Per, Writer

if TYPE_CHECKING:
    from soundstudy.api.model import Model

STDIN, MICROPHONE = "-", "mic"
_FORMAT_OF_SUFFIX: dict[str, Format] = {
    ".csv": "csv",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".txt": "audacity",
}
_UNITS_S = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86_400}


def classify(
    run_or_bundle: RunOrBundle,
    audio: Annotated[
        str,
        typer.Argument(
            metavar="AUDIO", help="A file, `-` for raw PCM on standard input, or `mic`."
        ),
    ],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="A .csv, .jsonl or .txt (Audacity) file.")
    ] = None,
    form: Annotated[
        Format | None, typer.Option("--format", help="By default text, or as the output is named.")
    ] = None,
    per: Annotated[
        Per | None,
        typer.Option(help="What a line stands for: by default a window, or an Audacity event."),
    ] = None,
    interval: Annotated[
        str | None, typer.Option(help="Give the dominant source of each 30s, 15m, 1h, ...")
    ] = None,
    gap: Annotated[
        str, typer.Option(help="The longest pause within one event.")
    ] = f"{DEFAULT_GAP_S:g}s",
    alert: Annotated[
        list[str] | None, typer.Option(metavar="CLASS", help="Announce this class. Repeatable.")
    ] = None,
    plot: Annotated[Path | None, typer.Option(help="Draw a timeline: .png, .svg or .pdf.")] = None,
    start: Annotated[
        str | None, typer.Option(help="Clock time of the first sample: 2026-05-01T08:00, or now.")
    ] = None,
    confidence: Confidence = None,
    level: Level = None,
    no_thresholds: NoThresholds = False,
    rate: Annotated[
        int | None, typer.Option(metavar="HZ", help="Of raw PCM (required) or the microphone.")
    ] = None,
    channels: Annotated[
        int | None,
        typer.Option(min=1, max=MAX_CHANNELS, help="Of raw PCM or the microphone; 1 by default."),
    ] = None,
    encoding: Annotated[Encoding | None, typer.Option(help="Of raw PCM; s16le by default.")] = None,
    input_device: Annotated[str | None, typer.Option(help="A microphone's number or name.")] = None,
    platform: Annotated[str | None, typer.Option(help="Run on it, such as stm32l476.")] = None,
    host: Annotated[str | None, typer.Option(metavar="USER@HOST", help="The platform's.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace the output and plot.")] = False,
) -> None:
    """Classify a file, standard input or the microphone."""
    from soundstudy.api.model import load_model
    from soundstudy.monitoring.monitor import Monitor, Reporting

    output = None if output == Path(STDIN) else output
    form = form or _format_of(output)
    _check_source(audio, rate, channels, encoding, input_device)
    _check_targets(audio, output, plot, force)
    if host and not platform:
        raise InputError("--host needs --platform, such as rpi4.")
    entry = platform and {"use": platform, **({"host": host} if host else {})}
    with load_model(run_or_bundle, entry or None) as loaded:
        model = with_thresholds(loaded, confidence, level, no_thresholds)
        introduce(model)
        if model.runner:
            say(f"Platform: {model.runner.identify().description}.")
        reporting = Reporting(
            per=per or ("interval" if interval else "event" if form == "audacity" else "window"),
            gap_s=_seconds("--gap", gap),
            interval_s=None if interval is None else _seconds("--interval", interval),
            alerts=frozenset(alert or ()),
            started_at=_clock_time(start or ("now" if audio == MICROPHONE else None)),
            plot=plot,
        )
        monitor = Monitor(model.bundle, reporting)
        windows = _windows(model, audio, rate, channels or 1, encoding or "s16le", input_device)
        name = {STDIN: "Standard input", MICROPHONE: "Microphone"}.get(audio, Path(audio).name)
        try:
            with monitor.display.shown():
                # Audio that cannot be read must leave an earlier output as it is.
                first = next(windows)
                with _opened(output) as stream:
                    writer = Writer(stream, form, monitor.describer)
                    title = f"{name}, classified by {model.bundle.model}"
                    monitor.follow(itertools.chain([first], windows), writer, title)
        except KeyboardInterrupt:
            # That is how a live source ends; a file's output is incomplete.
            if audio not in (STDIN, MICROPHONE):
                raise


def _windows(
    model: "Model",
    audio: str,
    rate_hz: int | None,
    channels: int,
    encoding: Encoding,
    input_device: str | None,
) -> Iterator[Window]:
    if audio == MICROPHONE:
        from soundstudy.monitoring.microphone import Microphone

        microphone = Microphone(input_device, rate_hz, channels)
        say(f"Listening to {microphone.name} at {microphone.rate_hz} Hz. Ctrl-C stops.")
        return model.stream(microphone.blocks(say), microphone.rate_hz)
    if audio != STDIN:
        return model.windows(audio)
    if rate_hz is None:
        raise InputError(
            "raw PCM does not state its sample rate. Give it, as in `--rate "
            f"{model.sample_rate_hz}`, with --channels and --encoding unless it is 16-bit mono."
        )
    if sys.stdin.isatty():
        raise InputError("standard input is a terminal. Pipe raw PCM into it, or name a file.")
    blocks = raw_blocks(cast(BufferedIOBase, sys.stdin.buffer), encoding, channels)
    return model.stream(blocks, rate_hz)


def _check_source(
    audio: str, rate: int | None, channels: int | None, encoding: str | None, device: str | None
) -> None:
    if device is not None and audio != MICROPHONE:
        raise InputError(f"--input-device is for the microphone. Give `{MICROPHONE}` as AUDIO.")
    if audio not in (STDIN, MICROPHONE) and (rate, channels, encoding) != (None, None, None):
        raise InputError(
            f"{audio}: an audio file states its own rate, channels and encoding. For a file of "
            "raw PCM, give `- < FILE` in its place."
        )


def _check_targets(audio: str, output: Path | None, plot: Path | None, force: bool) -> None:
    """Before any sound is heard, so that hours of it are not lost to a wrong path."""
    if plot and plot.suffix.lower() not in PLOT_SUFFIXES:
        raise InputError(f"{plot}: a plot's name ends in {', '.join(PLOT_SUFFIXES)}.")
    used = [Path(audio).expanduser().resolve()]
    for path in filter(None, (output, plot)):
        if path.resolve() in used:
            raise InputError(f"{path} is named twice. Give the output and plot names of their own.")
        used.append(path.resolve())
        if path.is_dir():
            raise InputError(f"{path} is a folder. Name a file.")
        if path.is_file() and not force:
            raise InputError(f"{path} exists. Choose another name, or replace it with --force.")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            if not path.exists():
                path.touch(exist_ok=False)
                path.unlink()
        except OSError as error:
            raise InputError(f"{path} cannot be written: {error.strerror}.") from error


def _format_of(output: Path | None) -> Format:
    if output is None:
        return "text"
    if output.suffix.lower() not in _FORMAT_OF_SUFFIX:
        raise InputError(f"{output}: name it .csv, .jsonl or .txt (Audacity), or give --format.")
    return _FORMAT_OF_SUFFIX[output.suffix.lower()]


def _opened(output: Path | None) -> AbstractContextManager[TextIO]:
    if output:
        return output.open("w", encoding="utf-8", newline="")
    if isinstance(sys.stdout, TextIOWrapper) and not sys.stdout.isatty():
        # A pipe then gets the bytes that a file would, whatever the locale.
        sys.stdout.reconfigure(encoding="utf-8", newline="")
    return nullcontext(sys.stdout)


def _seconds(option: str, text: str) -> float:
    found = re.fullmatch(r"(\d{0,9}\.?\d{1,9}) *([a-z]*)", text.strip().lower())
    if found and float(found[1]) == 0:
        return 0.0
    if not found or found[2] not in _UNITS_S:
        raise InputError(f"{option}: '{text}' is not a length of time such as 30s, 15m or 1h.")
    return float(found[1]) * _UNITS_S[found[2]]


def _clock_time(text: str | None) -> datetime | None:
    if text is None:
        return None
    try:
        return datetime.now().astimezone() if text == "now" else datetime.fromisoformat(text)
    except ValueError as error:
        raise InputError(f"--start: '{text}' is not `now` or like 2026-05-01T08:00.") from error
