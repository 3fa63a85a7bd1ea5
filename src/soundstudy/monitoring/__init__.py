"""Using a trained model on a stream of sound."""
