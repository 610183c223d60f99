"""Turns question files into the arrays that training reads."""
