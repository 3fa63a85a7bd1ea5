import pytest

from soundstudy.records.measurement import Budget


@pytest.mark.parametrize(
    ("load", "ram_bytes", "source", "verdict"),
    [
        (0.37, 100, "emulated", "within"),
        (0.38, 100, "emulated", "marginal"),
        (0.62, 100, "emulated", "marginal"),
        (0.63, 100, "emulated", "over"),
        (0.50, 100, "measured", "within"),
        (0.51, 100, "measured", "over"),
        (0.40, 101, "emulated", "over"),
    ],
)
def test_an_emulated_load_near_the_limit_is_marginal(load, ram_bytes, source, verdict):
    assert Budget(0.5, ram_bytes=100).verdict(load, ram_bytes, 10**9, source) == verdict
