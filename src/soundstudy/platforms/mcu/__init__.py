"""Builds firmware for microcontrollers, runs it on an emulator or a board, and exports it."""
