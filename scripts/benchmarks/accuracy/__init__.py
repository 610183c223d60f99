"""Benchmarks that score models."""
