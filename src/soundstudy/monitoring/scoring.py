"""Runs a bundle in this process, and shares a stored recording's windows among the cores."""

import queue
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import chain, islice
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

from soundstudy.inference.answers import (
    Window,
    WindowBatch,
    answer_batches,
    batches_of,
    classify_stream,
    scored,
)
from soundstudy.inference.pipeline import Pipeline
from soundstudy.inference.windows import Pcm
from soundstudy.records.bundle import Bundle

Item = TypeVar("Item")


class LocalScorer:
    """Holds a pipeline for each thread. The scores do not depend on how many there are."""

    def __init__(self, bundle: Bundle, threads: int = 1) -> None:
        self._bundle, self._threads = bundle, threads
        self._idle: queue.LifoQueue[Pipeline] = queue.LifoQueue()
        first = Pipeline(bundle)
        self._idle.put(first)
        self._made = 1
        self._keeps_state = first.keeps_state

    def scores(self, windows: Pcm) -> NDArray[np.float32]:
        pipeline = self._idle.get()
        try:
            return _scores(pipeline, windows)
        finally:
            self._idle.put(pipeline)

    def classify(self, blocks: Iterable[Pcm], place: str, live: bool = False) -> Iterator[Window]:
        """Gives what `classify_stream` does. Sound that is not `live` is read ahead."""
        bundle = self._bundle
        if self._keeps_state:
            return classify_stream(blocks, bundle, partial(_scores, Pipeline(bundle)), place)
        if live or self._threads == 1:
            return classify_stream(blocks, bundle, self.scores, place)
        return answer_batches(self._shared(batches_of(blocks, bundle)), bundle, place)

    def _shared(self, batches: Iterator[WindowBatch]) -> Iterator[WindowBatch]:
        # A clip of one batch is not worth a thread.
        for first in islice(batches, 1):
            yield scored(first, self.scores)
        if (second := next(batches, None)) is None:
            return
        # Loading a pipeline mutes standard error for a moment, so it is not left to the threads.
        for _ in range(self._made, self._threads):
            self._idle.put(Pipeline(self._bundle))
        self._made = self._threads
        with ThreadPoolExecutor(self._threads) as pool:
            running = (pool.submit(scored, each, self.scores) for each in chain([second], batches))
            for future in _read_ahead(running, 2 * self._threads):
                yield future.result()


def _scores(pipeline: Pipeline, windows: Pcm) -> NDArray[np.float32]:
    with _BLAS.on_one_thread():
        return pipeline.scores(windows)


def _read_ahead(items: Iterator[Item], count: int) -> Iterator[Item]:
    """Yields the items, and any error in its turn, while another thread makes the next ones."""
    with ThreadPoolExecutor(1) as reader:
        waiting = deque(reader.submit(next, items, None) for _ in range(count))
        while (item := waiting.popleft().result()) is not None:
            waiting.append(reader.submit(next, items, None))
            yield item


class _Blas:
    """Keeps BLAS to one thread. The front end's products are so small that more only spin."""

    def __init__(self) -> None:
        self._libraries: ThreadpoolController | None = None
        self._lock = threading.Lock()
        self._users = 0
        self._limit = ExitStack()

    @contextmanager
    def on_one_thread(self) -> Iterator[None]:
        """The limit is the whole process's, so the last thread to leave lifts it."""
        with self._lock:
            self._libraries = self._libraries or ThreadpoolController()
            if not self._users:
                self._limit.enter_context(self._libraries.limit(limits=1, user_api="blas"))
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    self._limit.close()


_BLAS = _Blas()
