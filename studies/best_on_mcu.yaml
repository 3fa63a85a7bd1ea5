format_version: 1
name: best_on_mcu
description: The most accurate compact model for a tenth of an STM32L476, picked on validation clips
datasets: [esc10]
models:
  # Candidates over the budget below are dropped before any training.
  - use: compact-m
    sweep:
      width: [0.75, 1, 1.5]
      frontend.bands: [34, 50]
precisions: [int8]
platforms:
  - {use: stm32l476, budget: {cpu_load: 0.1}}
evaluation: {validation: 0.15}
