"""Measures and shows how far a trained model respects relations."""
