format_version: 1
name: lamrini_2023
description: YAMNet with the two heads of Lamrini, Chkouri and Touhafi, beside their figures
datasets: [esc10, bdlib, urbansound]
models: [yamnet-ann, yamnet-cnn1d]
precisions: [float32, int8, int8-qat]
platforms: [laptop, rpi4, rpi4-coral]
evaluation:
  # The paper's figures suggest a random split of windows, which puts one clip on both sides.
  protocol: [folds, random-windows]
  validation: 0.1
published: true
