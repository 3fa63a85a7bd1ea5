description: Nordby's baseline with depthwise-separable convolutions
use: baseline
block: separable
published: # table 5.1; the time is the network's alone, on silicon
  - paper: Nordby 2019
    dataset: urbansound8k
    precision: float32
    figures: {accuracy: 0.702, accuracy_std: 0.047, accuracy_foreground: 0.761, accuracy_background: 0.586}
  - {paper: Nordby 2019, dataset: urbansound8k, precision: float32, platform: stm32l476, figures: {model_ms: 244}}
