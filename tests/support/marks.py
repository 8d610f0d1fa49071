"""Chooses which cases of a sweep a plain pytest runs. Each new kernel takes 0.1 s to compile."""

import itertools
import sys

import pytest

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs forks, signals or modes")


def sweep(names, *axes, quick):
    """Parametrises a test by every combination. All but those in `quick` are marked slow."""
    cases = list(itertools.product(*axes))
    quick = [x if isinstance(x, tuple) and len(axes) > 1 else (x,) for x in quick]
    assert all(x in cases for x in quick), "a quick case is not in the sweep"
    return pytest.mark.parametrize(
        names,
        [pytest.param(*x, marks=() if x in quick else pytest.mark.slow) for x in cases],
        ids=str,
    )
