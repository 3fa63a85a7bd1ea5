"""Energy and battery life, estimated from the time awake and a datasheet's currents."""

from pydantic import Field

from soundstudy.spec.settings import Settings


class Power(Settings):
    run_ma: float = Field(gt=0)
    sleep_ma: float = Field(ge=0)
    other_ma: float = Field(0, ge=0)  # drawn all the time: a microphone, a radio
    supply_v: float = Field(gt=0)
    battery_mah: float = Field(gt=0)

    def estimate(self, awake_ms: float, hop_ms: float) -> dict[str, float]:
        """`energy_mj` for one window, and `battery_days` of listening without a pause."""
        period_ms = max(awake_ms, hop_ms)  # a chip that cannot keep up never sleeps
        duty = awake_ms / period_ms
        mean_ma = duty * self.run_ma + (1 - duty) * self.sleep_ma + self.other_ma
        return {
            "energy_mj": self.supply_v * mean_ma * period_ms / 1000,
            "battery_days": self.battery_mah / mean_ma / 24,
        }

    @property
    def assumptions(self) -> str:
        others = (
            f"{self.other_ma:g} mA for other parts"
            if self.other_ma
            else "microphone, audio capture and radio not counted"
        )
        return (
            f"{self.run_ma:g} mA while computing and {self.sleep_ma:g} mA otherwise, at "
            f"{self.supply_v:g} V; {others}; a {self.battery_mah:g} mAh battery without "
            "self-discharge"
        )
