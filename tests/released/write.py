"""Stores files with a release's code, and what its uses of them return.

    mkdir RELEASE && git archive COMMIT | tar -x -C RELEASE
    cd tests && PYTHONPATH=RELEASE python -m released.write COMMIT SUITE USE...

This writes SUITE/COMMIT.tar.xz. SUITE is `scratch` or `pretrained`. Name the uses, from
its uses.py, of the formats that the release introduced or changed. If the archive
exists, its files stay, and only those uses' results are recorded again. Do that to
cover more of a release, never to make a failing test pass.
"""

import contextlib
import importlib
import io
import json
import shutil
import socket
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path

from released.problems import read_json, result_of

import arith
import gqa
import keras_constraints as kc
import nmn

HERE, RELEASE = Path(__file__).resolve().parent, Path(kc.__file__).parents[1]
HOST = f".{socket.gethostname()}."


def check_imports(commit):
    for package in arith, gqa, kc, nmn:
        assert Path(package.__file__).parents[1] == RELEASE, package
    archive = subprocess.check_output(["git", "archive", commit], cwd=HERE.parents[1])
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        for member in filter(lambda member: member.name.endswith(".py"), files):
            path, content = RELEASE / member.name, files.extractfile(member).read()
            same = path.exists() and path.read_bytes() == content
            assert same, f"{path} is not that of {commit}. Set PYTHONPATH to that."


def tidy(folder):
    """Drops the reports' large plots, and what names this machine."""
    for page in folder.rglob("report.html"):
        page.write_text("<!doctype html>\n")
    for path in folder.rglob("*.json"):
        text = path.read_text().replace(f"{folder}/", "")
        path.write_text(text.replace(HOST, ".host."))
    for path in list(folder.rglob("events.out.tfevents.*")):
        path.rename(path.with_name(path.name.replace(HOST, ".host.")))


def record(folder, suite, names):
    path = folder / "expected.json"
    results = read_json(path) if path.exists() else {}
    for name in names:
        with tempfile.TemporaryDirectory() as copy, contextlib.chdir(copy):
            shutil.copytree(folder, copy, dirs_exist_ok=True)
            results[name] = result_of(suite, name)
    path.write_text(json.dumps(results))


def pack(folder):
    """Returns an archive. No file may name this machine, even inside a zip."""
    private, packed = [HOST, folder, RELEASE, HERE, sys.prefix], io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:xz", preset=9) as archive:
        for path in sorted(filter(Path.is_file, folder.rglob("*"))):
            content = path.read_bytes()
            member = tarfile.TarInfo(path.relative_to(folder).as_posix())
            member.size, texts = len(content), [content, member.name.encode()]
            if zipfile.is_zipfile(path):
                with zipfile.ZipFile(path) as inner:
                    texts += map(inner.read, inner.namelist())
            for word in map(str, private):
                assert not any(word.encode() in t for t in texts), f"{path} has {word}"
            archive.addfile(member, io.BytesIO(content))
    return packed.getvalue()


def main(commit, suite, *names):
    check_imports(commit)
    target = HERE / suite / f"{commit}.tar.xz"
    writers = importlib.import_module(f"released.{suite}.writers").WRITERS
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        folder = Path(scratch)
        if target.exists():
            with tarfile.open(target) as archive:
                archive.extractall(filter="data")
        else:
            for write, uses in writers.items():
                if {use.__name__ for use in uses} & {*names}:
                    write()
            tidy(folder)
        record(folder, suite, names)
        target.write_bytes(pack(folder))


if __name__ == "__main__":
    main(*sys.argv[1:])
