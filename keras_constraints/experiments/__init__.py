"""Run folders, comparisons over seeds, and their reports.

Importing this does not import TensorFlow.
"""

from keras_constraints.backend.xla import (
    MIN_COMPILED_STEPS,
    plan_blocks,
    use_xla_for_training,
    xla_is_allowed,
)
from keras_constraints.experiments.commands import (
    add_command,
    command_parser,
    run_command,
    start_tensorflow,
)
from keras_constraints.experiments.comparison import compare
from keras_constraints.experiments.folders import SettingsMismatchError
from keras_constraints.experiments.methods import METHODS, Method
from keras_constraints.experiments.options import (
    above_zero,
    add_option,
    add_options,
    add_run_options,
    at_least,
    folder_from_options,
    number_type,
    run_from_options,
)
from keras_constraints.experiments.run_folder import RunFolder
from keras_constraints.experiments.running import run
from keras_constraints.experiments.task import Split, Task

__all__ = [
    "METHODS",
    "MIN_COMPILED_STEPS",
    "Method",
    "RunFolder",
    "SettingsMismatchError",
    "Split",
    "Task",
    "above_zero",
    "add_command",
    "add_option",
    "add_options",
    "add_run_options",
    "at_least",
    "command_parser",
    "compare",
    "folder_from_options",
    "number_type",
    "plan_blocks",
    "run",
    "run_command",
    "run_from_options",
    "start_tensorflow",
    "use_xla_for_training",
    "xla_is_allowed",
]
