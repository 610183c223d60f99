"""Layouts: what they are, where they come from, and how a network reads them."""
