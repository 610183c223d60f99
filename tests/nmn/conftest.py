import json
import os
import shutil
from pathlib import Path

import pytest

from nmn.asking.worlds import EXAMPLE
from nmn.command.main import main


class Command:
    """Runs `python -m nmn` in this process."""

    def __init__(self, capsys):
        self._capsys = capsys

    def prints(self, *words):
        status = main([str(word) for word in words])
        out, err = self._capsys.readouterr()
        assert status == 0, err
        return out

    def json(self, *words):
        return json.loads(self.prints(*words, "--json"))

    def fails(self, *words):
        """Returns the one line of the error."""
        status = main([str(word) for word in words])
        out, err = self._capsys.readouterr()
        assert (status, out) == (1, "")
        [line] = err.splitlines()
        return line


@pytest.fixture
def command(capsys):
    return Command(capsys)


def shared(name):
    folder = Path(os.environ.get("KERAS_CONSTRAINTS_DATA", ""), name)
    if not folder.is_dir():
        pytest.skip(f"set KERAS_CONSTRAINTS_DATA to the folder that holds {name}/")
    return folder


@pytest.fixture(scope="session")
def real_geoqa():
    return shared("geoqa")


@pytest.fixture(scope="session")
def real_shapes():
    return shared("shapes")


@pytest.fixture
def environments(tmp_path):
    """Two environments in GeoQA's form, with alternate questions about Skerrow."""
    lines = (EXAMPLE / "training.txt").read_text("utf-8").splitlines()[1:]
    for start, name in enumerate("ab"):
        folder = shutil.copytree(EXAMPLE, tmp_path / "environments" / name)
        (folder / "training.txt").write_text("\n".join(lines[start::2]) + "\n")
    return tmp_path / "environments"
