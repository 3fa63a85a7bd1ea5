description: The nearest mean spectrum
family: centroid
frontend: {sample_rate_hz: 8000, frame_samples: 256, frame_hop_samples: 128, fft_size: 256, frames: 8, bands: 16}
