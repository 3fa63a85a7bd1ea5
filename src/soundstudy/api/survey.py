"""Processes many recordings on every core, and caches each one's result."""

import os
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, wait
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from soundstudy.audio.folders import files_under, is_audio
from soundstudy.datasets.audio_files import OnProgress
from soundstudy.engine.cache.entries import file_stamp, lease
from soundstudy.engine.execution.jobs import Call, entry_for
from soundstudy.engine.stages.classifying import Heard, classify_recording, read_recording
from soundstudy.errors import InputError, StudyError, UnavailableError, UnsupportedError
from soundstudy.locations import cache_folder
from soundstudy.processes import usable_cores

if TYPE_CHECKING:
    from soundstudy.api.model import Model

Say = Callable[[str], None]
_REFRESH_S = 0.5
# Up to both of these, this process's own threads finish sooner than workers, which must start.
_FEW_FILES = 30
_FEW_BYTES = 150_000_000


@dataclass(frozen=True)
class Work:
    """What is done to each recording: `function(folder, advance, path, threads, *arguments)`.

    The function fills a folder of the cache, and may use that many threads.
    """

    stage: str
    function: Callable[..., None]
    key: tuple[object, ...]  # all that changes the result, besides the recording and the code
    arguments: tuple[object, ...]
    holds_a_device: bool = False  # and so cannot go to a worker


class Survey:
    """One pass over files and folders. `faults` collects what could not be read."""

    def __init__(self, given: Iterable[Path], work: Work, jobs: int | None = None) -> None:
        self._work = work
        self._jobs = jobs
        self.faults: list[str] = []
        found: dict[str, Path] = {}
        for each in given:
            for path in self._recordings(each):
                found.setdefault(os.path.realpath(path), path)
        self.entries = {
            path: entry_for(work.stage, work.function, work.key, real, path.name, _stamp(path))
            for real, path in found.items()
        }
        self.paths = list(self.entries)

    def _recordings(self, given: Path) -> list[Path]:
        if not given.is_dir():
            return [given]
        paths = list(filter(is_audio, files_under(given, on_error=self._fail)))
        if not paths:
            self._fail(InputError(f"{given}: holds no recordings."))
        return paths

    def _fail(self, error: StudyError, path: Path | None = None) -> None:
        message = str(error)
        if path and not message.startswith(str(path)):
            message = f"{path}: {message}"
        self.faults.append(message)

    def run(self, on_progress: OnProgress, say: Say) -> Generator[tuple[Path, Path], None, None]:
        """Yields each recording and its folder in order, while workers go on with later ones."""
        with ExitStack() as stack:
            try:
                stack.enter_context(lease()).hold(self.entries.values())
                pending = [path for path in self.paths if not self.entries[path].is_whole()]
                if earlier := len(self.paths) - len(pending):
                    say(f"Recordings that were done earlier: {earlier:,} of {len(self.paths):,}.")
                futures = self._hand_to_workers(pending, stack)
                ended: list[Future[None]] = []
                for future in futures.values():
                    future.add_done_callback(ended.append)
                unfinished = set(pending)
                for done, path in enumerate(self.paths):
                    running = futures.pop(path, None)
                    on_progress(done, len(self.paths))
                    while running and not wait([running], _REFRESH_S).done:
                        on_progress(max(done, earlier + len(ended)), len(self.paths))
                    if path not in unfinished or self._finish(path, running):
                        yield path, self.entries[path].folder
            except OSError as error:
                raise _unwritable_cache(error) from error

    def _hand_to_workers(self, pending: list[Path], stack: ExitStack) -> dict[Path, Future[None]]:
        if self._work.holds_a_device or len(pending) <= 1:
            return {}
        if len(pending) <= _FEW_FILES and sum(map(_size_bytes, pending)) <= _FEW_BYTES:
            return {}
        import joblib  # knows of affinity and container limits

        from soundstudy.engine.execution.workers import WorkerPool

        cores = self._jobs or joblib.cpu_count()
        pool = stack.enter_context(closing(WorkerPool(cores)))
        threads = max(1, cores // len(pending))
        return {path: pool.submit(self._call(path, threads)) for path in pending}

    def _finish(self, path: Path, running: Future[None] | None) -> bool:
        """Returns whether the recording could be read."""
        try:
            if running:
                running.result()
            else:
                self._call(path, self._jobs or usable_cores()).run()
        except (UnavailableError, UnsupportedError):
            raise  # the next file would fare no better
        except StudyError as error:
            self._fail(error, path)
            return False
        return True

    def _call(self, path: Path, threads: int) -> Call:
        work = self._work
        return _RecordingCall(self.entries[path], work.function, (path, threads, *work.arguments))


class ModelSurvey(Survey):
    """A survey in which a model classifies each recording."""

    def __init__(
        self,
        given: Iterable[Path],
        model: "Model",
        channel: int | None = None,
        jobs: int | None = None,
    ) -> None:
        from soundstudy.models.pretrained.model_files import runtimes_of  # no worker needs it

        self._bundle = model.bundle
        device = model.runner.identify().identity if model.runner else runtimes_of(model.bundle)
        on_device = model.classify_pcm if model.runner else None
        work = Work(
            "classify",
            classify_recording,
            key=(model.bundle.digest, channel, device),
            arguments=(model.bundle, channel, on_device),
            holds_a_device=model.runner is not None,
        )
        super().__init__(given, work, jobs)

    def heard(self, on_progress: OnProgress, say: Say) -> Generator[Heard, None, None]:
        with closing(self.run(on_progress, say)) as results:
            for path, folder in results:
                yield read_recording(path, folder, self._bundle)


class _RecordingCall(Call):
    def run(self) -> None:
        """The decoder raises InputError, so any OSError comes from writing the cache."""
        try:
            super().run()
        except InputError:
            raise
        except StudyError as error:
            if isinstance(error.__cause__, OSError):
                raise _unwritable_cache(error.__cause__) from error
            raise


def _unwritable_cache(error: OSError) -> UnavailableError:
    return UnavailableError(
        f"The cache {cache_folder()} cannot be written: {error.strerror}. Free some space with "
        "`study cache prune`, or set STUDY_CACHE to another folder, and give this command again."
    )


def _stamp(path: Path) -> list[int] | None:
    with suppress(OSError):
        return file_stamp(path)
    return None


def _size_bytes(path: Path) -> int:
    with suppress(OSError):
        return path.stat().st_size
    return 0
