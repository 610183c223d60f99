"""Emulates Windows, which cannot move or delete a file that is open or mapped."""

import contextlib
import os
from pathlib import Path

from keras_constraints.storage.locks import LOCK


def files_in_use():
    paths = set()
    for descriptor in Path("/proc/self/fd").iterdir():
        with contextlib.suppress(OSError):
            if not descriptor.is_dir():
                paths.add(str(descriptor.readlink()))
    maps = os.fsdecode(Path("/proc/self/maps").read_bytes()).splitlines()
    return paths | {line[line.index("/") :] for line in maps if "/" in line}


def emulate(monkeypatch):
    """Returns the list that the refused files are added to."""
    refused = []

    def guard(name, num_paths):
        original = getattr(os, name)

        def guarded(*arguments, **options):
            folder = options.get("dir_fd")
            start = "" if folder is None else f"/proc/self/fd/{folder}"
            for path in arguments[:num_paths]:
                real = str(Path(start, os.fsdecode(path)).resolve())
                for used in files_in_use():
                    # There, the library that holds a lock deletes it after closing.
                    if f"{used}/".startswith(f"{real}/") and not used.endswith(LOCK):
                        refused.append(used)
                        raise PermissionError(13, "The file is in use", used)
            return original(*arguments, **options)

        monkeypatch.setattr(os, name, guarded)

    for name, num_paths in {
        "rename": 2,
        "replace": 2,
        "remove": 1,
        "unlink": 1,
    }.items():
        guard(name, num_paths)
    return refused
