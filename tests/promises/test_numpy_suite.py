"""NumPy's own tests of matmul, einsum and tensordot, from its installed package, run on ours."""

import functools
import re
import warnings

import numpy as np
import pytest
from support.processes import finish, start_python

import gemmsmith as gs

pytestmark = pytest.mark.slow

EXCLUDED = {
    "test_einsum_0d_out": "writes a float to an integer `out` under casting='safe', which "
    "np.einsum itself refuses unless it optimizes",
    "test_path_type_input_invalid": "wants RuntimeError for a bad path; we raise ValueError",
}


@functools.cache
def numpys_tests():
    """Imported late: the module is large, and its marks are unknown here."""
    with warnings.catch_warnings(action="ignore"), pytest.MonkeyPatch.context() as patch:
        patch.setattr(pytest, "mark", pytest.MarkGenerator(_ispytest=True))
        from numpy._core.tests.test_multiarray import MatmulCommon
    return MatmulCommon


@pytest.mark.parametrize("family", [gs.kernels()[0], "generic"])
def test_matmul_common(family):
    suite = type("Suite", (numpys_tests(),), {"matmul": staticmethod(gs.matmul)})()
    names = [name for name in dir(suite) if name.startswith("test_")]
    assert len(names) >= 8
    with gs.options(kernel=family):
        for name in names:
            getattr(suite, name)()


def run_numpys_tests(*words):
    """In a process of its own, since NumPy's functions are replaced there."""
    from numpy._core.tests import test_einsum, test_numeric

    class Ours:
        einsum, tensordot = staticmethod(gs.einsum), staticmethod(gs.tensordot)

        def __getattr__(self, name):
            return getattr(np, name)

    test_einsum.np = test_numeric.np = Ours()
    pytest.main(["-q", "-c", "/dev/null", "-p", "no:cacheprovider", "--pyargs", *words])


@pytest.mark.parametrize(
    ("tests", "least"), [("test_einsum", 50), ("test_numeric::TestTensordot", 2)]
)
def test_contractions(tests, least):
    words = f"numpy._core.tests.{tests}", "-k", f"not ({' or '.join(EXCLUDED)})"
    code = f"import {__name__} as x; x.run_numpys_tests(*{words!r})"
    output = finish(start_python(code, PYTHONWARNINGS="ignore"))
    summary = output.splitlines()[-1]
    assert "failed" not in summary and "error" not in summary, output
    assert int(re.search(r"(\d+) passed", summary)[1]) >= least
