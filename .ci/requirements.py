"""Prints the declared dependencies; with --oldest, each pinned to its lower bound; with --build,
those of the build."""

import sys
import tomllib
from pathlib import Path

tables = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())
is_build = "--build" in sys.argv
for needed in tables["build-system"]["requires"] if is_build else tables["project"]["dependencies"]:
    print(needed.replace(">=", "==") if "--oldest" in sys.argv else needed)
