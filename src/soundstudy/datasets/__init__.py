"""Recordings on disk to a Manifest."""
