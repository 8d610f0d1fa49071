"""Times unchanged programs with and without gemmsmith. Needs benchmarks/requirements.txt.

By default each is a warm loop in this process. With --processes each is a script, run once under
`gemmsmith run` and under `python`, so that imports and start-up count.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile

import harness
import numpy as np
import workloads

import gemmsmith as gs
from gemmsmith._tools.terminal import duration, track

Result = tuple[float, float]  # the plain time, and the speed-up


def tolerance(result: object) -> float:
    """Half the digits, since the programs iterate."""
    if isinstance(result, tuple | list):
        return max(map(tolerance, result))
    return float(np.sqrt(np.finfo(np.asarray(result).dtype).eps))


def in_this_process(name: str, threads: int, args: argparse.Namespace) -> Result:
    run = workloads.prepared(name, args.tiny)
    wanted = run()  # which also loads every library that the limit must reach
    with harness.limited_to(threads):
        with gs.accelerate():
            got = run()
        harness.require(harness.is_close(got, wanted, tolerance(wanted)), name)
        ours = harness.timer(run, switch=gs.accelerate)
        return harness.compared([harness.timer(run)], ours, args)


def as_processes(name: str, threads: int, args: argparse.Namespace) -> Result:
    """An installed package has bytecode, even if a checkout has not."""
    with tempfile.TemporaryDirectory() as folder:
        variables = {**os.environ, "PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": folder}
        variables |= dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(threads))

        def timer(*words: str) -> harness.Timer:
            command = [sys.executable, *words, workloads.__file__, name, *["--tiny"] * args.tiny]
            return harness.timer(lambda: subprocess.run(command, env=variables, check=True))

        return harness.compared([timer()], timer("-m", "gemmsmith", "run"), args)


def main() -> None:
    parser = harness.parser(__doc__, rounds=7)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(workloads.PROGRAMS))
    parser.add_argument(
        "--untuned", action="store_true", help="time the programs that nothing was tuned to"
    )
    parser.add_argument("--processes", action="store_true", help="time whole processes")
    args = parser.parse_args()
    if unknown := set(args.names) - workloads.PROGRAMS.keys():
        parser.error(f"no such program: {', '.join(sorted(unknown))}")
    if args.names and args.untuned:
        parser.error("--untuned does not go with names")
    programs = workloads.UNTUNED if args.untuned else workloads.TUNED
    names = args.names or [x for x in programs if not args.tiny or programs[x].tiny is not None]

    measure = as_processes if args.processes else in_this_process
    results = {name: [measure(name, n, args) for n in args.threads] for name in track(names, str)}
    rows = [
        [name, *(cell for plain, gain in row for cell in (duration(plain), f"{gain:.2f}"))]
        for name, row in results.items()
    ]
    gains = [[gain for _, gain in column] for column in zip(*results.values(), strict=True)]
    for name, middle in (
        ("geometric mean", statistics.geometric_mean),
        ("median", statistics.median),
    ):
        rows.append([name, *(cell for x in gains for cell in ("", f"{middle(x):.2f}"))])
    libraries = {x for name in names for x in workloads.PROGRAMS[name].libraries}
    versions = harness.versions("scipy", *sorted(libraries, key=str.lower))
    columns = "program", *harness.by_threads(("plain", "speed-up"), args.threads)
    harness.show(args.threads, versions, columns, rows)


if __name__ == "__main__":
    main()
