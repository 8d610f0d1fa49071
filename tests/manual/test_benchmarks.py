"""The benchmarks run. Nothing here looks at a time."""

import importlib.util
import subprocess
import sys
from pathlib import Path

import pytest

FOLDER = Path(__file__).parents[2] / "benchmarks"
pytestmark = pytest.mark.slow


def first_words(script, *words):
    output = subprocess.check_output([sys.executable, FOLDER / script, *words], text=True)
    return [line.split()[0] for line in output.splitlines()[3:]]


@pytest.mark.parametrize("mode", [[], ["--processes"]])
def test_programs(mode):
    rows = first_words("programs.py", "scalar_loop", "spin_chain", "--rounds", "1", *mode)
    assert rows == ["scalar_loop", "spin_chain", "geometric", "median"]


@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="its peer is PyTorch")
def test_factorizations():
    assert first_words("factorizations.py", "12500x4x4")[:3] == ["inv", "qr", "pinv"]
