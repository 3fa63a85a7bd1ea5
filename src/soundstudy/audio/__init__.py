"""Decoding, front-end tables and augmentation."""
