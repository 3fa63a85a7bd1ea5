"""Sound from a microphone, through the optional sounddevice package."""

import queue
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from soundstudy.errors import InputError, StudyError, UnavailableError
from soundstudy.monitoring.sources import Mono

BLOCK_S = 0.05
MAX_BACKLOG_S = 60
STALL_S = 5


class Microphone:
    """Records on PortAudio's own thread, so that no sound is lost while a window is scored."""

    def __init__(self, device: str | None, rate_hz: int | None, channels: int) -> None:
        self._library = _sounddevice()
        self._device = int(device) if device and device.isdecimal() else device
        self._channels = channels
        try:
            described = self._library.query_devices(self._device, "input")
        except (ValueError, self._library.PortAudioError) as error:
            raise InputError(
                f"no such microphone: {str(error).rstrip('.')}. `python -m sounddevice` lists "
                "them, and --input-device picks one by number or name."
            ) from error
        self.name: str = described["name"]
        self.rate_hz = rate_hz or round(described["default_samplerate"])
        self._backlog: queue.Queue[tuple[Mono, bool]] = queue.Queue(round(MAX_BACKLOG_S / BLOCK_S))
        self._fell_behind = False

    def blocks(self, warn: Callable[[str], None]) -> Iterator[Mono]:
        try:
            with self._library.InputStream(
                device=self._device,
                samplerate=self.rate_hz,
                channels=self._channels,
                blocksize=round(BLOCK_S * self.rate_hz),
                dtype="float32",
                callback=self._receive,
            ):
                while True:
                    yield self._waiting_sound(warn)
        except self._library.PortAudioError as error:
            raise UnavailableError(
                f"cannot record from '{self.name}': {error}. Another program may be using it, or "
                "it may need another --rate or --channels."
            ) from error

    def _receive(self, samples: Mono, _frames: int, _time: Any, status: Any) -> None:
        self._fell_behind = self._fell_behind or self._backlog.full()
        if not self._fell_behind:
            self._backlog.put((samples.mean(1), bool(status.input_overflow)))

    def _waiting_sound(self, warn: Callable[[str], None]) -> Mono:
        if self._fell_behind and self._backlog.empty():
            raise StudyError(
                f"the model fell {MAX_BACKLOG_S} s behind the microphone. Choose a faster model "
                "or platform, or record to a file and classify that."
            )
        try:
            waiting = [self._backlog.get(timeout=STALL_S)]
        except queue.Empty:
            raise UnavailableError(
                f"'{self.name}' gave no sound for {STALL_S} s. Is it still plugged in?"
            ) from None
        waiting += [self._backlog.get() for _ in range(self._backlog.qsize())]
        if any(overflowed for _, overflowed in waiting):
            warn(f"'{self.name}' dropped some sound; later times are a little early.")
        return np.concatenate([samples for samples, _ in waiting])


def _sounddevice() -> Any:
    try:
        import sounddevice
    except ImportError as error:
        raise InputError("the microphone needs another package: pip install sounddevice") from error
    except OSError as error:
        raise InputError(
            f"the microphone needs PortAudio ({error}). On Debian, Ubuntu and Raspberry Pi OS: "
            "sudo apt install libportaudio2"
        ) from error
    return sounddevice
