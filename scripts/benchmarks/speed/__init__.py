"""Benchmarks that measure time and memory."""
