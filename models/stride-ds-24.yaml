description: Nordby's best model for a microcontroller, with strided depthwise-separable convolutions
family: sbcnn
block: separable
layers: 3
filters: 24
growth: 1.5
kernel: 5
frontend:
  sample_rate_hz: 22050
  frame_samples: 1024
  frame_hop_samples: 512
  fft_size: 1024
  frames: 31
  bands: 60
  floor: 80
  normalise: meanstd
training: # table 4.1; the optimiser is SGD with Nesterov momentum
  epochs: 100
  windows_per_epoch: 30000
  batch_size: 400
  learning_rate: 0.005
  augment: true
published: # table 5.1; the time is the network's alone, on silicon
  - paper: Nordby 2019
    dataset: urbansound8k
    precision: float32
    figures: {accuracy: 0.709, accuracy_std: 0.043, accuracy_foreground: 0.758, accuracy_background: 0.618}
  - {paper: Nordby 2019, dataset: urbansound8k, precision: float32, platform: stm32l476, figures: {model_ms: 81}}
