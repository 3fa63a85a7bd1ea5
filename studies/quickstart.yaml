format_version: 1
name: quickstart
description: Two small models on generated sounds; needs no data and no network
datasets: [synthetic-city]
models: [stride-ds-12, stride-ds-24]
precisions: [int8]
platforms: [laptop, stm32l476]
training: {epochs: 4, windows_per_epoch: 5000, batch_size: 64, augment: false}
