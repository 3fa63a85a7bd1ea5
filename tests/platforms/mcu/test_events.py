"""The C's stream: its gate, its events and its missed sound, against the Python of a study."""

import ctypes
from dataclasses import replace

import numpy as np
import pytest

from soundstudy.inference.decisions import QUIET
from soundstudy.inference.events import EventFinder
from soundstudy.inference.gate import Gate
from soundstudy.inference.windows import cut_windows, level_dbfs
from soundstudy.platforms.mcu.export import write_files
from soundstudy.platforms.mcu.firmware import HostBuild
from soundstudy.platforms.mcu.program import host_program
from soundstudy.records.bundle import Thresholds, Trigger
from tests.platforms.mcu.parts import SMALL, STRICT, build, small_bundle, stm32

pytestmark = pytest.mark.slow


class Event(ctypes.Structure):
    _fields_ = (
        ("position", ctypes.c_int),
        ("has_ended", ctypes.c_bool),
        ("start", ctypes.c_uint64),
        ("end", ctypes.c_uint64),
    )


class Library:
    """The C in this process. `told` has each event's has_ended, position, start and end."""

    def __init__(self, files, folder):
        write_files(files, folder)
        sources = [name for name in files if name.endswith(".c")]
        build("cc", *STRICT, "-O1", "-shared", "-fPIC", *sources, "-oear.so", folder=folder)
        self.c, self.told = ctypes.CDLL(str(folder / "ear.so")), []
        self.c.model_ready.restype = ctypes.c_bool
        self.c.model_model_id.restype = ctypes.c_char_p
        self._handler = ctypes.CFUNCTYPE(None, ctypes.POINTER(Event))(lambda at: self.tell(at[0]))
        self.c.model_on_event(self._handler)

    def tell(self, event):
        self.told.append((event.has_ended, event.position, event.start, event.end))

    def listen(self, pcm, piece_samples=101):
        """Returns each window's answer and scores."""
        answers, scores = [], []
        while len(pcm):
            piece = pcm[:piece_samples]
            pcm = pcm[self.c.model_push(piece.ctypes, ctypes.c_size_t(len(piece))) :]
            if self.c.model_ready():
                scores.append(np.empty(self.c.model_class_count(), np.float32))
                answers.append(self.c.model_classify(scores[-1].ctypes))
        return answers, np.array(scores)


def as_a_study_hears(bundle, pcm):
    """Returns each whole window's answer and scores, and the events in samples."""
    settings = bundle.frontend.settings
    count = (len(pcm) - settings.window_samples) // bundle.hop_samples + 1
    windows = cut_windows(pcm, settings.window_samples, bundle.hop_samples, count)
    scores = HostBuild(host_program(bundle, fixed=False)).scores(windows)
    finder, answers, events = EventFinder(bundle), [], []
    for row, level in zip(scores, Gate(bundle).levels(level_dbfs(windows)), strict=True):
        events += finder.add(row, level)
        answers.append(finder.answer)
    scores[np.equal(answers, QUIET)] = 0
    rate_hz = settings.sample_rate_hz
    events += finder.finish()
    in_samples = [
        (e.position, round(e.start_s * rate_hz), round(e.end_s * rate_hz)) for e in events
    ]
    return answers, scores, in_samples


def bursts(samples, seed=0):
    """Short and long sounds and pauses, on a background that rises, and a large offset."""
    rng = np.random.default_rng(seed)
    lengths = rng.choice([30, 200, 700, 2500], samples // 30)
    gains = np.repeat(rng.choice([1, 1, 1, 2, 40], len(lengths)), lengths)[:samples]
    noise = rng.normal(0, 1, samples) * np.geomspace(20, 60, samples)
    return (9000 + gains * noise).astype(np.int16)


@pytest.mark.parametrize(
    ("hop_frames", "thresholds"),
    [
        (2, Thresholds(level_dbfs=-55)),
        (7, Thresholds(level_dbfs=-63, wake_db=2)),
        (11, Thresholds(wake_db=4)),
    ],
    ids=["overlapping", "back to back", "with gaps"],
)
def test_a_front_end_that_has_slept_gives_the_studys_very_scores(hop_frames, thresholds, tmp_path):
    bundle, pcm = small_bundle(hop_frames=hop_frames, thresholds=thresholds), bursts(120_000)
    answers, scores, _ = as_a_study_hears(bundle, pcm)
    wakings = np.diff(np.equal(answers, QUIET).astype(int)) < 0
    assert wakings.sum() > 10
    library = Library(host_program(bundle, fixed=False).files, tmp_path)
    for piece_samples in (101, 50_000):
        library.c.model_reset()
        found_answers, found_scores = library.listen(pcm, piece_samples)
        assert found_answers == answers
        assert np.array_equal(found_scores, scores)


def test_the_front_end_sleeps_only_where_the_budget_has_room_for_a_window_of_sound():
    settings = replace(SMALL, frames=64)
    bundle = small_bundle(settings=settings, thresholds=Thresholds(level_dbfs=-60))
    quiet_cycles = {}
    for ram_bytes in (8000, 16000):
        runner = stm32(budget={"ram_bytes": ram_bytes}).open()
        mailbox = runner.boot(runner.program(bundle))
        quiet_cycles[ram_bytes] = mailbox.count_quiet_hop()
        assert mailbox.ram_bytes() <= ram_bytes
    assert quiet_cycles[16000] < quiet_cycles[8000] / 5


def test_after_missed_sound_an_event_has_its_true_time_and_a_long_gap_ends_the_last(tmp_path):
    bundle = small_bundle(hop_frames=7, thresholds=Thresholds(level_dbfs=-60))
    library = Library(host_program(bundle, fixed=False).files, tmp_path)
    window, silence = bursts(448), np.zeros(448, np.int16)
    (position,), scores = library.listen(np.r_[window, silence[:100]])
    library.c.model_skip(ctypes.c_uint64(1000))  # a pause that the event bridges
    assert np.array_equal(library.listen(window)[1], scores)
    assert library.told == [(False, position, 0, 448)]
    library.listen(silence)  # so that it sleeps through the next gap
    week = 7 * 86_400 * 8000
    library.c.model_skip(ctypes.c_uint64(week))
    assert library.told[1:] == [(True, position, 0, 548 + 1000 + 448)]
    library.c.model_skip(ctypes.c_uint64(0))
    assert np.array_equal(library.listen(window)[1], scores)
    start = 548 + 1000 + 448 + 448 + week
    assert library.told[2:] == [(False, position, start, start + 448)]


@pytest.mark.parametrize(
    "changes",
    [
        {"thresholds": Thresholds(0.9, -60), "background_class": "rain"},
        {"thresholds": Thresholds(0, -60, (Trigger(0.9), Trigger(0.7, 3), Trigger(0.4, 7)))},
    ],
    ids=["classifier", "detector"],
)
def test_the_c_gives_pythons_answers_and_events_for_the_same_scores(changes, tmp_path):
    # Windows of 1 s, every 0.5 s, so that they overlap and an event bridges several.
    settings = replace(SMALL, frame_hop_samples=128, frames=64, bands=2)
    bundle = small_bundle(settings=settings, hop_frames=32, **changes)
    loaded = Library(host_program(bundle, fixed=False).files, tmp_path)
    library, told = loaded.c, loaded.told
    arm = ["-mcpu=cortex-m0plus", "-mthumb", "-Os", "-c", "model.c"]
    build("arm-none-eabi-gcc", *STRICT, *arm, folder=tmp_path)
    silence, rate_hz = (ctypes.c_int16 * 2**16)(), bundle.frontend.settings.sample_rate_hz
    rng, finder, wanted = np.random.default_rng(0), EventFinder(bundle), []
    for scores in rng.beta(0.4, 0.8, (3000, 3)).astype(np.float32):
        library.model_push(silence, len(silence))
        is_quiet = rng.random() < 0.2
        wanted += finder.add(scores, -90 if is_quiet else -20)
        call = library.model_classify if is_quiet else library.model_decide
        assert [call(scores.ctypes), call(scores.ctypes)] == [finder.answer] * 2
    library.model_finish()
    wanted += finder.finish()
    assert len(wanted) > 100
    assert [event[1:] for event in told if event[0]] == [
        (event.position, round(event.start_s * rate_hz), round(event.end_s * rate_hz))
        for event in wanted
    ]
    begun, ended = ({event[1:3] for event in told if event[0] == end} for end in (False, True))
    assert begun == ended
