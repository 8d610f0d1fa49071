"""Carries `gemmsmith run` into the Python processes that its program starts.

They find this folder's sitecustomize.py on their PYTHONPATH.
"""

import os


def reach_children() -> None:
    folder = os.path.dirname(os.path.abspath(__file__))
    paths = os.environ["PYTHONPATH"].split(os.pathsep) if os.environ.get("PYTHONPATH") else []
    if folder not in paths:
        os.environ["PYTHONPATH"] = os.pathsep.join([folder, *paths])
