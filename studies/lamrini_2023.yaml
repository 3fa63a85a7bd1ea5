format_version: 1
name: lamrini_2023
description: YAMNet with the two heads of Lamrini, Chkouri and Touhafi, beside their figures
datasets: [esc10, bdlib, urbansound]
models:
  # The paper hears only the first seven windows of each clip, which are 4 s.
  - {use: yamnet-ann, max_windows: 7}
  - {use: yamnet-cnn1d, max_windows: 7}
precisions: [float32, int8, int8-qat]
platforms: [laptop, rpi4, rpi4-coral]
training: {balance: false}
environments: []  # the paper tests on clean clips only
evaluation:
  # The paper's figures suggest a random split of windows, which puts one clip on both sides.
  protocol: [folds, random-windows]
  validation: 0.1
  voting: mean
published: true
