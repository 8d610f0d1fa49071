"""The benchmarks run. Nothing here looks at a time."""

import importlib.util
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

FOLDER = Path(__file__).parents[2] / "benchmarks"
pytestmark = pytest.mark.slow


def needs(*modules):
    """The CI step that installs them sets the variable, so that there a missing one fails."""
    missing = [name for name in modules if not importlib.util.find_spec(name)]
    is_optional = not os.environ.get("CI_FORBID_SKIPS")
    return pytest.mark.skipif(bool(missing) and is_optional, reason=f"needs {', '.join(missing)}")


def tiny(script, *words):
    """The first line, and the table's rows. A script fails if a result is wrong."""
    command = [sys.executable, FOLDER / script, "--tiny", *words]
    output = subprocess.check_output(command, text=True, encoding="utf-8")
    heading, _, _, *lines = output.splitlines()
    assert re.search(r"\d threads?, gemmsmith \d.*, NumPy \d", heading)
    return heading, [" ".join(line.split()) for line in lines]


def first_words(rows):
    return [row.split()[0] for row in rows]


def test_wrong_results_are_caught(monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)
    harness, x = importlib.import_module("harness"), np.ones(3)
    assert harness.is_close((x, [x + 1e-9]), (x, [x]), 1e-6)
    for wrong in x + 1e-3, x * np.nan, x[:1], x.astype("f4"):
        with pytest.raises(SystemExit, match="case: the results differ"):
            harness.require(harness.is_close((x, [wrong]), (x, [x]), 1e-6), "case")


@pytest.mark.parametrize("mode", [["--threads", "1,2"], ["--processes"]])
def test_programs(mode):
    _, rows = tiny("programs.py", *mode)
    assert first_words(rows) == ["spin_chain", "scalar_loop", "geometric", "median"]
    assert len(rows[-1].split()) == (3 if "--threads" in mode else 2)


def test_examples():
    _, rows = tiny("examples.py")
    names = ["randomized_svd", "gaussian_mixture", "lobpcg", "cholesky_qr2", "kalman_bank"]
    assert first_words(rows) == names


@needs("trimesh", "lifelines", "linearmodels", "pymanopt", "mne")
def test_untuned_programs():
    heading, rows = tiny("programs.py", "--untuned")
    names = ["mesh", "survival", "instruments", "manifolds", "eeg", "geometric", "median"]
    assert first_words(rows) == names
    assert re.search(r"lifelines \d.*trimesh \d", heading)


@needs("faiss")
def test_search():
    heading, rows = tiny("search.py")
    assert first_words(rows) == ["float32"] * 7 + ["uint8"]
    assert re.search(r"faiss \S+ \(.+\)$", heading)


@needs("torch")
def test_factorizations():
    assert first_words(tiny("factorizations.py")[1]) == ["inv", "lstsq", "x"]


@needs("torch", "transformers", "onnxruntime")
def test_models():
    _, rows = tiny("models.py")
    assert first_words(rows) == ["PyTorch", "onnxruntime", "gemmsmith"] * 2
    assert float(rows[2].split()[-1]) < 1e-4


@needs("torch", "transformers")
def test_perplexity():
    _, rows = tiny("perplexity.py")
    assert first_words(rows) == ["bfloat16", "int8", "int8-weights"]
    assert all(0.8 < float(row.split()[-1]) < 1.3 for row in rows)


@needs("cupy")
def test_gpu_call():
    _, rows = tiny("gpu_call.py")
    assert [row.split("(")[0] for row in rows] == [
        f"gs.{name}" for name in ("matmul", "matmul", "gemm", "add", "einsum")
    ]
