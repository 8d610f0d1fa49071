"""Runs the `gemmsmith` command in this process, with a tuning file of the test's own."""

import contextlib
import io
from pathlib import Path
from typing import NamedTuple

import pytest

import gemmsmith as gs
from gemmsmith._core import tuning_file
from gemmsmith._tools.cli import main


class Ending(NamedTuple):
    status: int
    output: str
    errors: str


def command(*words):
    output, errors = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(output), contextlib.redirect_stderr(errors):
        try:
            status = main([str(word) for word in words])
        except SystemExit as ending:
            status = ending.code
    return Ending(status, output.getvalue(), errors.getvalue())


def output_of(*words):
    status, output, errors = command(*words)
    assert (status, errors) == (0, ""), output + errors
    return output


def refusal_of(*words):
    status, output, errors = command(*words)
    assert (status, output) == (2, ""), output + errors
    return errors


@contextlib.contextmanager
def own_tuning_file(folder):
    """Yields its path. Plans made under it do not outlive it."""
    with pytest.MonkeyPatch.context() as patch, gs.Context():
        patch.setenv("XDG_DATA_HOME", str(folder))
        patch.setattr(tuning_file, "_machines", None)
        patch.setattr(tuning_file, "_has_warned", False)
        path = Path(tuning_file.path())
        path.parent.mkdir()
        yield path
