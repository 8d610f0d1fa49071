"""NumPy's own tests of matmul, from its installed package, run against gs.matmul."""

import functools
import warnings

import pytest

import gemmsmith as gs

pytestmark = pytest.mark.slow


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
