"""Both phases on vectors that do not change, solved in NumPy without gradient steps."""
