"""Where `study classify` takes its sound from: a file, standard input or the microphone."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass
from io import BufferedIOBase
from pathlib import Path
from typing import TYPE_CHECKING, cast

from soundstudy.cli.model_options import say
from soundstudy.errors import InputError
from soundstudy.monitoring.answers import Window
from soundstudy.monitoring.sources import Encoding, raw_blocks

if TYPE_CHECKING:
    from soundstudy.api.model import Model

STDIN, MICROPHONE = "-", "mic"
_LIVE_TITLES = {STDIN: "Standard input", MICROPHONE: "Microphone"}


@dataclass(frozen=True)
class SoundInput:
    audio: str
    rate_hz: int | None
    channels: int | None
    encoding: Encoding | None
    device: str | None

    def __post_init__(self) -> None:
        if self.device is not None and self.audio != MICROPHONE:
            raise InputError(f"--input-device is for the microphone. Give `{MICROPHONE}` as AUDIO.")
        if self.file and (self.rate_hz, self.channels, self.encoding) != (None, None, None):
            raise InputError(
                f"{self.audio}: an audio file states its own rate, channels and encoding. For a "
                "file of raw PCM, give `- < FILE` in its place."
            )

    @property
    def file(self) -> Path | None:
        """None for live sound."""
        return None if self.audio in _LIVE_TITLES else Path(self.audio)

    @property
    def title(self) -> str:
        return self.file.name if self.file else _LIVE_TITLES[self.audio]

    def windows(self, model: "Model") -> Iterator[Window]:
        if self.file:
            return model.windows(self.file)
        return self._listened(model) if self.audio == MICROPHONE else self._piped(model)

    def _listened(self, model: "Model") -> Iterator[Window]:
        from soundstudy.monitoring.microphone import Microphone

        microphone = Microphone(self.device, self.rate_hz, self.channels or 1)
        say(f"Listening to {microphone.name} at {microphone.rate_hz} Hz. Ctrl-C stops.")
        return model.stream(microphone.blocks(say), microphone.rate_hz)

    def _piped(self, model: "Model") -> Iterator[Window]:
        if self.rate_hz is None:
            raise InputError(
                "raw PCM does not state its sample rate. Give it, as in `--rate "
                f"{model.sample_rate_hz}`, with --channels and --encoding unless it is 16-bit mono."
            )
        if sys.stdin.isatty():
            raise InputError("standard input is a terminal. Pipe raw PCM into it, or name a file.")
        stream = cast(BufferedIOBase, sys.stdin.buffer)
        blocks = raw_blocks(stream, self.encoding or "s16le", self.channels or 1)
        return model.stream(blocks, self.rate_hz)
