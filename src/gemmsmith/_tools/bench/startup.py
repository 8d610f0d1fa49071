"""What a program pays before it is up to speed. Each figure comes from new processes."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from typing import Any, NamedTuple

from ..._api.options import kernels, num_threads
from ..._core.settings import current_settings

_REPEATS = 9
_ASSORTED_SHAPES, _SMALL_SHAPES = 200, 20_000

# Nothing of ours may be imported before the clock starts, so this cannot be one of the probes.
_START = """
from time import perf_counter
started = perf_counter()
import numpy
numpy_seconds = perf_counter() - started
a, tall, cube = numpy.ones((200, 200)), numpy.ones((5000, 12)), numpy.ones((30, 30, 30))
b = a + 1
started = perf_counter()
import gemmsmith
with gemmsmith.accelerate():
    {}
print([perf_counter() - started, numpy_seconds])
"""
_PRODUCTS = "a @ b, tall.T @ tall, numpy.einsum('ijk,jkl->il', cube, cube)"


class Cost(NamedTuple):
    """`limit` is a multiple of the reference's time, or seconds if there is no reference."""

    name: str
    seconds: float
    limit: float
    reference: str | None = None
    reference_seconds: float | None = None

    @property
    def figure(self) -> float:
        return self.seconds / (self.reference_seconds or 1)

    @property
    def holds(self) -> bool:
        return self.figure <= self.limit

    def as_json(self) -> dict[str, Any]:
        return {**self._asdict(), "holds": self.holds}


def _start(name: str, statement: str, limit: float, *, is_warm: bool = True) -> Cost:
    ours, theirs = _medians(_START.format(statement), is_warm=is_warm)
    return Cost(name, ours, limit, "import numpy", theirs)


def _compiling() -> Cost:
    [[seconds, count]] = _printed_by(_probe(f"compiling({_ASSORTED_SHAPES})"), 1, is_warm=False)
    return Cost(f"compiling for {_ASSORTED_SHAPES} shapes ({count} kernels)", seconds, 3)


def _ragged_loop() -> Cost:
    ours, theirs = _medians(_probe(f"ragged_loop({_SMALL_SHAPES})"), is_warm=True)
    return Cost(f"{_SMALL_SHAPES:,} small shapes, once each", ours, 1, "a @ b", theirs)


MEASUREMENTS: dict[str, Callable[[], Cost]] = {
    "import": lambda: _start("import and accelerate", "pass", 0.15),
    "warm cache": lambda: _start("with three products, warm cache", _PRODUCTS, 0.35),
    "empty cache": lambda: _start("the same, empty cache", _PRODUCTS, 3, is_warm=False),
    "compiling": _compiling,
    "small shapes": _ragged_loop,
}


def _probe(call: str) -> str:
    return f"from {__package__} import probes; print(probes.{call})"


def _medians(code: str, *, is_warm: bool) -> list[float]:
    _, *runs = _printed_by(code, 1 + _REPEATS, is_warm=is_warm)  # the first fills the caches
    return [statistics.median(column) for column in zip(*runs, strict=True)]


def _printed_by(code: str, runs: int, *, is_warm: bool) -> list[list[float]]:
    """Warm runs share one new kernel cache; the others each have their own."""
    with tempfile.TemporaryDirectory(prefix="gemmsmith-") as folder:
        variables = {
            **os.environ,
            "GEMMSMITH_KERNEL": kernels()[current_settings().kernel],
            "GEMMSMITH_NUM_THREADS": str(num_threads()),
            "PYTHONPATH": os.pathsep.join(sys.path),
        }
        if sys.dont_write_bytecode:  # an installed package has bytecode, even if a checkout has not
            variables |= {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": folder}

        def printed(run: int) -> Any:
            cache = {"GEMMSMITH_CACHE_DIR": os.path.join(folder, "warm" if is_warm else str(run))}
            command = [sys.executable, "-P", "-c", code]
            return json.loads(subprocess.check_output(command, env=variables | cache))

        return [printed(run) for run in range(runs)]
