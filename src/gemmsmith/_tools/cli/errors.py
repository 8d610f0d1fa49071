"""Failures that end a command with a message and no traceback."""

import contextlib
from collections.abc import Iterator


class CommandError(Exception):
    pass


@contextlib.contextmanager
def reported(*kinds: type[Exception]) -> Iterator[None]:
    """For a block in which these exceptions mean bad input, and not a fault of ours."""
    try:
        yield
    except kinds as error:
        raise CommandError(str(error) or type(error).__name__) from error
