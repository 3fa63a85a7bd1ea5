description: Lamrini's two 1-D convolutions on Google's pretrained YAMNet
use: yamnet-ann
head: cnn1d
l2: 0.001
published: # tables 5 to 19: F1 per window, and the time of the head alone
  - {paper: Lamrini 2023, dataset: esc10, platform: laptop, precision: float32,
     figures: {head_ms: 0.303, f1_micro: 0.966, f1_macro: 0.967, f1_weighted: 0.966}}
  - {paper: Lamrini 2023, dataset: bdlib, platform: laptop, precision: float32,
     figures: {head_ms: 0.4397, f1_micro: 0.996, f1_macro: 0.996, f1_weighted: 0.996}}
  - {paper: Lamrini 2023, dataset: urbansound, platform: laptop, precision: float32,
     figures: {head_ms: 0.252, f1_micro: 0.976, f1_macro: 0.973, f1_weighted: 0.976}}
  - {paper: Lamrini 2023, dataset: esc10, platform: rpi4, precision: float32,
     figures: {head_ms: 20.448, f1_micro: 0.964, f1_macro: 0.965, f1_weighted: 0.965}}
  - {paper: Lamrini 2023, dataset: bdlib, platform: rpi4, precision: float32,
     figures: {head_ms: 20.498, f1_micro: 1.000, f1_macro: 1.000, f1_weighted: 1.000}}
  - {paper: Lamrini 2023, dataset: urbansound, platform: rpi4, precision: float32,
     figures: {head_ms: 20.506, f1_micro: 0.953, f1_macro: 0.963, f1_weighted: 0.953}}
  - {paper: Lamrini 2023, dataset: esc10, platform: rpi4, precision: int8,
     figures: {head_ms: 21.434, f1_micro: 0.960, f1_macro: 0.961, f1_weighted: 0.961}}
  - {paper: Lamrini 2023, dataset: bdlib, platform: rpi4, precision: int8,
     figures: {head_ms: 21.383, f1_micro: 1.000, f1_macro: 1.000, f1_weighted: 1.000}}
  - {paper: Lamrini 2023, dataset: urbansound, platform: rpi4, precision: int8,
     figures: {head_ms: 21.442, f1_micro: 0.952, f1_macro: 0.961, f1_weighted: 0.952}}
  - {paper: Lamrini 2023, dataset: esc10, platform: rpi4, precision: int8-qat,
     figures: {head_ms: 19.211, f1_micro: 0.824, f1_macro: 0.825, f1_weighted: 0.825}}
  - {paper: Lamrini 2023, dataset: bdlib, platform: rpi4, precision: int8-qat,
     figures: {head_ms: 19.087, f1_micro: 0.912, f1_macro: 0.913, f1_weighted: 0.913}}
  - {paper: Lamrini 2023, dataset: urbansound, platform: rpi4, precision: int8-qat,
     figures: {head_ms: 18.856, f1_micro: 0.951, f1_macro: 0.960, f1_weighted: 0.951}}
  - {paper: Lamrini 2023, dataset: esc10, platform: rpi4-coral, precision: int8,
     figures: {head_ms: 17.669, f1_micro: 0.955, f1_macro: 0.956, f1_weighted: 0.956}}
  - {paper: Lamrini 2023, dataset: bdlib, platform: rpi4-coral, precision: int8,
     figures: {head_ms: 17.665, f1_micro: 1.000, f1_macro: 1.000, f1_weighted: 1.000}}
  - {paper: Lamrini 2023, dataset: urbansound, platform: rpi4-coral, precision: int8,
     figures: {head_ms: 18.095, f1_micro: 0.954, f1_macro: 0.963, f1_weighted: 0.954}}
