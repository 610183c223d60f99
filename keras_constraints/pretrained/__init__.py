"""Pretrained text encoders, rebuilt from stock TensorFlow operations."""
