"""Generates a stand-in for GQA, in the official file formats."""
