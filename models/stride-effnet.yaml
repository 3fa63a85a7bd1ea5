description: Nordby's strided model with EffNet blocks
use: stride-ds-24
block: effnet
filters: 22
published: # table 5.1; the time is the network's alone, on silicon
  - paper: Nordby 2019
    dataset: urbansound8k
    precision: float32
    figures: {accuracy: 0.607, accuracy_std: 0.066, accuracy_foreground: 0.669, accuracy_background: 0.487}
  - {paper: Nordby 2019, dataset: urbansound8k, precision: float32, platform: stm32l476, figures: {model_ms: 73}}
