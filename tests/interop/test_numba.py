"""Numba shares llvmlite with us, and so one copy of LLVM."""

import importlib.util

import pytest
from support.processes import run_python

PROGRAM = """
from concurrent.futures import ThreadPoolExecutor
import numpy as np

def by_numba(dtype):
    import numba
    assert numba.njit(lambda x: (x * x).sum())(np.ones(5, dtype)) == 5

def by_gemmsmith(dtype):
    import gemmsmith as gs
    assert (gs.matmul(np.ones((4, 5), dtype), np.ones((5, 6), dtype)) == 5).all()

turns = {turns}
for compile_for in turns:
    compile_for("d")
with ThreadPoolExecutor(2) as pool:
    for future in [pool.submit(compile_for, dtype) for dtype in "fiDd" for compile_for in turns]:
        future.result()
"""


@pytest.mark.skipif(not importlib.util.find_spec("numba"), reason="needs Numba")
@pytest.mark.parametrize("turns", ["by_numba, by_gemmsmith", "by_gemmsmith, by_numba"])
def test_either_may_load_first_and_both_compile_at_once(turns, tmp_path):
    assert run_python(PROGRAM.format(turns=turns), GEMMSMITH_CACHE_DIR=tmp_path) == ""
