"""The plain records that pass between the other packages. Python 3.9 and NumPy only."""
