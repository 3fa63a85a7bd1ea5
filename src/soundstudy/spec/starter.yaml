# yaml-language-server: $schema=study.schema.json
# `study list` shows every name that can stand here.
format_version: 1
datasets:
  - synthetic-city                    # generated sounds, to try things out
  # - {use: folder, path: ../sounds}  # your own: a subfolder for each class
models:
  - compact-m                         # pretrained, for a tenth of a Cortex-M4
precisions: [int8]
platforms:
  - laptop
  - stm32l476                         # emulated; no board is needed
  # - {use: rpi4, host: pi@raspberrypi.local}
final_model: true                     # also train on all folds, for `study export`
