"""A plug-in with one dataset adapter, one model family and one runner."""
