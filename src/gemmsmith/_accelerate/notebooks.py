"""`%load_ext gemmsmith`, which IPython and Jupyter answer by calling these."""

import atexit
import contextlib
from typing import Any

from .switch import accelerate

# IPython imports it, since it needs IPython and lies in a layer above this one.
_CELL_MAGIC = "gemmsmith._tools.cell_magic"

_session = contextlib.ExitStack()


def load_ipython_extension(shell: Any) -> None:
    """Switches `accelerate` on, and offers `%%gemmsmith`, until `%unload_ext gemmsmith`."""
    shell.extension_manager.load_extension(_CELL_MAGIC)
    _session.enter_context(accelerate())
    atexit.register(_session.close)  # or the collector would, once imports are torn down


def unload_ipython_extension(shell: Any) -> None:
    _session.close()
    shell.extension_manager.unload_extension(_CELL_MAGIC)
