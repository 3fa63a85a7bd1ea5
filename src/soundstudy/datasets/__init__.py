"""Turns labels and audio files on disk into a `Dataset`: checked recordings, in folds."""
