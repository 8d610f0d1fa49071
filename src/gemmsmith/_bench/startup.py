"""What a program pays before it is up to speed. Each figure comes from new processes."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from typing import Any, NamedTuple

from .._context import current_settings, kernels, num_threads

_REPEATS = 5
_ASSORTED_SHAPES, _SMALL_SHAPES = 200, 20_000

# Nothing of ours may be imported before the clock starts, so this cannot be one of the probes.
_FIRST_PRODUCT = """
from time import perf_counter
started = perf_counter()
import numpy
numpy_seconds = perf_counter() - started
a = numpy.ones((200, 200))
started = perf_counter()
import gemmsmith
gemmsmith.matmul(a, a + 1)
print([perf_counter() - started, numpy_seconds])
"""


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


def _first_product_cold() -> Cost:
    ours, theirs = _medians([_run_in_empty_cache(_FIRST_PRODUCT)[0] for _ in range(_REPEATS)])
    return Cost("import and first product, empty cache", ours, 6, "import numpy", theirs)


def _first_product_warm() -> Cost:
    ours, theirs = _medians(_run_in_empty_cache(_FIRST_PRODUCT, 1 + _REPEATS)[1:])
    return Cost("import and first product, warm cache", ours, 1.5, "import numpy", theirs)


def _compiling() -> Cost:
    [[seconds, count]] = _run_in_empty_cache(_probe(f"compiling({_ASSORTED_SHAPES})"))
    return Cost(f"compiling for {_ASSORTED_SHAPES} shapes ({count} kernels)", seconds, 3)


def _ragged_loop() -> Cost:
    code = _probe(f"ragged_loop({_SMALL_SHAPES})")
    ours, theirs = _medians(_run_in_empty_cache(code, 1 + _REPEATS)[1:])
    return Cost(f"{_SMALL_SHAPES:,} small shapes, once each", ours, 1, "a @ b", theirs)


MEASUREMENTS: dict[str, Callable[[], Cost]] = {
    "first product, warm cache": _first_product_warm,
    "first product, empty cache": _first_product_cold,
    "compiling": _compiling,
    "small shapes": _ragged_loop,
}


def _probe(call: str) -> str:
    return f"from {__package__} import probes; print(probes.{call})"


def _medians(runs: list[list[float]]) -> list[float]:
    return [statistics.median(column) for column in zip(*runs, strict=True)]


def _run_in_empty_cache(code: str, times: int = 1) -> list[list[float]]:
    """The numbers that each run prints. The runs share one new kernel cache."""
    with tempfile.TemporaryDirectory(prefix="gemmsmith-") as folder:
        variables = {
            **os.environ,
            "GEMMSMITH_CACHE_DIR": folder,
            "GEMMSMITH_KERNEL": kernels()[current_settings().kernel],
            "GEMMSMITH_NUM_THREADS": str(num_threads()),
            "PYTHONPATH": os.pathsep.join(sys.path),
        }
        command = [sys.executable, "-P", "-c", code]
        return [json.loads(subprocess.check_output(command, env=variables)) for _ in range(times)]
