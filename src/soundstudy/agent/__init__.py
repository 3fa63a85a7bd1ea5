"""What runs on a device. Python 3.9, NumPy and a TFLite runtime only."""
