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

FACTORIZATIONS = {
    "numpy linalg": ("numpy", ["linalg/tests/test_linalg.py"], ""),
    "numpy tall": ("numpy", ["linalg/tests/test_linalg.py", "lib/tests/test_polynomial.py"], ""),
    "scipy tall": (
        "scipy",
        [f"linalg/tests/test_{x}.py" for x in ("basic", "decomp", "decomp_cholesky", "batch")],
        # That one wants the last bit of float32 to be the same for a matrix alone and in a batch.
        "(qr or svd or lstsq or triangular or cho_solve or pinv or orth) and not gh_"
        " and not (TestBatch and test_svd)",
    ),
    "sklearn tall": (
        "sklearn",
        ["tests/test_discriminant_analysis.py", "linear_model/tests/test_base.py"],
        "",
    ),
    "statsmodels tall": ("statsmodels", ["regression/tests/test_regression.py"], ""),
}
# Their matrices are small, so few are taken until the thresholds are lowered.
for name, suite in FACTORIZATIONS.items():
    SUITES[name] = (*suite, 0)
    SUITES[f"{name}, lowered"] = (*suite, 500 if "linalg" in name else 10)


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
    hooks = next((x for x in ("linalg", "tall") if x in name), "")
    lowering = "every_stack_taken" if hooks == "linalg" else "every_tall_matrix_taken"
    switch = lowering if name.endswith("lowered") else "gs.accelerate"
    output = run_python(
        f"import os; os.chdir({str(tmp_path)!r})\n"
        "import gemmsmith as gs, pytest\n"
        "from support.accelerated import takers\n"
        "from support.factorizations import every_stack_taken, every_tall_matrix_taken\n"
        f"with {switch}(), takers({hooks!r}) as taken: status = pytest.main({words!r})\n"
        "print(sum(taken))\n"
        "raise SystemExit(status)"
    )
    print(output[-200:])
    assert int(output.split()[-1]) >= min_taken
