"""The command line refuses what it cannot finish, and `tune` keeps to its budget."""

import itertools
import subprocess
import sys
import types

import pytest
from support.commands import output_of, own_tuning_file, refusal_of

from gemmsmith._api.tuning import search
from gemmsmith._api.tuning.race import Verdict
from gemmsmith._tools import shapes
from gemmsmith._tools.cli import tune


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with own_tuning_file(tmp_path):
        yield


def file_of(lines):
    with open("shapes.txt", "w") as file:
        file.writelines(f"{line}\n" for line in lines)
    return file.name


def distinct(count):
    return (f"{300 + i % 100}x{300 + i // 100}x300" for i in range(count))


@pytest.mark.parametrize("command", ["bench", "tune", "explain"])
@pytest.mark.parametrize("form", ["{}2x2x2", "add {}2x2", "gram {}2x2", "2x2 @ {}2x2"])
def test_too_many_axes(command, form):
    assert "65 axes, and the limit is 64" in refusal_of(command, form.format("1x" * 63))


def test_as_many_axes_as_numpy_allows():
    assert output_of("explain", "1x" * 62 + "2x2x2").startswith("matmul by")


@pytest.mark.parametrize(
    ("lines", "cause"),
    [([""] * 1_000_001, "may have 1,000,000 lines"), (["8", "1x" * 3000], "line 2: a shape may")],
    ids=["lines", "characters"],
)
def test_too_much_text(lines, cause):
    assert cause in refusal_of("bench", file_of(lines))


def test_long_comments_blank_lines_and_repeats_are_read():
    lines = ["# " + "-" * 10_000, *[""] * 200_000, *["8"] * 200_000]
    assert shapes.load(file_of(lines)) == [shapes.parse("8")]


def test_a_row_is_read_again_under_another_header():
    loaded = shapes.load(file_of(["m,n,k", "1,2,3", "k,n,m", "1,2,3"]))
    assert loaded == [shapes.parse("1x2x3"), shapes.parse("3x2x1")]


def refusal_under_caps(*words):
    """With 2 GiB, and enough CPU time that only a command which never ends runs out."""

    resource = pytest.importorskip("resource")

    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))
        resource.setrlimit(resource.RLIMIT_CPU, (60, 60))

    command = [sys.executable, "-m", "gemmsmith", *words]
    done = subprocess.run(command, preexec_fn=cap, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout) == (2, ""), done.stderr
    return done.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("bench /dev/zero", "too long"),
        ("tune /dev/zero", "too long"),
        ("bench 8 12000", "GiB of memory, of 2.0"),
        ("tune 12000", "GiB of memory, of 2.0"),
        ("bench --sweep 12000", "GiB of memory"),
        ("bench --families 12000", "GiB of memory"),
        ("bench 5000 --dtype int32", "multiply-adds"),
        ("bench 1e15x0x0x0", "multiply-adds"),
        ("tune 40000 --dtype int8", "multiply-adds"),
        ("bench --random 1e12", "more than 10,000 shapes"),
    ],
)
def test_too_much_work_or_memory(words, cause):
    assert cause in refusal_under_caps(*words.split())


@pytest.mark.slow
@pytest.mark.parametrize("command", ["bench", "tune"])
def test_too_many_shapes(command):
    assert "more than 10,000 shapes" in refusal_under_caps(command, file_of(distinct(10_001)))


@pytest.mark.parametrize("shape", ["8000", "gram 20000x6000", "add 8000 TN", "4x4x3e7 TN"])
def test_a_shape_too_slow_for_the_budget_is_never_allocated(monkeypatch, shape):
    monkeypatch.setattr(search, "random_like", lambda *_: pytest.fail("it was allocated"))
    assert "out of time" in output_of("tune", shape, "--budget", "1", "--threads", "2")


def test_very_many_shapes_keep_to_the_budget(monkeypatch):
    """On a clock that advances by a millisecond when read, and by a race's whole budget."""
    ticks, raced = itertools.count(), []
    clock = types.SimpleNamespace(perf_counter=lambda: next(ticks) / 1000 + sum(raced))

    def race(entrants, budget, _on_step):
        raced.append(budget.seconds)
        return Verdict(0, 1, 1, len(entrants), True)

    monkeypatch.setattr(tune, "time", clock)
    monkeypatch.setattr(search, "time", clock)
    monkeypatch.setattr(search, "race", race)
    output = output_of("tune", file_of(distinct(100_000)), "--budget", "4")
    assert raced == pytest.approx([1, 1, 1], abs=0.02)
    assert "Only the first 2,000 shapes" in output
    assert "more skipped" in output and len(output.splitlines()) < 120
