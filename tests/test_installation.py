"""Installs the project as users do, and runs it away from the checkout."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PACKAGES = "keras_constraints", "arith", "gqa", "nmn"
SOURCES = "setup.py", "pyproject.toml", "README.md", *PACKAGES


def run(*command, **options):
    done = subprocess.run(
        command, capture_output=True, text=True, check=False, **options
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def as_wheel(source):
    run(sys.executable, "-m", "build", "--outdir", source.parent / "dist", source)
    return next(source.parent.glob("dist/*.whl"))


def as_git_url(source):
    git = "git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@invalid"
    run(*git, "init")
    run(*git, "add", ".")
    run(*git, "commit", "--no-gpg-sign", "--message=Test")
    return f"git+{source.as_uri()}"


def install(package, tmp_path):
    """Installs, checks what arrived, and returns how to run with that copy."""
    source, site = tmp_path / "source", tmp_path / "site"
    source.mkdir()
    for name in SOURCES:
        copy = shutil.copytree if (ROOT / name).is_dir() else shutil.copy
        copy(ROOT / name, source / name)
    # The dependencies are this environment's: installing TensorFlow takes minutes.
    pip = sys.executable, "-m", "pip", "install", "--no-deps", "--target", site
    run(*pip, package(source))
    shutil.rmtree(source)

    away = {"cwd": tmp_path, "env": {**os.environ, "PYTHONPATH": str(site)}}
    where = "import arith, gqa, nmn, keras_constraints as kc\n"
    where += "for module in arith, gqa, nmn, kc: print(module.__path__[0])"
    folders = run(sys.executable, "-c", where, **away).splitlines()
    assert [Path(folder).parent for folder in folders] == [site] * 4
    assert "compare" in run(site / "bin/keras-constraints", "--help", **away)
    for file in (ROOT / "nmn/asking/skerrow").iterdir():
        assert (site / file.relative_to(ROOT)).read_bytes() == file.read_bytes()
    return away


def test_a_git_url_installs(tmp_path):
    install(as_git_url, tmp_path)


@pytest.mark.parametrize(
    "package", [as_wheel, pytest.param(as_git_url, marks=pytest.mark.slow)]
)
def test_arith_trains_once_installed(package, tmp_path):
    away = install(package, tmp_path)
    method = "full" if package is as_wheel else "baseline"
    options = "--examples=500", "--steps=20", f"--method={method}", "--out=run"
    options += ("--no-check",)
    # Compiling would take longer than these steps.
    away["env"]["TF_XLA_FLAGS"] = "--tf_xla_auto_jit=-1"
    run(sys.executable, "-m", "arith", "train", *options, **away)
    made = {path.name for path in (tmp_path / "run").iterdir()}
    assert made >= {"model.keras", "saved_model", "logs", "report.html"}
    metrics = json.loads((tmp_path / "run/metrics.json").read_text())
    assert len(metrics["phases"]) == (2 if method == "full" else 1)
