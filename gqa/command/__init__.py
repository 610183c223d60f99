"""`python -m gqa`. Only a handler imports TensorFlow, so the others start at once."""
