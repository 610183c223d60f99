"""Atomic writes, format versions, digests, locks, and the files of pretrained models.

Importing this does not import TensorFlow.
"""

from keras_constraints.storage.digests import digest
from keras_constraints.storage.files import check_whole_database, staged_file
from keras_constraints.storage.folders import check_new_folder, staged_folder
from keras_constraints.storage.hdf5 import staged_hdf5
from keras_constraints.storage.hub import model_folder
from keras_constraints.storage.locks import lock_file, lock_folder
from keras_constraints.storage.models import ModelFolder
from keras_constraints.storage.versions import check_version, read_json, write_json

__all__ = [
    "ModelFolder",
    "check_new_folder",
    "check_version",
    "check_whole_database",
    "digest",
    "lock_file",
    "lock_folder",
    "model_folder",
    "read_json",
    "staged_file",
    "staged_folder",
    "staged_hdf5",
    "write_json",
]
