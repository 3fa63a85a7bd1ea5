"""The commands of `study`."""
