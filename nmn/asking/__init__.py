"""Answering a question with a network, and showing how."""
