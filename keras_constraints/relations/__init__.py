"""What the user stated about the rows, in NumPy and SciPy only."""
