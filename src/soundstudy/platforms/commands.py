"""Other programs that a platform starts, among them those that a study file names."""

import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from soundstudy.errors import StudyError, UnavailableError
from soundstudy.hashing import digest, file_digest
from soundstudy.locations import expanded
from soundstudy.processes import kill_descendants
from soundstudy.spec.yaml_files import Text


def _as_words(command: Any) -> Any:
    """Splits a line as a shell would, but expands nothing.

    A program's relative path starts at the folder of the file that names it.
    """
    words = written = command
    if isinstance(command, str):
        words = shlex.split(command.replace("\\", "/") if os.name == "nt" else command)
    elif isinstance(command, list) and command:
        written = command[0]
    if isinstance(written, Text) and words and "/" in words[0] and not words[0].startswith("{"):
        return [str(written.folder.absolute() / expanded(words[0])), *words[1:]]
    return words


Command = Annotated[tuple[str, ...], BeforeValidator(_as_words), Field(min_length=1)]


def start_process(command: Sequence[str], **options: Any) -> subprocess.Popen[bytes]:
    """Starts a process group, so that `end_process` reaches what a wrapper script starts."""
    return subprocess.Popen(command, start_new_session=True, **options)


def end_process(process: subprocess.Popen[bytes]) -> None:
    if process.poll() is None:
        with suppress(ProcessLookupError, PermissionError):
            if sys.platform == "win32":
                kill_descendants(process.pid)
                process.kill()
            else:
                os.killpg(process.pid, signal.SIGKILL)
        process.wait()


class UserCommand:
    """A command from a study file. No shell reads it, and `{folder}` is where it runs."""

    def __init__(self, words: Sequence[str], remedy: str, longest_s: float) -> None:
        """`remedy` ends the message for a program that is not there."""
        self.program = words[0]
        self._words = words
        self._remedy = remedy
        self._longest_s = longest_s
        self._process: subprocess.Popen[bytes] | None = None
        self._stopped = False

    @property
    def digest(self) -> str:
        """Identifies the words, the program's content and that of each file that a word names."""
        values = [word.partition("=")[2] for word in self._words]  # as in --config=FILE
        contents = []
        for name in [shutil.which(self.program) or self.program, *self._words[1:], *values]:
            # A relative path starts at the folder in which the command runs, which is ours.
            with suppress(OSError, ValueError):
                if Path(name).is_absolute() and Path(name).is_file():
                    contents.append(file_digest(Path(name)))
        return digest(self._words, contents)

    def run(self, folder: Path, *arguments: str) -> tuple[int, str]:
        """Returns the exit status and all that was printed."""
        words = [word.replace("{folder}", str(folder)) for word in self._words]
        with tempfile.TemporaryFile("w+", errors="replace") as console:
            streams = {"stdin": subprocess.DEVNULL, "stdout": console, "stderr": console}
            try:
                self._process = start_process([*words, *arguments], cwd=folder, **streams)
            except (OSError, ValueError) as error:
                cause = error.strerror if isinstance(error, OSError) else error
                raise UnavailableError(
                    f"`{words[0]}` cannot be run: {cause}. {self._remedy}"
                ) from error
            try:
                status = 1 if self._stopped else self._process.wait(self._longest_s)
            except subprocess.TimeoutExpired:
                raise StudyError(f"`{words[0]}` took over {self._longest_s:g} s.") from None
            finally:
                end_process(self._process)
            console.seek(0)
            return status, console.read()

    def stop(self) -> None:
        """Ends the command, from any thread."""
        self._stopped = True
        if self._process:
            end_process(self._process)
