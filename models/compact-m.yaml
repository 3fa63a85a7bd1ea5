description: A distilled CNN for a tenth of an 80 MHz Cortex-M4
family: compact
filters: [16, 32, 64, 128]
layers: [1, 1, 2, 1]
embedding: 384
frontend:
  sample_rate_hz: 16000
  frame_samples: 512
  frame_hop_samples: 240
  fft_size: 512
  frames: 66
  bands: 50
  log: ln
  log_offset: 1.0e-6
  floor: null
  normalise: none
training:
  preset: modern
  distil: true
  optimizer: muon
  reuse: 10
  epochs: 20
  windows_per_epoch: 16000
  batch_size: 128
  learning_rate: 0.01
