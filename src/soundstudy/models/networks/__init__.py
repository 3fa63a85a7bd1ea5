"""All that imports TensorFlow: architectures, training, conversion and fine-tuning."""
