description: Salamon and Bello's SB-CNN on 128x128 patches, trained by Nordby's recipe
use: baseline
pool: [4, 2]
batch_norm: false
frontend: {sample_rate_hz: 44100, frame_hop_samples: 1024, frames: 128, bands: 128}
training: {batch_size: 100}
published: # as quoted in Nordby's table 3.1; with more kinds of augmentation, and a hop of one frame
  - {paper: Salamon and Bello 2016, dataset: urbansound8k, precision: float32, figures: {accuracy: 0.79}}
