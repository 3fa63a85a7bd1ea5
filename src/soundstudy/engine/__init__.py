"""Plans a study, caches its stages and runs them."""
