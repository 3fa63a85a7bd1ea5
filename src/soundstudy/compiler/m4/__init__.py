"""Cortex-M4 assembly for convolutions and dense layers, generated for each layer's shape."""
