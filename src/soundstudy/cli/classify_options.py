"""The options of `study classify`, in groups. Each group checks and parses its own."""

import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from io import BufferedIOBase
from pathlib import Path
from typing import Annotated, cast

import typer

from soundstudy.audio.mono import OnNote, Samples, ignore_note
from soundstudy.audio.recorders import YEARS, start_of
from soundstudy.cli.models import Channel
from soundstudy.cli.outputs import STDOUT, say
from soundstudy.errors import InputError
from soundstudy.monitoring.clock import zone_named
from soundstudy.monitoring.inputs import MAX_CHANNELS, Encoding, Microphone, raw_blocks
from soundstudy.monitoring.monitor import Reporting
from soundstudy.monitoring.plots import PLOT_SUFFIXES
from soundstudy.monitoring.writers import Format, Per

STDIN, MICROPHONE = "-", "mic"
NO_CLOCK = "none"
_FORMAT_OF_SUFFIX: dict[str, Format] = {
    ".csv": "csv",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".selections.txt": "raven",
    ".txt": "audacity",
}
_UNITS_S = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86_400}


@dataclass(frozen=True)
class OutputOptions:
    """What is written, and where."""

    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            help="A .csv, .jsonl, .txt (Audacity) or .selections.txt (Raven) file.",
        ),
    ] = None
    named_form: Annotated[
        Format | None, typer.Option("--format", help="By default text, or as the output is named.")
    ] = None
    per: Annotated[
        Per | None,
        typer.Option(help="What a line stands for: a window by default, but an event in labels."),
    ] = None
    interval: Annotated[
        str | None, typer.Option(help="Count the events of each 30s, 15m, 1h, 1d, ..., by site.")
    ] = None
    site: Annotated[
        str | None,
        typer.Option(
            metavar="PATTERN",
            help="A regular expression that finds the site in a recording's path.",
            show_default="its folder",
        ),
    ] = None
    gap: Annotated[
        str | None,
        typer.Option(help="The longest pause within one event.", show_default="1s, or one window"),
    ] = None
    alert: Annotated[
        list[str] | None, typer.Option(metavar="CLASS", help="Announce this class. Repeatable.")
    ] = None
    plot: Annotated[Path | None, typer.Option(help="Draw it all: .png, .svg or .pdf.")] = None
    force: Annotated[bool, typer.Option("--force", help="Replace the output and plot.")] = False

    @property
    def file(self) -> Path | None:
        return None if self.output == Path(STDOUT) else self.output

    @property
    def form(self) -> Format:
        if self.named_form or self.file is None:
            return self.named_form or "text"
        for ending, form in _FORMAT_OF_SUFFIX.items():
            if self.file.name.lower().endswith(ending):
                return form
        raise InputError(
            f"{self.file}: name it .csv, .jsonl, .txt (Audacity) or .selections.txt (Raven), or "
            "give --format."
        )

    @property
    def line(self) -> Per:
        """What each line of the output stands for: a window, an event or an interval."""
        if self.per or self.interval:
            return self.per or "interval"
        return "event" if self.form in ("audacity", "raven") else "window"

    @property
    def adds_up_sites(self) -> bool:
        """Whether a site's recordings are counted together. Raven's tables are by file."""
        return self.line == "interval" and self.form != "raven"

    def check(self, is_many: bool) -> None:
        if self.form == "audacity" and is_many:
            raise InputError(
                "Audacity's labels are for one recording, and name no file. For many, write a .csv "
                "table, or give --format raven."
            )
        if self.plot and self.plot.suffix.lower() not in PLOT_SUFFIXES:
            raise InputError(f"{self.plot}: a plot's name ends in {', '.join(PLOT_SUFFIXES)}.")
        if self.site is not None and not (is_many and self.adds_up_sites):
            raise InputError("--site is for a folder's table of intervals, as from --interval 1h.")

    def reporting(self, sensitivity_dbfs: float | None) -> Reporting:
        return Reporting(
            per=self.line,
            gap_s=_seconds("--gap", self.gap),
            interval_s=_seconds("--interval", self.interval),
            alerts=frozenset(self.alert or ()),
            plot=self.plot,
            sensitivity_dbfs=sensitivity_dbfs,
        )


def _seconds(option: str, text: str | None) -> float | None:
    """Reads a length of time such as 30s, 15m or 1h."""
    if text is None:
        return None
    found = re.fullmatch(r"(\d{0,9}\.?\d{1,9}) *([a-z]*)", text.strip().lower())
    if found and float(found[1]) == 0:
        return 0.0
    if not found or found[2] not in _UNITS_S:
        raise InputError(f"{option}: '{text}' is not a length of time such as 30s, 15m or 1h.")
    return float(found[1]) * _UNITS_S[found[2]]


@dataclass(frozen=True)
class ClockOptions:
    """When the sound was recorded, and in which time zone that is shown."""

    start: Annotated[
        str | None,
        typer.Option(
            help="Clock time of the first sample: 2026-05-01T08:00, now or none.",
            show_default="from the file's name or header",
        ),
    ] = None
    timezone: Annotated[
        str | None,
        typer.Option(metavar="ZONE", help="Give times in this zone: Europe/Oslo, UTC or +10:00."),
    ] = None
    recorder_timezone: Annotated[
        str | None,
        typer.Option(
            metavar="ZONE", help="That of times which state none.", show_default="--timezone"
        ),
    ] = None

    def stated_time(self, file: Path | None, on_note: OnNote = ignore_note) -> datetime | None:
        """Returns the time of `--start` or, without it, that in the file's name or header."""
        if self.start == NO_CLOCK:
            return None
        if self.start is None:
            return start_of(file, on_note) if file else None
        if self.start == "now":
            return datetime.now().astimezone()
        try:
            start = datetime.fromisoformat(self.start)
        except ValueError as error:
            message = f"--start: '{self.start}' is not `now` or like 2026-05-01T08:00."
            raise InputError(message) from error
        if start.year not in YEARS:
            raise InputError(f"--start: the year must be from {YEARS[0]} to {YEARS[-1]}.")
        return start

    def local(self, time: datetime | None) -> datetime | None:
        """Converts a time to `--timezone`. One without a zone is in the recorder's."""
        recorder_timezone = self.recorder_timezone or self.timezone
        shown = zone_named(self.timezone) if self.timezone else None
        assumed = zone_named(recorder_timezone) if recorder_timezone else None
        if time is None:
            return None
        time = time.replace(tzinfo=time.tzinfo or assumed)
        return time.astimezone(shown) if shown else time

    def note_on_zones(self, times: list[datetime | None]) -> None:
        """A recorder's clock may be set to UTC or to local time, and its names do not say which."""
        without_zone = sum(1 for time in times if time and not time.tzinfo)
        if without_zone and self.timezone and not (self.recorder_timezone or self.start):
            say(
                f"Recordings whose time states no zone ({without_zone:,}) are taken to be in "
                f"{self.timezone} already. If they are not, give --recorder-timezone, such as UTC."
            )


@dataclass(frozen=True)
class SoundOptions:
    """The channel to hear, and the format of live sound, which has no header."""

    channel: Channel = None
    rate: Annotated[
        int | None, typer.Option(metavar="HZ", help="Of raw PCM (required) or the microphone.")
    ] = None
    channels: Annotated[
        int | None,
        typer.Option(min=1, max=MAX_CHANNELS, help="Of raw PCM or the microphone; 1 by default."),
    ] = None
    encoding: Annotated[Encoding | None, typer.Option(help="Of raw PCM; s16le by default.")] = None
    input_device: Annotated[str | None, typer.Option(help="A microphone's number or name.")] = None

    def check(self, audio: list[str]) -> None:
        live = next((name for name in audio if name in (STDIN, MICROPHONE)), None)
        if live and len(audio) > 1:
            raise InputError(f"`{live}` is live sound, and goes alone. Write ./{live} for a file.")
        if self.input_device is not None and live != MICROPHONE:
            raise InputError(f"--input-device is for the microphone. Give `{MICROPHONE}` as AUDIO.")
        if not live and (self.rate, self.channels, self.encoding) != (None, None, None):
            raise InputError(
                f"{audio[0]}: an audio file states its own rate, channels and encoding. For a file "
                "of raw PCM, give `- < FILE` in its place."
            )

    def listened(self) -> tuple[Iterator[Samples], int]:
        microphone = Microphone(self.input_device, self.rate, self.channels or self.channel or 1)
        say(f"Listening to {microphone.name} at {microphone.rate_hz} Hz. Ctrl-C stops.")
        return microphone.blocks(say), microphone.rate_hz

    def piped(self, usual_hz: int) -> tuple[Iterator[Samples], int]:
        if self.rate is None:
            raise InputError(
                f"raw PCM does not state its sample rate. Give it, as in `--rate {usual_hz}`, with "
                "--channels and --encoding unless it is 16-bit mono."
            )
        if sys.stdin.isatty():
            raise InputError("standard input is a terminal. Pipe raw PCM into it, or name a file.")
        stream = cast(BufferedIOBase, sys.stdin.buffer)
        return raw_blocks(stream, self.encoding or "s16le", self.channels or 1), self.rate


@dataclass(frozen=True)
class RunningOptions:
    """Where the model runs."""

    platform: Annotated[str | None, typer.Option(help="Run on it, such as stm32l476.")] = None
    host: Annotated[str | None, typer.Option(metavar="USER@HOST", help="The platform's.")] = None
    jobs: Annotated[int | None, typer.Option(min=1, help="Cores to use.", show_default="all")] = (
        None
    )

    def platform_entry(self) -> dict[str, str] | None:
        if self.platform and self.host:
            return {"use": self.platform, "host": self.host}
        if self.host:
            raise InputError("--host needs --platform, such as rpi4.")
        return {"use": self.platform} if self.platform else None
