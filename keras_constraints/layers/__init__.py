"""The constraint layers, in `keras.ops` only."""
