"""Describes each processor core to the compiler, the toolchain and the emulator."""

from dataclasses import dataclass, field

from soundstudy.compiler.cores import timing
from soundstudy.compiler.cores.dsp import DspWriter, WinogradWriter
from soundstudy.compiler.cores.fpu import FloatWriter
from soundstudy.compiler.cores.kernel import Writer
from soundstudy.compiler.cores.thumb1 import Thumb1Writer
from soundstudy.compiler.nodes import Convolution


@dataclass(frozen=True)
class InstructionSet:
    """Cores that can run the same kernels."""

    name: str
    writers: tuple[type[Writer], ...]
    winograd_writer: type[Writer] | None = None


DSP = InstructionSet("dsp", (DspWriter, FloatWriter), WinogradWriter)
THUMB1 = InstructionSet("thumb1", (Thumb1Writer,))
PLAIN_C = InstructionSet("c", ())


@dataclass(frozen=True)
class SiliconCheck:
    """How far a core's cycle rules were from silicon, on others' code. Negative is too low."""

    platform: str
    """The catalogue's chip whose flash and caches were checked along with the core."""
    silicon: str
    int8_errors: tuple[float, float]
    least_float_error: float | None = None


@dataclass(frozen=True)
class Core:
    """A processor design: its kernels, its cycle rules, and its names in the tools."""

    title: str
    instruction_set: InstructionSet
    pipeline: type[timing.CorePipeline]
    gcc_cpu: str = ""
    gcc_fpu: str | None = None
    """None for a core that never has an FPU."""
    zig_fpu: str = ""
    unicorn_model: str = ""
    checked: SiliconCheck | None = None

    def gcc_flags(self, fpu: bool) -> list[str]:
        floats = [f"-mfpu={self.gcc_fpu}", "-mfloat-abi=hard"] if fpu else ["-mfloat-abi=soft"]
        return [f"-mcpu={self.gcc_cpu}", "-mthumb", *floats]

    def zig_flags(self, fpu: bool) -> list[str]:
        """Unaligned accesses are ruled out, as some cores fault on them and the rest are slowed."""
        features = f"+{self.zig_fpu}" if fpu else "+soft_float"
        features += "+strict_align"
        if self.instruction_set is DSP:
            features += "+dsp"
        target = "thumb-freestanding-eabihf" if fpu else "thumb-freestanding-eabi"
        return ["-target", target, f"-mcpu={self.gcc_cpu.replace('-', '_')}{features}"]


CORES = {
    core.gcc_cpu: core
    for core in (
        Core(
            "Cortex-M0+",
            THUMB1,
            timing.CortexM0Plus,
            "cortex-m0plus",
            unicorn_model="M0",
            checked=SiliconCheck("stm32g0b1", "an STM32G0B1", (-0.013, -0.001)),
        ),
        Core(
            "Cortex-M4",
            DSP,
            timing.CortexM4,
            "cortex-m4",
            gcc_fpu="fpv4-sp-d16",
            zig_fpu="vfp4d16sp",
            unicorn_model="M4",
            checked=SiliconCheck("stm32l476", "an STM32L4R5", (-0.019, 0.001)),
        ),
        Core(
            "Cortex-M33",
            DSP,
            timing.CortexM33,
            "cortex-m33",
            gcc_fpu="fpv5-sp-d16",
            zig_fpu="fp_armv8d16sp",
            unicorn_model="M33",
            checked=SiliconCheck("stm32u575", "an STM32U575", (-0.035, -0.002)),
        ),
        Core(
            "Cortex-M7",
            DSP,
            timing.CortexM7,
            "cortex-m7",
            gcc_fpu="fpv5-sp-d16",
            zig_fpu="fp_armv8d16sp",
            unicorn_model="M7",
            checked=SiliconCheck("stm32h7a3", "an STM32H7A3", (-0.048, -0.009), -0.36),
        ),
    )
}
ANY_CORE = Core("any other core", PLAIN_C, timing.CortexM4)


@dataclass(frozen=True)
class FlashCosts:
    """The stalls of the flash that holds code and weights, as the compiler estimates them."""

    code_cache_bytes: int = 0
    code_cycles_per_byte: float = 0
    """For straight code that is not in the cache."""
    data_cache_bytes: int = 0
    data_cycles_per_byte: float = 0


@dataclass(frozen=True)
class Processor:
    """A core as one chip has it. Code is generated for one of these."""

    core: Core = ANY_CORE
    fpu: bool = True
    flash: FlashCosts = field(default_factory=FlashCosts)

    @property
    def title(self) -> str:
        if self.core.gcc_fpu is None:
            return self.core.title
        return self.core.title + ("F" if self.fpu else " without an FPU")

    def writer(self, node: Convolution) -> type[Writer] | None:
        """Returns what writes a convolution's assembly, or None if it gets portable C."""
        if node.result.is_float and not self.fpu:
            return None
        return next((w for w in self.core.instruction_set.writers if w.accepts(node)), None)
