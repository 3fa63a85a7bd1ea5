format_version: 1
name: compact
description: compact-m on the STM32L476, over three seeds
datasets: [esc10, urbansound8k]
models: [compact-m]
precisions: [int8]
platforms: [stm32l476]
evaluation: {validation: none} # the recipe keeps its last epoch, so all training folds can train
seeds: [0, 1, 2]
