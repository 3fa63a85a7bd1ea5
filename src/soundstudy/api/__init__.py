"""The Python interface, for notebooks, scripts and the commands."""
