"""The catalogue entry of a Cortex-M4F platform."""

from typing import Self

from pydantic import Field, model_validator

from soundstudy.platforms.mcu.chip import Chip
from soundstudy.platforms.mcu.energy import Power
from soundstudy.records.measurement import Budget
from soundstudy.spec.platform import PlatformSettings, Runner


class CortexM4Platform(PlatformSettings, Chip):
    power: Power | None = None
    probe: str | None = Field(None, min_length=1)  # `auto`, or a debug probe's unique ID
    pyocd_target: str | None = None
    score_on_target: bool = False  # every window, instead of a checked host build

    @model_validator(mode="after")
    def _board_can_be_set_up(self) -> Self:
        if self.probe is not None and self.pyocd_target is None:
            raise ValueError("`probe` needs `pyocd_target`; `pyocd list --targets` shows them")
        if self.probe is not None and self.pll is None:
            raise ValueError(
                "`probe` needs start-up code that sets the clock: `clock_setup: stm32l4`, with a "
                "whole number of MHz from 8 to 80 that its PLL can make, and up to 4 wait states, "
                "at least one for each 16 MHz after the first"
            )
        return self

    def open(self) -> Runner:
        from soundstudy.platforms.mcu.runner import McuRunner

        return McuRunner(self)

    @property
    def attached_device(self) -> str | None:
        # `auto` and an ID may mean the same board, so all probes take turns.
        return None if self.probe is None else "debug probe"

    def limits(self) -> Budget:
        return Budget(
            self.budget.cpu_load,
            self.budget.ram_bytes or self.ram_bytes // 2,
            self.budget.flash_bytes or self.flash.size_bytes // 2,
        )
