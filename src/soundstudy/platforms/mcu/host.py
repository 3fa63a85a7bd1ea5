"""The chip's C, built for this machine, which scores many windows far sooner than an emulator."""

import ctypes

import numpy as np
from numpy.typing import NDArray

from soundstudy.compiler.templates import render
from soundstudy.errors import StudyError
from soundstudy.platforms.mcu import toolchain
from soundstudy.platforms.mcu.program import Program

_TEST_SOUNDS = 3


class HostBuild:
    def __init__(self, program: Program) -> None:
        assert program.bundle is not None
        self._class_count = len(program.bundle.class_names)
        glue = {"host-glue.c": render("library/host.c.j2", p=program.prefix, program=program)}
        path = toolchain.build_for_host(program.files | glue)
        try:
            # PyDLL holds the interpreter's lock, so threads take turns with the C's static state.
            self._library = ctypes.PyDLL(str(path))
        except OSError as error:
            raise StudyError(
                f"Cannot load the host build: {error}. STUDY_CACHE must be a folder from which "
                "programs may run."
            ) from error

    def scores(self, windows: NDArray[np.int16]) -> NDArray[np.float32]:
        scores = np.empty((len(windows), self._class_count), np.float32)
        for window, row in zip(windows, scores, strict=True):
            self._library.score_window(np.ascontiguousarray(window, np.int16).ctypes, row.ctypes)
        return scores

    def test_sound_scores(self) -> NDArray[np.float32]:
        scores = np.empty((_TEST_SOUNDS, self._class_count), np.float32)
        self._library.score_test_sounds(_TEST_SOUNDS, scores.ctypes)
        return scores
