"""The firmware's commands over a serial port, in frames that are checked and sent again.

A frame is a flag, an escaped body with its CRC-32, and a flag. A request's body is its number, a
command, a count and any samples. The reply repeats the number and the command, so the board can
answer a request twice and still do it once. Numbers are little-endian.
"""

import errno
import os
import re
import struct
import sys
import time
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

import serial
from serial.tools import list_ports

from soundstudy.errors import StudyError
from soundstudy.platforms.mcu.firmware import COMMANDS
from soundstudy.platforms.mcu.mailbox import Commands
from soundstudy.platforms.mcu.program import Program
from soundstudy.text import one_line

# Shared with firmware/bench/. A frame fits the 256 bytes that small USB drivers can hold.
LINK_COMMANDS = {"HELLO": 16, "STORE": 17, "SPIN": 18}
MOST_PAYLOAD_BYTES, IDENTITY_BYTES = 128, 16
# A J-Link's port may damage what is written in over 64 bytes. Escapes can double a frame's body.
_J_LINK, _J_LINK_PAYLOAD_BYTES = "USB 1366:", 20
_FLAG, _REPLY = b"\x7e", 0x80
# Besides the flag and the escape, these are what a console's driver might change or act on.
_SPECIAL, _ESCAPED = re.compile(rb"[\x7e\x7d\n\r\x11\x13]"), re.compile(rb"\x7d(.)", re.DOTALL)
_REQUEST, _ANSWER = struct.Struct("<BBI"), struct.Struct("<BB?3I")
_GREETING = struct.Struct(f"<{IDENTITY_BYTES}sIB?")
# The wait before a request is sent again doubles, from the first of these to the last.
_FIRST_RESEND_S, _LAST_RESEND_S = 0.1, 1.0
_POLL_S = 0.05
_MOST_KEPT_BYTES = 1 << 20  # of a frame that has not ended
_QUOTED_BYTES = 300  # of what the board printed, in an error message
_SPIN_S = 0.5  # how long the board counts, to have its clock checked
_CLOCK_TOLERANCE = 0.03
_CLOCK_TRIES = 5

if sys.platform == "win32":
    _PORT_FAULTS: tuple[type[Exception], ...] = (OSError,)
else:
    import termios

    # pySerial lets termios's own error through when a port vanishes.
    _PORT_FAULTS: tuple[type[Exception], ...] = (OSError, termios.error)
_OPENING_FAULTS: tuple[type[Exception], ...] = (*_PORT_FAULTS, ValueError)


@dataclass(frozen=True)
class Greeting:
    """What the bench program says of itself."""

    identity: bytes
    ticks_per_second: int
    variant: int
    is_on_a_pc: bool  # built for an operating system or a simulator


class PortError(StudyError):
    """The port cannot be opened, or is gone."""


def hardware_behind(port: str) -> str | None:
    """Describes a real USB or UART port. A pseudo-terminal or a virtual port gives None."""

    def place(name: str) -> str:
        # macOS has two names for each port.
        return os.path.normcase(os.path.realpath(name)).replace("/dev/tty.", "/dev/cu.")

    for found in list_ports.comports():
        if place(found.device) == place(port):
            if found.vid is not None:
                return f"USB {found.vid:04x}:{found.pid:04x} {found.serial_number or ''}".strip()
            # Only Linux keeps virtual ports out of its list.
            return "UART" if sys.platform == "linux" else None
    return None


class SerialLink:
    """An open port with the bench program behind it. It raises StudyError with the likely cause."""

    def __init__(self, port: str, baud: int, timeout_s: float) -> None:
        self._name, self._baud, self._timeout_s = port, baud, timeout_s
        is_j_link = (hardware_behind(port) or "").startswith(_J_LINK)
        self.payload_bytes = _J_LINK_PAYLOAD_BYTES if is_j_link else MOST_PAYLOAD_BYTES
        self._number = 0
        self._pending = b""  # since the last flag
        self._stray = b""  # all that was no frame, since the last reply
        try:
            self._port = serial.Serial(
                port, baud, timeout=_POLL_S, write_timeout=timeout_s, exclusive=True
            )
        except _OPENING_FAULTS as error:
            raise PortError(_why_not_open(port, error)) from error

    def close(self) -> None:
        with suppress(*_PORT_FAULTS):
            self._port.close()

    def greet(self, timeout_s: float) -> Greeting:
        _, said = self.ask(LINK_COMMANDS["HELLO"], timeout_s=timeout_s)
        if len(said) != _GREETING.size:
            raise StudyError(f"The program on {self._name} is the bench of another release.")
        greeting = Greeting(*_GREETING.unpack(said))
        if not greeting.ticks_per_second:
            raise StudyError("The board gives bench_poll() a clock of 0 Hz.")
        return greeting

    def ask(
        self, command: int, count: int = 0, payload: bytes = b"", timeout_s: float | None = None
    ) -> tuple[list[int], bytes]:
        """Returns the reply's three counts of ticks, and what follows them."""
        self._number = (self._number + 1) % 256
        frame = _framed(_REQUEST.pack(self._number, command, count) + payload)
        wanted = bytes([self._number, command | _REPLY])
        deadline = time.monotonic() + (timeout_s or self._timeout_s)
        pause_s = _FIRST_RESEND_S + 20 * len(frame) / self._baud
        try:
            while time.monotonic() < deadline:
                self._port.write(frame)
                if body := self._await(wanted, min(time.monotonic() + pause_s, deadline)):
                    _, _, was_greeted, *ticks = _ANSWER.unpack_from(body)
                    if not was_greeted:
                        raise self._reset()
                    self._stray = b""
                    return ticks, body[_ANSWER.size :]
                pause_s = max(pause_s, min(2 * pause_s, _LAST_RESEND_S))
        except serial.SerialTimeoutException:
            pass  # a USB board that has stopped takes no more bytes
        except _PORT_FAULTS as error:
            raise PortError(
                f"{self._name} went away while it was in use ({error}). Was the cable unplugged, "
                "or did the board restart?"
            ) from error
        raise self._no_answer(command == LINK_COMMANDS["HELLO"])

    def check_clock(self, ticks_per_second: int) -> None:
        """Compares the board's clock with this computer's, since every time depends on it."""
        ticks = round(min(_SPIN_S * ticks_per_second, 2**31))
        expected_s = ticks / ticks_per_second
        # Delays on the way only add time, so the shortest tries are the truest.
        idle_s = min(self._spin(0) for _ in range(_CLOCK_TRIES))
        least_s = self._spin(ticks)
        for _ in range(_CLOCK_TRIES):
            least_s = min(least_s, self._spin(ticks))
            if least_s < (1 - _CLOCK_TOLERANCE) * expected_s:
                break
            if least_s - idle_s < (1 + _CLOCK_TOLERANCE) * expected_s:
                return
        found_hz = ticks / max(least_s - idle_s, 1e-3)
        raise StudyError(
            f"The board says that its clock ticks {ticks_per_second:,} times a second, but it "
            f"ticks about {found_hz:,.0f} times. Mend the rate that is given to bench_poll()."
        )

    def _spin(self, ticks: int) -> float:
        start = time.perf_counter()
        (passed, *_), _ = self.ask(LINK_COMMANDS["SPIN"], ticks)
        if passed < ticks:
            raise StudyError("The board's clock stands still. Check bench_read_clock().")
        return time.perf_counter() - start

    def _await(self, wanted: bytes, deadline: float) -> bytes | None:
        reply = None
        while reply is None and time.monotonic() < deadline:
            received = self._port.read(self._port.in_waiting or 1)
            *whole, self._pending = (self._pending[-_MOST_KEPT_BYTES:] + received).split(_FLAG)
            for text in whole:
                body = _unframed(text)
                if body is None:
                    self._stray = (self._stray + text)[-_QUOTED_BYTES:]
                elif body.startswith(wanted) and len(body) >= _ANSWER.size:
                    reply = body
        return reply

    def _heard(self) -> tuple[bytes, bool]:
        """Returns the last bytes that were no frame, and whether they are text."""
        heard = (self._stray + self._pending)[-_QUOTED_BYTES:]
        letters = sum(32 <= byte < 127 or byte in b"\r\n\t\x1b" for byte in heard)
        return heard, bool(heard.strip()) and letters >= 0.9 * len(heard)

    def _quoted(self) -> str:
        heard, is_text = self._heard()
        return f' It printed: "{one_line(heard.decode(errors="replace"))}".' if is_text else ""

    def _reset(self) -> StudyError:
        return StudyError(
            f"The board on {self._name} was reset while it worked, as by a fault, a watchdog, too "
            f"small a stack or a weak power supply.{self._quoted()}"
        )

    def _no_answer(self, is_greeting: bool) -> StudyError:
        heard, is_text = self._heard()
        if heard and not is_text:
            cause = (
                f"sends bytes that make no sense at {self._baud} baud. Set `baud` to the board's "
                "rate, and check the cable."
            )
        elif not is_greeting:
            cause = (
                f"stopped answering for {self._timeout_s:g} s. It may have crashed or lost its "
                "cable. If the model is that slow, raise `timeout_s`."
            )
        else:
            cause = (
                "does not answer. Check that it runs the bench program on this port, at "
                f"{self._baud} baud."
            )
        return StudyError(f"The board on {self._name} {cause}{self._quoted()}")


class SerialCommands(Commands):
    """Gives commands to the bench program. Its cycles are ticks of the board's own clock."""

    def __init__(self, link: SerialLink, program: Program, ticks_per_second: int) -> None:
        super().__init__(program)
        self._link, self._scores = link, b""
        self.on_sent: Callable[[int], None] = lambda samples: None  # gets the total so far
        self._sent_samples = 0
        self._wrap_s = 2**32 / ticks_per_second

    def _command(self, command: int, count: int = 0) -> Sequence[int]:
        start = time.monotonic()
        ticks, self._scores = self._link.ask(command, count)
        if command == COMMANDS["CLASSIFY"] and time.monotonic() - start > self._wrap_s:
            raise StudyError(
                f"The board's clock wraps after {self._wrap_s:.3g} s, and the model took longer. "
                "Let bench_read_clock() count more slowly."
            )
        return ticks

    def _write_pcm(self, pcm: bytes) -> None:
        size = self._link.payload_bytes
        for at in range(0, len(pcm), size):
            self._link.ask(LINK_COMMANDS["STORE"], at // 2, pcm[at : at + size])
        self._sent_samples += len(pcm) // 2
        self.on_sent(self._sent_samples)

    def _read_scores(self) -> bytes:
        return self._scores


def _framed(body: bytes) -> bytes:
    checked = body + struct.pack("<I", zlib.crc32(body))
    return _FLAG + _SPECIAL.sub(lambda found: bytes([0x7D, found[0][0] ^ 0x20]), checked) + _FLAG


def _unframed(text: bytes) -> bytes | None:
    checked = _ESCAPED.sub(lambda found: bytes([found[1][0] ^ 0x20]), text)
    body = checked[:-4]
    return body if body and checked[-4:] == struct.pack("<I", zlib.crc32(body)) else None


def _why_not_open(port: str, error: Exception) -> str:
    cause = getattr(error, "errno", None)
    if cause == errno.EACCES:
        remedy = "On Linux, join its group (often dialout), or add a udev rule for the board."
    elif cause in (errno.EAGAIN, errno.EBUSY):
        remedy = "Close any serial monitor that has it open."
    else:
        others = ", ".join(found.device for found in list_ports.comports()) or "none"
        remedy = f"Plug in the board, or set `port`; the ports here are: {others}."
    return f"{port} cannot be opened: {os.strerror(cause) if cause else error}. {remedy}"
