"""Answers a typed question, and shows how."""
