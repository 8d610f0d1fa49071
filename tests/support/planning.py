"""Keeps a test's own planning apart from what other processes have stored, and the reverse."""

import contextlib
from unittest import mock

from gemmsmith._api import payback, stored


@contextlib.contextmanager
def planned_afresh():
    """No program is read from disk or written there, and no shape waits for a compile to pay."""
    with (
        mock.patch.object(stored, "_writes_left", 0),
        payback.waived(),
    ):
        yield
