description: The largest distilled CNN, for half of an STM32L476's time, RAM and flash
use: compact-m
filters: [32, 64, 96, 128]
layers: [1, 2, 2, 1]
