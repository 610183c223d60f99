"""Examples and benchmarks. They are not installed with the library."""
