description: Nordby's strided depthwise-separable model with 16 filters
use: stride-ds-24
filters: 16
published: # table 5.1; the time is the network's alone, on silicon
  - paper: Nordby 2019
    dataset: urbansound8k
    precision: float32
    figures: {accuracy: 0.675, accuracy_std: 0.056, accuracy_foreground: 0.733, accuracy_background: 0.562}
  - {paper: Nordby 2019, dataset: urbansound8k, precision: float32, platform: stm32l476, figures: {model_ms: 51}}
