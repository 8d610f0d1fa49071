"""`gemmsmith info`, `explain` and `cache`, and what all the commands share."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support.commands import output_of, own_tuning_file, refusal_of

import gemmsmith as gs
from gemmsmith._core import disk_cache
from gemmsmith._cpu.machine import hardware
from gemmsmith._tools.terminal import duration


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """Holds two kernels, under a name that a terminal library could take for markup."""
    monkeypatch.setenv("GEMMSMITH_CACHE_DIR", str(tmp_path / "[bold] :smile:"))
    for name in "ab":
        disk_cache.KERNELS.write(name, bytes(2016))
    return Path(disk_cache.KERNELS.folder())


@pytest.mark.slow
@pytest.mark.parametrize("unbuffered", ["", "1"])
@pytest.mark.parametrize("command", ["info", "explain 64", "bench 4 --threads 1"])
def test_a_closed_pipe_ends_it_quietly(command, unbuffered):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer) as pipe:
        done = subprocess.run(
            [sys.executable, "-m", "gemmsmith", *command.split()],
            stdout=pipe,
            stderr=subprocess.PIPE,
            env={**os.environ, "PYTHONUNBUFFERED": unbuffered},
            check=False,
        )
    assert (done.returncode, done.stderr.strip()) == (141, b"")


def test_the_package_runs_as_a_module():
    output = subprocess.check_output([sys.executable, "-m", "gemmsmith", "--version"], text=True)
    assert output == f"gemmsmith {gs.__version__}\n"


@pytest.mark.parametrize("name", ["info", "explain", "bench", "run", "tune", "cache"])
def test_each_command_has_help(name):
    assert output_of(name, "--help").startswith(f"usage: gemmsmith {name}")


def test_info_shows_what_is_in_force(cache, tmp_path):
    with own_tuning_file(tmp_path) as tuning_file, gs.options(threads=3, kernel="generic"):
        lines = output_of("info").splitlines()
    rows = {name: value.strip() for name, _, value in (x.partition("  ") for x in lines)}
    assert rows["CPU"].startswith(hardware.cpu_name())
    assert rows["Caches"].startswith(f"L1 {hardware.caches().l1 >> 10} KiB, L2 ")
    assert rows["Kernels"] == f"generic (runnable: {', '.join(gs.kernels())})"
    assert rows["Threads"].startswith("3 (")
    assert rows["Kernel cache"] == f"{cache} (2 kernels, 4 KiB)"
    assert rows["Tuning"] == f"{tuning_file} (0 results for this CPU)"


def test_info_reports_a_damaged_tuning_file(tmp_path):
    with own_tuning_file(tmp_path) as tuning_file:
        tuning_file.write_text("{")
        assert f"cannot read the tuning file {tuning_file}" in output_of("info")


def test_cache_clear_removes_kernels_and_nothing_else(cache):
    (cache / "notes.txt").write_text("mine")
    assert output_of("cache", "clear") == f"Removed 2 kernels from {cache}\n"
    assert [path.name for path in cache.iterdir()] == ["notes.txt"]
    assert output_of("cache", "clear").startswith("Removed 0 kernels")


@pytest.mark.parametrize(
    "words",
    [
        ["float32 8x6x5000 TN"],
        ["float32", "8x5000", "@", "5000x6", "TN"],
        ["8", "6", "5000", "--dtype", "np.float32", "--layout", "tn"],
    ],
)
def test_explain_prints_the_plan_of_real_arrays(words):
    a, b, out = (np.empty(shape, np.float32) for shape in [(5000, 8), (5000, 6), (8, 6)])
    assert output_of("explain", *words) == f"{gs.plan(gs.matmul, a.T, b, out)}\n"


def test_explain_obeys_its_options():
    output = output_of("explain", "8x6x5000 TN", "--algorithm", "blocked", "--kernel", "GENERIC")
    assert output.startswith("matmul by algorithm blocked, with generic kernels")


def test_explain_needs_no_memory_for_the_operands():
    assert "(10000000, 10000000)" in output_of("explain", "1e7")


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ([], "required: COMMAND"),
        (["cache"], "required: ACTION"),
        (["explain", "8x8"], "a product has three sizes"),
        (["explain", "1e17"], "too big for an array"),
        (["explain", "8", "--dtype", "text"], "'text' is not a numeric dtype"),
        (["explain", "8", "--algorithm", "magic"], "'magic' does not apply"),
        (["explain", "8", "--kernel", "vax"], "invalid choice: 'vax'"),
        (["explain", "8", "--threads", "0"], "'0' is not a whole number above zero"),
        (["tune", "--budget", "nan"], "'nan' is not a number of seconds"),
        (["tune", "absent.txt"], "No such file or directory: 'absent.txt'"),
        (["tune", "empty.txt"], "there are no shapes in empty.txt"),
        (["tune", "."], "Is a directory"),
        (["bench", "larg"], "no group 'larg'; there are large, small"),
        (["bench", "small", "--dtype", "f4"], "not to groups"),
        (["bench", "--random", "few"], "'few' is not a whole number"),
        (["bench", "--seed", "0"], "--seed goes only with --random"),
        (["bench", "--sweep", "--startup"], "not allowed with"),
        (["bench", "--startup", "small"], "--startup does not go with 'small'"),
        (["bench", "--device", "--threads", "2"], "--device does not go with --threads"),
        (["bench", "--families", "int8 64"], "--families needs products of float32"),
        (["bench", "--sweep", "add 64"], "cannot sweep"),
        (["bench", "--plot", "empty.txt"], "ending in .png, .svg or .pdf"),
        (["bench", "--plot", "absent/plot.png"], "No such file or directory: 'absent/plot.png'"),
        (["bench", "1e8x1e8x1e8"], "past the limit"),
    ],
)
def test_a_mistake_is_named_and_changes_nothing(tmp_path, monkeypatch, words, cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty.txt").touch()
    assert cause in refusal_of(*words)
    assert [(path.name, path.stat().st_size) for path in tmp_path.iterdir()] == [("empty.txt", 0)]


@pytest.mark.parametrize(
    ("seconds", "text"),
    [(8.5e-8, "85 ns"), (9.9996e-7, "1 us"), (0.01234, "12.3 ms"), (1234.4, "1234 s")],
)
def test_durations_keep_three_figures(seconds, text):
    assert duration(seconds) == text
