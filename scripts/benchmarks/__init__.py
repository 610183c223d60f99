"""The benchmarks behind the figures in the docs. `__main__.py` runs them."""
