"""The pipes to one agent process, or to the `ssh` that leads to it. No call waits for ever."""

import os
import subprocess
import tempfile
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from typing import TypeVar

from soundstudy.agent.protocol import (
    ERRORS,
    Message,
    ProtocolError,
    read_message,
    write_all,
    write_message,
)
from soundstudy.errors import StudyError
from soundstudy.platforms.commands import end_process, start_process
from soundstudy.text import one_line

TICK_S = 0.2
EXIT_WAIT_S = 2
MAX_GREETING_BYTES = 2**16
LOG_TAIL_BYTES = 4096
LOG_TAIL_LINES = 3

_Result = TypeVar("_Result")


class LinkError(StudyError):
    """The process ended, fell silent or broke the protocol. The link is of no further use."""

    def __init__(self, cause: str, status: int | None = None, log: str = "") -> None:
        super().__init__(cause)
        self.status = status  # of a process that ended by itself
        self.log = log


class Link:
    """The pipes to one process, with a limit on how long it may stay silent."""

    def __init__(self, command: Sequence[str], timeout_s: float) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 - `close` ends it
        self._process = start_process(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._log, bufsize=0
        )
        self._timeout_s = timeout_s
        self._silent_s = 0.0
        self._stopped = False

    def ask(self, request: Message) -> Message:
        """Raises LinkError, or the error that the agent replies with."""
        reply = self._with_timeout(lambda: self._exchange(request))
        if "error" in reply.header:
            kind = ERRORS.get(str(reply.header["error"]), StudyError)
            raise kind(one_line(str(reply.header.get("message"))))
        return reply

    def converse(self, text: bytes, reply_start: bytes = b"") -> str:
        """Sends plain text, and returns the rest of the next line that has `reply_start`."""
        return self._with_timeout(lambda: self._converse(text, reply_start))

    def stop(self) -> None:
        """Ends the process, from any thread. A call that is waiting raises LinkError."""
        self._stopped = True
        end_process(self._process)

    def close(self) -> None:
        self.stop()
        for stream in (self._process.stdin, self._process.stdout, self._log):
            assert stream
            stream.close()

    def read(self, size: int) -> bytes:
        assert self._process.stdout
        data = self._process.stdout.read(size)
        self._silent_s = 0
        return data

    def write(self, data: memoryview) -> int:
        assert self._process.stdin
        written = self._process.stdin.write(data)
        self._silent_s = 0
        return written

    def _exchange(self, request: Message) -> Message:
        write_message(self, request)
        while (reply := read_message(self)).header.get("working"):
            pass
        return reply

    def _converse(self, text: bytes, reply_start: bytes) -> str:
        write_all(self, text)
        line = b""
        for _ in range(MAX_GREETING_BYTES):
            letter = self.read(1)
            if not letter:
                raise EOFError
            if letter == b"\n" and line.startswith(reply_start):
                return one_line(line.removeprefix(reply_start).decode(errors="replace"))
            line = b"" if letter == b"\n" else line + letter
        raise ProtocolError(f"more than {MAX_GREETING_BYTES:,} bytes came before its greeting")

    def _with_timeout(self, job: Callable[[], _Result]) -> _Result:
        """Pipes cannot time out on every system, so another thread does the blocking."""
        outcome: Future[_Result] = Future()

        def work() -> None:
            try:
                outcome.set_result(job())
            except Exception as error:
                outcome.set_exception(error)

        self._silent_s = 0
        threading.Thread(target=work, daemon=True).start()
        # Counted in ticks, so that time spent suspended is not taken for silence.
        while not wait([outcome], TICK_S).done:
            self._silent_s += TICK_S
            if self._stopped or self._silent_s > self._timeout_s:
                raise self._lost(f"gave no sign of life for {self._timeout_s:g} s (`timeout_s`)")
        try:
            return outcome.result()
        except ProtocolError as error:
            raise self._lost(f"broke the protocol: {error}") from error
        except (EOFError, OSError, ValueError) as error:
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(EXIT_WAIT_S)
            status = self._process.poll()
            raise self._lost(_ending(status), status) from error

    def _lost(self, cause: str, status: int | None = None) -> LinkError:
        """Ends the process, and returns an error with the last lines that it logged."""
        self.stop()
        tail = b""
        with suppress(ValueError):  # closed by another thread
            self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - LOG_TAIL_BYTES))
            tail = self._log.read()
        lines = tail.decode(errors="replace").strip().splitlines()[-LOG_TAIL_LINES:]
        return LinkError(cause, status, one_line(" ".join(lines)))


def _ending(status: int | None) -> str:
    if status is None:
        return "closed its output"
    # A shell reports a signal as 128 plus its number. These are the same on all systems.
    signals = {4: "SIGILL", 6: "SIGABRT", 9: "SIGKILL, as when memory runs out", 11: "SIGSEGV"}
    number = -status if status < 0 else status - 128
    if 0 < number < 32:
        return f"crashed ({signals.get(number, f'signal {number}')})"
    return f"ended with status {status}"
