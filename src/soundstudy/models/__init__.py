"""Model families, training and conversion to a Bundle."""
