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
    ours, theirs = _medians(_FIRST_PRODUCT, is_warm=False)
    return Cost("import and first product, empty cache", ours, 6, "import numpy", theirs)


def _first_product_warm() -> Cost:
    ours, theirs = _medians(_FIRST_PRODUCT, is_warm=True)
    return Cost("import and first product, warm cache", ours, 1.5, "import numpy", theirs)


def _compiling() -> Cost:
    [[seconds, count]] = _printed_by(_probe(f"compiling({_ASSORTED_SHAPES})"), 1, is_warm=False)
    return Cost(f"compiling for {_ASSORTED_SHAPES} shapes ({count} kernels)", seconds, 3)


def _ragged_loop() -> Cost:
    ours, theirs = _medians(_probe(f"ragged_loop({_SMALL_SHAPES})"), is_warm=True)
    return Cost(f"{_SMALL_SHAPES:,} small shapes, once each", ours, 1, "a @ b", theirs)


MEASUREMENTS: dict[str, Callable[[], Cost]] = {
    "first product, warm cache": _first_product_warm,
    "first product, empty cache": _first_product_cold,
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
