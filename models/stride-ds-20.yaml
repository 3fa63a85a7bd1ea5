description: Nordby's strided depthwise-separable model with 20 filters
use: stride-ds-24
filters: 20
published: # table 5.1; the time is the network's alone, on silicon
  - paper: Nordby 2019
    dataset: urbansound8k
    precision: float32
    figures: {accuracy: 0.684, accuracy_std: 0.052, accuracy_foreground: 0.750, accuracy_background: 0.552}
  - {paper: Nordby 2019, dataset: urbansound8k, precision: float32, platform: stm32l476, figures: {model_ms: 66}}
