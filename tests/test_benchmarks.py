"""The benchmarks start, and their shared helpers work."""

import re
import sys
from pathlib import Path

import pytest

from scripts.benchmarks import __main__ as runner
from scripts.benchmarks.common import reporting, running
from scripts.benchmarks.speed import main as speed


@pytest.fixture
def benchmark(monkeypatch):
    def run(*words):
        monkeypatch.setattr(sys, "argv", ["benchmarks", *words])
        return runner.main()

    return run


def test_the_runner_lists_the_benchmarks(benchmark, capsys):
    assert benchmark() == 0
    assert re.search(r"^few-labels +Scores", capsys.readouterr().out, re.M)
    assert "There is no benchmark 'few'" in benchmark("few")


@pytest.mark.parametrize("name", sorted(runner.BENCHMARKS))
def test_a_benchmark_shows_its_help(name, benchmark, capsys):
    with pytest.raises(SystemExit, match="0"):
        benchmark(name, "--help")
    assert f"usage: {runner.PROGRAM} {name}" in capsys.readouterr().out


def test_the_docs_name_only_benchmarks_that_exist():
    pages = [*reporting.DOCS.rglob("*.md"), reporting.DOCS.with_name("README.md")]
    text = " ".join(page.read_text("utf-8") for page in pages)
    named = set(re.findall(rf"{runner.PROGRAM} ([a-z][a-z-]+)", text))
    assert named
    assert named <= runner.BENCHMARKS.keys()


def test_a_table_replaces_only_the_one_after_its_mark(tmp_path, monkeypatch):
    monkeypatch.setattr(reporting, "DOCS", tmp_path)
    page = tmp_path / "results.md"
    page.write_text("<!-- a -->\n\n| old |\n\nText.\n\n<!-- b -->\n\n| old |\n")
    table = reporting.print_table(["score"], [[reporting.percent([0.5, 0.7])]])
    reporting.update_docs("a", table)
    reporting.update_docs("b", "| new |")
    assert page.read_text("utf-8") == (
        "<!-- a -->\n\n| score |\n| --- |\n| 60.0 ± 14.1 |\n\nText.\n\n"
        "<!-- b -->\n\n| new |\n"
    )


def test_a_cached_result_is_computed_once(tmp_path):
    path, values = Path(tmp_path, "new", "results.json"), iter([1, 2, 3])
    found = [running.cached(path, key, lambda: next(values)) for key in "aba"]
    assert found == [1, 2, 1]


def test_the_speed_table_resumes_and_compares_results(benchmark, tmp_path, capsys):
    words = "speed", "no-data", "--folder", str(tmp_path), "--scale", "0.002", "--jobs"
    assert benchmark(*words, "project", "--seconds", "0") is None
    capsys.readouterr()
    assert benchmark(*words) is None
    header, _, *rows = capsys.readouterr().out.strip().splitlines()
    assert len(rows) == 8
    assert {row.count("|") for row in rows} == {header.count("|")}
    assert "times the last" in rows[5] and "isotonic_regression" in rows[5]


def test_a_failed_job_is_named_and_left_out(benchmark, tmp_path, capsys):
    words = "speed", "no-data", "--folder", str(tmp_path), "--jobs", "check"
    assert benchmark(*words) == "These jobs failed: check"
    assert "| check |" not in capsys.readouterr().out


def test_a_rival_that_gave_up_bounds_the_ratio():
    side = {"label": "a", "peak": 1e9, "tenfold": False, "unfinished": False}
    rival = side | {"seconds": [4.0], "unfinished": True}
    [line] = speed.lines("job", [[side | {"seconds": [1.0]}, rival]])
    assert line[-3:] == ["stopped at 4.00 s", "1.00", "below 0.25"]
