"""On import, makes `python -m gemmsmith` ignore the modules in the working folder.

The `gemmsmith` command does so too. A `string.py` there would otherwise be taken for Python's.
"""

import os
import sys


def _is_starting_as_command() -> bool:
    """Python shows "-m" in place of the module's name until it has imported its package."""
    name = sys.orig_argv[-len(sys.argv) :][:1]  # another package may have lengthened argv
    return sys.argv[:1] == ["-m"] and name in (["gemmsmith"], ["-mgemmsmith"])


# If the package itself lies in that folder, so may all that it depends on.
if (
    _is_starting_as_command()
    and not sys.flags.safe_path
    and sys.path[0] != os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
):
    sys.path[0] = os.path.dirname(os.__file__)  # `gemmsmith run` expects a first entry to replace
