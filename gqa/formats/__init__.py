"""Readers of GQA's JSON files. None of them needs TensorFlow."""

from gqa.formats.questions import Question, Step, read_questions

__all__ = ["Question", "Step", "read_questions"]
