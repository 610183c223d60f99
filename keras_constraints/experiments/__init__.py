"""Run folders, comparisons over seeds, and their reports.

Importing this does not import TensorFlow.
"""

# ruff: noqa: F401
from inspect import ismodule as _is_module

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

# All that is imported above is public, apart from the submodules that come with it.
__all__ = [n for n in dir() if not n.startswith("_") and not _is_module(globals()[n])]
