"""Reads a question about a knowledge base into a layout that leaves out no word."""
