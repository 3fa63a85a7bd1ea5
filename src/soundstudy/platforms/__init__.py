"""Runners: a Bundle and PCM windows to scores and timings."""
