"""Runs training steps on TensorFlow: compiled, on replicas and on workers."""
