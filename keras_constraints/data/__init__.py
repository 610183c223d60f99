"""Training data: numbered rows from any kind of input, and batches with partners."""
