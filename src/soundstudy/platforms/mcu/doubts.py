"""How far a chip's emulated time may be from silicon, in figures and in words."""

from collections.abc import Mapping

import yaml

from soundstudy.locations import shipped
from soundstudy.platforms.mcu.chip import Chip, Flash
from soundstudy.records.measurement import EMULATION_MARGIN, doubt_of


def doubts(chip: Chip, precisions: Mapping[str, str]) -> dict[str, tuple[float, float]]:
    """Returns the factors between which each part's real time should lie, given its precision.

    No range is narrower than the margin, since the checks on silicon were of others' code.
    """
    checked = chip.processor.core.checked
    found = {}
    for part, precision in precisions.items():
        errors = [-EMULATION_MARGIN, EMULATION_MARGIN, *(checked.int8_errors if checked else ())]
        if precision == "float32" and chip.has_fpu and checked and checked.least_float_error:
            errors.append(checked.least_float_error)
        found[part] = doubt_of(min(errors), max(errors))
    return found


def how_far_checked(chip: Chip, precision: str, has_front_end: bool = True) -> tuple[str, ...]:
    """Returns the caveats for an emulated time on this chip, at this precision."""
    core = chip.processor.core
    assert core.checked is not None
    error = "{:+.1%} to {:+.1%}".format(*core.checked.int8_errors)
    if _has_the_flash_of(core.checked.platform, chip):
        note = (
            f"On {core.checked.silicon}, which has this core and flash design, the cycle rules "
            f"were {error} from silicon for others' int8 code."
        )
    else:
        note = (
            "This chip's flash and caches are modelled but not checked on silicon. The core's "
            f"rules were {error} from silicon for others' int8 code, on an STM32."
        )
    note += " soundstudy's own code has not been timed on silicon."
    is_float = precision == "float32"
    if not is_float and not (has_front_end and chip.has_fpu):
        return (note,)
    if core.checked.least_float_error and chip.has_fpu:
        part = "All of this time" if is_float else "The front end's time"
        return (
            note,
            f"{part} is float code, whose count on a {core.title} is not trustworthy: it was up "
            f"to {-core.checked.least_float_error:.0%} below silicon.",
        )
    part = "float32 networks" if is_float else "the front end's float code"
    return note, f"The cycle rules are not checked for {part}."


def _has_the_flash_of(platform: str, chip: Chip) -> bool:
    entry = yaml.safe_load((shipped("platforms") / f"{platform}.yaml").read_bytes())
    known = Flash(**entry["flash"]).at_clock(chip.clock_hz)
    aside = {"name", "address", "size_bytes", "hz_per_wait_state"}
    return known.model_dump(exclude=aside) == chip.flash.model_dump(exclude=aside)
