"""Numbers the rows of any kind of input, and batches them with their partners."""
