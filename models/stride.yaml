description: Nordby's strided model with standard convolutions
use: stride-ds-24
block: standard
filters: 22
published: # table 5.1; the time is the network's alone, on silicon
  - paper: Nordby 2019
    dataset: urbansound8k
    precision: float32
    figures: {accuracy: 0.683, accuracy_std: 0.052, accuracy_foreground: 0.741, accuracy_background: 0.566}
  - {paper: Nordby 2019, dataset: urbansound8k, precision: float32, platform: stm32l476, figures: {model_ms: 325}}
