"""Exact projections of embeddings and answers, in NumPy and SciPy only."""
