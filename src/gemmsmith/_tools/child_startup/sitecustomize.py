"""Run as a child starts. That may be any Python, so the syntax here is that of all versions."""

import os
import sys

if __name__ == "sitecustomize":
    if sys.hexversion >= 0x030B0000:
        __import__("_gemmsmith_child").wait_for_numpy()

    # Step aside for the sitecustomize that this one hides, if there is one.
    folder = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [path for path in sys.path if os.path.abspath(path) != folder]
    this_module = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    finally:
        sys.modules.setdefault(__name__, this_module)
