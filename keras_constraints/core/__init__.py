"""Relation data and exact projections, in NumPy and SciPy only."""
