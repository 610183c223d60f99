"""What the benchmarks share: timing, tables, data and the rival models."""
