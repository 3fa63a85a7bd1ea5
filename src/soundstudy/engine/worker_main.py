"""A worker process: runs the calls that arrive on standard input, and dies with its parent."""

import gc
import os
import pickle
import queue
import sys
import threading
from typing import NoReturn

from soundstudy.errors import StudyError
from soundstudy.models.runtime import configure
from soundstudy.processes import kill_descendants
from soundstudy.startup import collect_garbage_rarely


def main() -> None:
    collect_garbage_rarely()
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    # Whatever a library or a user's function prints or reads stays out of the conversation.
    os.dup2(2, 1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    _allow_many_open_shards()
    configure(threads=1, gpu_sharers=int(sys.argv[1]))
    calls: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def listen() -> NoReturn:
        try:
            while True:
                calls.put(pickle.load(requests))
        finally:
            kill_descendants(os.getpid())
            os._exit(0)

    threading.Thread(target=listen, daemon=True).start()
    while True:
        failure = None
        try:
            pickle.loads(calls.get()).run()
        except StudyError as error:
            failure = error
        pickle.dump(failure, replies)
        replies.flush()
        gc.collect(1)  # what the job left, without a walk through all of TensorFlow


def _allow_many_open_shards() -> None:
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = 10_240 if sys.platform == "darwin" else hard
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(wanted, hard)), hard))


if __name__ == "__main__":
    main()
