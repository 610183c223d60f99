"""Writes files whole or not at all, and checks their versions."""
