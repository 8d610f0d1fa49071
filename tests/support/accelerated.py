"""Compares NumPy under `gs.accelerate` with NumPy alone."""

import contextlib
import warnings

import numpy as np

import gemmsmith as gs
from gemmsmith import _runtime

from .oracle import assert_same


@contextlib.contextmanager
def takers(hooks=""):
    """Yields a list that gets, for each call of those hooks, whether gemmsmith ran it."""
    taken = []

    def record(hook, _described, _arguments, _seconds, reason):
        if hook.startswith(hooks):
            taken.append(reason is None)

    before = _runtime.swap_recorder(record)
    try:
        yield taken
    finally:
        _runtime.swap_recorder(before)


def outcome(function, *args):
    """The result or the exception, and the warnings."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            result = function(*args)
        except Exception as error:
            result = error
    return result, [(x.category, str(x.message)) for x in caught]


def assert_alike(actual, wanted):
    assert type(actual) is type(wanted), (actual, wanted)
    if isinstance(wanted, Exception):
        assert str(actual) == str(wanted)
        return
    assert_same(actual, wanted)
    assert np.asarray(actual).dtype.char == np.asarray(wanted).dtype.char
    if isinstance(wanted, np.ndarray) and wanted.size:
        assert actual.squeeze().strides == wanted.squeeze().strides
        assert actual.flags.writeable == wanted.flags.writeable


def compare(function, *args):
    """Asserts the same outcome both ways, and returns whether each call offered was ours."""
    wanted, wanted_warnings = outcome(function, *args)
    with gs.accelerate(), takers() as taken:
        actual, actual_warnings = outcome(function, *args)
    assert_alike(actual, wanted)
    assert actual_warnings == wanted_warnings
    return taken


def check(function, *args, is_ours=True):
    assert set(compare(function, *args)) == {is_ours}
