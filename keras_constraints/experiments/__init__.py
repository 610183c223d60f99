"""Run folders, comparisons over seeds, and their reports.

Importing this does not import TensorFlow.
"""

from keras_constraints.experiments.comparison import compare
from keras_constraints.experiments.launching import run_command, start_tensorflow
from keras_constraints.experiments.methods import METHODS, Method
from keras_constraints.experiments.running import run
from keras_constraints.experiments.task import Split, Task

__all__ = [
    "METHODS",
    "Method",
    "Split",
    "Task",
    "compare",
    "run",
    "run_command",
    "start_tensorflow",
]
