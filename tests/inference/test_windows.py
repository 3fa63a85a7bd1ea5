import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from soundstudy.inference.windows import cut_windows, level_dbfs, timed_windows


@pytest.mark.parametrize(
    ("samples", "expected"),
    [
        (2, [[1, -2, 0, 0]]),
        (5, [[1, -2, 3, -4]]),
        (6, [[1, -2, 3, -4], [5, -6, 0, 0]]),
        (8, [[1, -2, 3, -4], [5, -6, 7, -8]]),
    ],
)
def test_a_rest_of_half_a_hop_gets_a_padded_window(samples, expected):
    assert cut_windows(np.int16([1, -2, 3, -4, 5, -6, 7, -8][:samples]), 4, 4).tolist() == expected


def test_four_seconds_give_seven_half_overlapping_windows():
    assert len(cut_windows(np.zeros(64_000, np.int16), 15_600, 8_000)) == 7
    assert len(cut_windows(np.zeros(160_000, np.int16), 15_600, 8_000, limit=7)) == 7


@given(st.integers(1, 20), st.integers(1, 50), st.lists(st.integers(1, 30), min_size=1, max_size=9))
def test_a_stream_gives_the_windows_of_the_whole(window, hop, block_sizes):
    pcm = np.arange(1, sum(block_sizes) + 1, dtype=np.int16)
    blocks = np.split(pcm, np.cumsum(block_sizes)[:-1])
    batches = timed_windows(blocks, window, hop, to_end=False)
    streamed = np.concatenate([batch.windows for batch in batches])
    assert streamed.tolist() == cut_windows(pcm, window, hop).tolist()
    assert streamed.any(axis=1).all()


@given(st.integers(1, 20), st.integers(1, 50), st.lists(st.integers(1, 30), min_size=1, max_size=9))
def test_the_last_sample_is_heard_in_at_most_one_more_window(window, hop, block_sizes):
    pcm = np.arange(1, sum(block_sizes) + 1, dtype=np.int16)
    blocks = np.split(pcm, np.cumsum(block_sizes)[:-1])
    starts, ends, windows = map(
        np.concatenate, zip(*timed_windows(blocks, window, hop), strict=True)
    )
    usual = cut_windows(pcm, window, hop).tolist()
    assert windows.tolist() == usual + ([] if pcm[-1] in usual[-1] else [pcm[-window:].tolist()])
    assert starts.tolist() == (windows[:, 0] - 1).tolist()
    assert ends.tolist() == windows.max(1).tolist()


def test_a_constant_offset_is_not_level_even_in_a_padded_window():
    square = np.resize([33, -33], 750)  # 20 log10(33 / 32768) = -59.94 dBFS
    for offset in (0, 328, -30000):
        windows = cut_windows((square + offset).astype(np.int16), 200, 200)
        assert level_dbfs(windows) == pytest.approx([-59.94] * 3 + [-59.94 - 1.25], abs=0.01)
    assert level_dbfs(np.full((1, 16384), 32767, np.int16)) == -120
