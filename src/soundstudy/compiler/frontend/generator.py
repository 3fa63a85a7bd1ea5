"""Generates the streaming C front end, which turns PCM into a model's input frame by frame.

Only one frame of sound is kept. Log-mel values wait in a ring as fixed-point base-2 logarithms,
called levels, so that overlapping windows share their frames.

Without an FPU the same tables are rounded to 16 bits, and the transform runs on 32-bit integers.
Each frame is scaled to fill them, and each band's bins are scaled again before they are squared,
so quiet sound is as precise as loud sound.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from soundstudy.compiler.cores.core import FlashCosts
from soundstudy.compiler.frontend.mel import (
    Ramps,
    Tables,
    in_q15,
    peak_of,
    plan_mel,
    scaled_bands,
)
from soundstudy.compiler.frontend.spectrum import FirstPass, MergePass, plan_spectrum
from soundstudy.compiler.frontend.waveform import Quantisation, waveform_files
from soundstudy.compiler.templates import render, render_prefixed
from soundstudy.errors import UnsupportedError
from soundstudy.inference.frontend import FULL_SCALE, MIN_SPREAD
from soundstudy.records.frontend import Frontend, FrontendSettings

_WIDE_FRACTION_BITS = 16
_PADDING_BYTES = 16


@dataclass(frozen=True)
class FrontendCode:
    files: dict[str, str]
    scratch_bytes: int  # needed only while sound is pushed
    ram_bytes: int  # kept between frames
    table_bytes: int
    window_symbol: str | None = None  # an array that already holds the model's input


@dataclass(frozen=True)
class _Levels:
    """The fixed-point format of the logarithms that the ring of frames holds."""

    bits: int
    fraction_bits: int
    lowest_exponent: int  # the power of two that level 0 stands for
    unit: float  # one step, in the units of the settings' logarithm
    floor: int | None


def compile_frontend(
    frontend: Frontend,
    prefix: str,
    hop_samples: int,
    *,
    quantisation: Quantisation | None,
    fixed: bool,
    flash: FlashCosts | None = None,
    spare_ram_bytes: int = 0,
) -> FrontendCode:
    """With the `quantisation` of a model's input the features are int8, and otherwise floats.

    `fixed` keeps floats out of all that is done for each frame. If `flash` would stall on the
    tables and they fit in `spare_ram_bytes`, they are copied to RAM.
    """
    settings = frontend.settings
    _check_supported(settings)
    if settings.is_waveform:
        files, kept = waveform_files(settings, prefix, hop_samples, quantisation)
        window = f"{prefix}_frontend_window" if quantisation else None
        return FrontendCode(files, 4, ram_bytes=kept, table_bytes=0, window_symbol=window)
    first, merges = plan_spectrum(frontend, fixed)
    exponent = 2 if settings.spectrum == "power" else 1
    # The transform works on unscaled samples.
    scaled_mel = frontend.mel / np.float32(FULL_SCALE**exponent)
    mel = scaled_bands(frontend, exponent) if fixed else plan_mel(scaled_mel)
    tables = _spectrum_tables(frontend, first, merges, fixed) | mel.tables
    table_bytes = sum(table.nbytes for table in tables.values())
    stalls = flash and flash.data_cycles_per_byte > 0 and table_bytes > flash.data_cache_bytes
    tables_in_ram = bool(stalls) and table_bytes + _PADDING_BYTES <= spare_ram_bytes
    levels = _levels(frontend, exponent, quantised=quantisation is not None)
    # The transform, then its energies and three zeros, or both parts of each bin.
    scratch_floats = settings.fft_size + settings.fft_size // (1 if fixed else 2) + 4
    values: dict[str, Any] = {
        "p": prefix,
        "settings": settings,
        "hop_frames": hop_samples // settings.frame_hop_samples,
        "scratch_floats": scratch_floats,
        "first": first,
        "merges": merges,
        "mel": mel,
        "fixed": fixed,
        "tables": tables,
        "tables_in_ram": tables_in_ram,
        "in_q15": in_q15,
        "offset_bits": np.float32(settings.log_offset).view(np.int32).item(),
        "has_ramps": isinstance(mel, Ramps),
        "levels": levels,
        "min_spread": MIN_SPREAD,
        "quantised": quantisation is not None,
    }
    files = {
        f"{prefix}_frontend.h": render("frontend/frontend.h.j2", **values),
        f"{prefix}_frontend.c": render_prefixed("frontend/frontend.c.j2", prefix, **values),
    }
    ring_bytes = settings.frames * (settings.bands + 1) * levels.bits // 8
    ram_bytes = 2 * first.frame_samples + ring_bytes + (table_bytes if tables_in_ram else 0)
    return FrontendCode(files, 4 * scratch_floats, ram_bytes, table_bytes)


def _spectrum_tables(
    frontend: Frontend, first: FirstPass, merges: Sequence[MergePass], fixed: bool
) -> Tables:
    factors: Tables = {"tapers": first.taper}
    for merge in merges:
        factors[f"twiddles_{merge.radix * merge.size}"] = merge.twiddles
    if fixed:
        factors["tapers"] = first.taper / peak_of(frontend.taper)
        factors = {name: in_q15(table) for name, table in factors.items()}
    return factors | {
        "run_starts": np.array(first.starts, np.uint16),
        "slot_bins": np.array(merges[-1].bins, np.uint16),
    }


def _check_supported(settings: FrontendSettings) -> None:
    lacks = {
        "`peak_dbfs`, since it works on sound as it arrives. Set that to null": (
            settings.peak_dbfs is not None
        ),
        "`preemphasis`, since its transform reads 16-bit samples": settings.preemphasis,
        "an `fft_size` that is not a power of two": settings.fft_size.bit_count() > 1,
    }
    for feature, wanted in lacks.items():
        if wanted:
            raise UnsupportedError(f"the C front end does not take {feature}.")


def _levels(frontend: Frontend, exponent: int, quantised: bool) -> _Levels:
    settings = frontend.settings
    loudest_bin = float(np.abs(frontend.taper).sum()) ** exponent
    loudest = loudest_bin * float(np.abs(frontend.mel).sum(axis=1).max()) + settings.log_offset
    # An octave to spare at each end allows for rounding.
    lowest_exponent = math.floor(math.log2(settings.log_offset)) - 1
    octaves = math.ceil(math.log2(loudest)) + 1 - lowest_exponent
    # Sixteen bits are some hundred times finer than an int8 input, and halve the ring.
    fraction_bits = 16 - octaves.bit_length() if quantised else _WIDE_FRACTION_BITS
    unit = (10 * math.log10(2) if settings.log == "db" else math.log(2)) / 2**fraction_bits
    floor = None
    if settings.floor is not None and settings.floor / unit < octaves << fraction_bits:
        floor = round(settings.floor / unit)
    return _Levels(16 if quantised else 32, fraction_bits, lowest_exponent, unit, floor)
