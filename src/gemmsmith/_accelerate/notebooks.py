"""`%load_ext gemmsmith`, which IPython and Jupyter answer by calling these."""

import contextlib

from .switch import accelerate

_session = contextlib.ExitStack()


def load_ipython_extension(_shell: object) -> None:
    """Switches `accelerate` on until `%unload_ext gemmsmith`."""
    _session.enter_context(accelerate())


def unload_ipython_extension(_shell: object) -> None:
    _session.close()
