"""Cortex-M4F chips: one firmware, run under an emulator or on a board."""
