"""Finds the line that a call belongs to, and the function that this line called."""

import os
from types import FrameType
from typing import NamedTuple

# Packages whose frames lie between a line and our hooks, with what their functions are shown as.
_PREFIXES = {"numpy.linalg.": "linalg.", "numpy.": "", "scipy.linalg.": "scipy.linalg."}
_SILENT = ("scipy._lib.", "gemmsmith.")
_OUR_WORK = "gemmsmith._accelerate."
_PASSAGE = "gemmsmith._accelerate.tall.hooks"  # which calls that we leave go through too


class Site(NamedTuple):
    entry: str
    file: str
    line: int
    module: str

    @property
    def place(self) -> str:
        """Such as "fit.py:12" or "sklearn: _base.py:80". Many packages have a _base.py."""
        package, _, inner = self.module.partition(".")
        name = os.path.basename(self.file)
        is_in_package = inner or (name == "__init__.py" and package)
        return f"{package}: {name}:{self.line}" if is_in_package else f"{name}:{self.line}"


def site_of(entry: str, frame: FrameType | None) -> Site | None:
    """A product inside `np.cov` belongs to `cov`, and to the line that called that.

    None for a call that we made ourselves, whose time is part of another's.
    """
    while frame:
        module, code = str(frame.f_globals.get("__name__", "")), frame.f_code
        if module.startswith(_SILENT):
            if module.startswith(_OUR_WORK) and module != _PASSAGE:
                return None
        elif package := next(filter(f"{module}.".startswith, _PREFIXES), None):
            entry = _PREFIXES[package] + code.co_name.lstrip("_")
        else:
            return Site(entry, code.co_filename, frame.f_lineno, module)
        frame = frame.f_back
    return Site(entry, "", 0, "")
