"""Makes a shape wait for a better program until it has run for several times as long as making one
would take. So a loop that ends just afterwards loses only a small share of its time.

Waiting changes no bits: all of a shape's programs add in the same order.
"""

import contextlib
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

from .._core.call import Heat
from .._core.imports import late_import
from .._cpu.machine.tuned import PaybackTuning

if TYPE_CHECKING:
    from .._cpu.schedule.assembly import Image

TUNED = PaybackTuning()


def before_planning(heat: int, usage: tuple[int, int], has_planner: bool) -> int:
    """How many more periods to wait."""
    seconds = TUNED.sizing_seconds if heat == Heat.HOT else 0
    return _wait(heat, usage, seconds if has_planner else TUNED.planner_import_seconds)


def before_compiling(heat: int, usage: tuple[int, int], image: "Image") -> int:
    """Only for a shape's own kernels. The general ones are few, and serve many shapes."""
    compiler = late_import("gemmsmith._cpu.jit.compiler")
    if heat != Heat.HOT or not (lines := compiler.lines_to_compile(image.kernels())):
        return 0
    seconds = len(lines) * TUNED.kernel_seconds + sum(lines) * TUNED.line_seconds
    seconds += 0 if compiler.has_llvm() else TUNED.llvm_import_seconds
    return _wait(heat, usage, seconds)


@contextlib.contextmanager
def waived() -> Iterator[None]:
    """For timing the state that a long program reaches."""
    global TUNED
    usual, TUNED = TUNED, TUNED._replace(multiple=0)
    try:
        yield
    finally:
        TUNED = usual


def _wait(heat: int, usage: tuple[int, int], seconds: float) -> int:
    return max(0, math.ceil(seconds * TUNED.multiple / _period_seconds(heat, *usage)) - usage[0])


def _period_seconds(heat: int, periods: int, nanoseconds: int) -> float:
    """A period is a number of calls. Tiny ones are not timed, so they have only the estimate."""
    estimate = TUNED.hot_period_seconds if heat == Heat.HOT else TUNED.warm_period_seconds
    return nanoseconds / 1e9 / periods or estimate
