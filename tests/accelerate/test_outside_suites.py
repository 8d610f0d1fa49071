"""The installed tests of NumPy, SciPy and scikit-learn, run under `gs.accelerate`."""

import importlib.util
import os
from pathlib import Path

import pytest
from support.processes import run_python

pytestmark = pytest.mark.slow

PRODUCTS = "dot or inner or matmul or matvec or vecmat"
# Each has a package, its files, which of their tests to run, and the fewest calls that we take.
SUITES = {
    "numpy products": (
        "numpy",
        [f"_core/tests/test_{x}.py" for x in ("multiarray", "numeric", "ufunc")],
        f"({PRODUCTS}) and not huge and not big",
        1000,
    ),
    "numpy einsum": ("numpy", ["_core/tests/test_einsum.py"], "", 1000),
    "numpy overrides": (
        "numpy",
        [f"_core/tests/test_{x}.py" for x in ("overrides", "umath", "multiarray")],
        "test_overrides or override or Elide",
        0,
    ),
    "numpy linalg": ("numpy", ["linalg/tests/test_linalg.py"], "", 100),
    "numpy linalg, every stack": ("numpy", ["linalg/tests/test_linalg.py"], "", 500),
    "scipy": (
        "scipy",
        ["linalg/tests/test_decomp_polar.py", "linalg/tests/test_procrustes.py"],
        "",
        100,
    ),
    "sklearn": (
        "sklearn",
        ["covariance/tests/test_covariance.py", "decomposition/tests/test_truncated_svd.py"],
        "",
        100,
    ),
}


@pytest.mark.parametrize("name", SUITES)
def test_their_tests_pass(name, tmp_path):
    package, files, selection, min_taken = SUITES[name]
    folder = Path(importlib.util.find_spec(package).origin).parent
    words = ["-q", "-c", os.devnull, "-p", "no:cacheprovider", "--rootdir", str(tmp_path)]
    words += [
        "--assert=plain",
        "-k",
        selection,
        "-m",
        "not slow",
        *(str(folder / x) for x in files),
    ]
    switch = "every_stack_taken" if name.endswith("every stack") else "gs.accelerate"
    hooks = "linalg" if "linalg" in name else ""
    output = run_python(
        f"import os; os.chdir({str(tmp_path)!r})\n"
        "import gemmsmith as gs, pytest\n"
        "from support.accelerated import takers\n"
        "from support.factorizations import every_stack_taken\n"
        f"with {switch}(), takers({hooks!r}) as taken: status = pytest.main({words!r})\n"
        "print(sum(taken))\n"
        "raise SystemExit(status)"
    )
    print(output[-200:])
    assert int(output.split()[-1]) >= min_taken
