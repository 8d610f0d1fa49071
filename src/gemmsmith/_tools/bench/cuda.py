"""`gemmsmith bench --device`: products and sums on the current GPU, beside CuPy and PyTorch."""

import functools
import json
import statistics
import sys
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from ..._cuda import status
from .. import terminal

if TYPE_CHECKING:
    from .cuda_cases import Contest

_ROUNDS = 5
_BATCH_SECONDS = 0.02  # long beside the cost of waiting for the device
_COMPARED_ROWS = 64


def run(as_json: bool) -> int:
    """Returns 1 if there is no GPU or a case is wrong or fails. A missed aim is only reported."""
    if reason := status.obstacle():
        print(f"gemmsmith: cannot benchmark a GPU: {reason}", file=sys.stderr)
        return 1
    results = []
    for name, measure in terminal.track(cases(), lambda case: case[0]):
        try:
            results.append({"name": name, **measure()})
        except (RuntimeError, ValueError) as error:  # the other cases are still worth having
            results.append({"name": name, "error": str(error)})
    if as_json:
        print(json.dumps({"system": dict(status.describe()), "cases": results}, indent=2))
    else:
        _print_table(results)
    return int(any("error" in x or x.get("agrees") is False for x in results))


def cases() -> list[tuple[str, Callable[[], dict[str, Any]]]]:
    """Names, and functions that measure."""
    from .cuda_cases import Sizes, contests

    return [(name, functools.partial(_measure, prepare)) for name, prepare in contests(Sizes())]


def _measure(prepare: Callable[[], "Contest"]) -> dict[str, Any]:
    _release_memory()
    try:
        return _contest(prepare())
    except (MemoryError, RuntimeError) as error:
        if not isinstance(error, MemoryError) and "out of memory" not in str(error):
            raise  # PyTorch reports a lack of memory as a RuntimeError
        return {"skipped": "too big for this GPU's memory"}


def _contest(contest: "Contest") -> dict[str, Any]:
    from .cuda_cases import OURS

    calls = contest.calls
    agrees = _agree(calls[OURS](), calls["cupy"]())
    counts = {name: _calls_in_a_batch(call) for name, call in calls.items()}
    # Interleaved, because a GPU's clock follows its temperature.
    rounds = [{x: _seconds(calls[x], counts[x]) for x in calls} for _ in range(_ROUNDS)]
    seconds = {name: statistics.median(each[name] for each in rounds) for name in calls}
    ratios = [
        (aim, seconds[OURS] / seconds[aim.rival]) for aim in contest.aims if aim.rival in calls
    ]
    aims = [
        {"rival": aim.rival, "at_most": aim.ratio, "ratio": ratio, "met": ratio <= aim.ratio}
        for aim, ratio in ratios
    ]
    return {"agrees": agrees, "seconds": seconds, "aims": aims}


def _agree(ours: Any, theirs: Any) -> bool:
    """Loosely, on some rows: this catches a wrong result, and the tests judge the rounding."""
    step = max(1, len(ours) // _COMPARED_ROWS)
    x, y = (z[::step].get().astype(complex) for z in (ours, theirs))
    return x.shape == y.shape and bool(np.abs(x - y).max() <= 0.02 * np.abs(y).max())


def _calls_in_a_batch(call: Callable[[], Any]) -> int:
    call()  # compiles, and fills the memory pool
    return 1 + int(_BATCH_SECONDS / _seconds(call, 1))


def _seconds(call: Callable[[], Any], count: int) -> float:
    """Of one call among `count` queued together: the host's time or the device's, if longer."""
    from cupy.cuda import runtime

    runtime.deviceSynchronize()
    start = time.perf_counter()
    for _ in range(count):
        call()
    runtime.deviceSynchronize()
    return (time.perf_counter() - start) / count


def _release_memory() -> None:
    import cupy

    cupy.get_default_memory_pool().free_all_blocks()
    if torch := sys.modules.get("torch"):
        torch.cuda.empty_cache()


def _print_table(results: list[dict[str, Any]]) -> None:
    from .cuda_cases import OURS

    def row(result: dict[str, Any]) -> list[str]:
        if "skipped" in result:
            return [result["name"], result["skipped"], "", ""]
        if "error" in result:
            return [result["name"], result["error"], "FAILED", ""]
        seconds = dict(result["seconds"])
        ours = seconds.pop(OURS)
        others = ", ".join(f"{name} {each / ours:.2f}" for name, each in seconds.items())
        missed = ", ".join(aim["rival"] for aim in result["aims"] if not aim["met"])
        verdict = f"missed: {missed}" if missed else "met" if result["aims"] else ""
        return [
            result["name"],
            others,
            verdict if result["agrees"] else "WRONG",
            terminal.duration(ours),
        ]

    console = terminal.console()
    console.print(dict(status.describe())["GPU"])
    columns = ["case", "others' time, as a multiple", "aims", OURS]
    console.print(terminal.table(columns, map(row, results), left=3))
