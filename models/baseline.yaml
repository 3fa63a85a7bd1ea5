description: Nordby's baseline, SB-CNN with BatchNorm and 3x2 pooling
use: stride-ds-24
block: standard
growth: 2
pool: [3, 2]
published: # table 5.1; the time is the network's alone, on silicon
  - paper: Nordby 2019
    dataset: urbansound8k
    precision: float32
    figures: {accuracy: 0.723, accuracy_std: 0.046, accuracy_foreground: 0.783, accuracy_background: 0.605}
  - {paper: Nordby 2019, dataset: urbansound8k, precision: float32, platform: stm32l476, figures: {model_ms: 971}}
