description: The variant that Nordby ran on a live microphone, at 16 kHz with 30 bands
use: stride-ds-24
frontend: {sample_rate_hz: 16000, bands: 30, normalise: max}
published: # section 5.1. Its 72% is a validation score, so it is left out.
  - paper: Nordby 2019
    dataset: urbansound8k
    precision: float32
    platform: stm32l476
    figures: {model_ms: 43, frontend_ms: 60}
