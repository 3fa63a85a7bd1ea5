description: A distilled CNN for a tenth of an 80 MHz Cortex-M4
family: compact
filters: [16, 32, 64, 96]
layers: [1, 1, 2, 1]
embedding: 256
frontend:
  sample_rate_hz: 16000
  frame_samples: 512
  frame_hop_samples: 256
  fft_size: 512
  frames: 92
  bands: 48
  log: ln
  log_offset: 1.0e-6
  floor: null
  normalise: none
  layout: frames_bands
training:
  preset: modern
  distil: true
  epochs: 20
  windows_per_epoch: 20000
  batch_size: 64
  learning_rate: 0.004
