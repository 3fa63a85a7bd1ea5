description: Nordby's strided depthwise-separable model with four 3x3 layers
use: stride-ds-24
layers: 4
kernel: 3
published: # table 5.1; the time is the network's alone, on silicon
  - paper: Nordby 2019
    dataset: urbansound8k
    precision: float32
    figures: {accuracy: 0.672, accuracy_std: 0.065, accuracy_foreground: 0.730, accuracy_background: 0.558}
  - {paper: Nordby 2019, dataset: urbansound8k, precision: float32, platform: stm32l476, figures: {model_ms: 59}}
