"""The agent's process: it serves standard input and output, and ends when its host does."""

from __future__ import annotations

import io
import os
import select
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

from soundstudy.agent.protocol import FrameError
from soundstudy.agent.server import PULSE_S, Server

_STDIN, _STDOUT, _STDERR = 0, 1, 2


def main(folder: Path | None = None) -> None:
    # `threads` is the runtime's; NumPy's libraries would otherwise take every core.
    for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"):
        os.environ[variable] = "1"
    replies = io.FileIO(os.dup(_STDOUT), "w")
    # Whatever a library prints must not land among the frames.
    os.dup2(_STDERR, _STDOUT)
    if sys.platform == "linux":
        threading.Thread(target=_end_with_host, args=(replies.fileno(),), daemon=True).start()
    try:
        with suppress(EOFError, ConnectionError):
            Server(io.FileIO(_STDIN, "r"), replies, folder).serve()
    except FrameError as error:
        sys.exit(f"refused: {error}")


def _end_with_host(descriptor: int) -> None:
    """An idle or working agent notices by itself, and tidies up. One that hangs does not."""
    watcher = select.poll()
    watcher.register(descriptor, 0)
    watcher.poll()
    time.sleep(3 * PULSE_S)
    os._exit(1)


if __name__ == "__main__":
    main()
