"""Times unchanged programs with and without gemmsmith. Needs benchmarks/requirements.txt.

By default each is a warm loop in this process. With --processes each is a script, run once under
`gemmsmith run` and under `python`, so that imports and start-up count.
"""

import argparse
import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable

import numpy as np
import workloads
from rich.progress import track
from threadpoolctl import threadpool_limits

import gemmsmith as gs
from gemmsmith._cpu.machine.hardware import cpu_name
from gemmsmith._tools.terminal import console, duration, table

SETTLE_SECONDS = 0.15  # lets the other side's workers stop spinning
Timer = Callable[[], float]


def in_this_process(name: str, threads: int) -> tuple[Timer, Timer]:
    run = workloads.prepared(name)

    def seconds(switch: Callable[[], contextlib.AbstractContextManager[object]]) -> float:
        time.sleep(SETTLE_SECONDS * (threads > 1))
        with threadpool_limits(threads), switch():
            start = time.perf_counter()
            run()
            return time.perf_counter() - start

    wanted = np.asarray(run())
    with gs.accelerate():
        tolerance = np.sqrt(np.finfo(wanted.dtype).eps) * np.abs(wanted).max()
        np.testing.assert_allclose(run(), wanted, rtol=0, atol=tolerance)
    return lambda: seconds(contextlib.nullcontext), lambda: seconds(gs.accelerate)


def as_processes(name: str, threads: int, folder: str) -> tuple[Timer, Timer]:
    """An installed package has bytecode, even if a checkout has not."""
    variables = {**os.environ, "PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": folder}
    variables |= dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(threads))

    def seconds(*words: str) -> float:
        start = time.perf_counter()
        command = [sys.executable, *words, workloads.__file__, name]
        subprocess.run(command, env=variables, check=True)
        return time.perf_counter() - start

    return seconds, lambda: seconds("-m", "gemmsmith", "run")


def compared(theirs: Timer, ours: Timer, rounds: int) -> tuple[float, float]:
    """The plain time and the speed-up, from alternating rounds after one that fills the caches."""
    _, *pairs = [(theirs(), ours()) for _ in range(1 + rounds)]
    return statistics.median(x for x, _ in pairs), statistics.median(x / y for x, y in pairs)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(workloads.PROGRAMS))
    parser.add_argument("--processes", action="store_true", help="time whole processes")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args(argv)
    if unknown := set(args.names) - workloads.PROGRAMS.keys():
        parser.error(f"no such program: {', '.join(sorted(unknown))}")
    if min(args.threads, args.rounds) < 1:
        parser.error("--threads and --rounds must be at least 1")

    results = {}
    with tempfile.TemporaryDirectory() as folder:
        names, errors = args.names or workloads.PROGRAMS, console(stderr=True)
        for name in track(names, "Timing", auto_refresh=False, console=errors, transient=True):
            if args.processes:
                timers = as_processes(name, args.threads, folder)
            else:
                timers = in_this_process(name, args.threads)
            results[name] = compared(*timers, args.rounds)
    rows = [(name, duration(plain), f"{gain:.2f}") for name, (plain, gain) in results.items()]
    gains = [gain for _, gain in results.values()]
    rows.append(("geometric mean", "", f"{statistics.geometric_mean(gains):.2f}"))
    rows.append(("median", "", f"{statistics.median(gains):.2f}"))
    print(f"{cpu_name()}, NumPy {np.__version__}, threads {args.threads}")
    console().print(table(("program", "plain", "speed-up"), rows))


if __name__ == "__main__":
    main()
