description: Nordby's strided model with bottleneck blocks
use: stride-ds-24
block: bottleneck
filters: 22
published: # table 5.1; the time is the network's alone, on silicon
  - paper: Nordby 2019
    dataset: urbansound8k
    precision: float32
    figures: {accuracy: 0.648, accuracy_std: 0.071, accuracy_foreground: 0.695, accuracy_background: 0.553}
  - {paper: Nordby 2019, dataset: urbansound8k, precision: float32, platform: stm32l476, figures: {model_ms: 71}}
