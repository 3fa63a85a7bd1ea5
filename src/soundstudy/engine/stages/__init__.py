"""The functions that jobs run. Each fills one folder of the cache."""
