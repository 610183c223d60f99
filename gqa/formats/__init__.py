"""Readers of GQA's JSON files. None of them needs TensorFlow."""

from gqa.formats.questions import Question, Step, read_questions
from gqa.formats.scenes import Scene, SceneObject, read_scenes

__all__ = ["Question", "Scene", "SceneObject", "Step", "read_questions", "read_scenes"]
