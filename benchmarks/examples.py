"""Times each example whole, beside plain NumPy, after checking that the two agree.

The two take turns, with kernels already compiled. The last column is the share of the accelerated
time that is spent in products. Run it on an idle machine: OpenBLAS's threads lose far more to a
busy core than gemmsmith's do. Needs SciPy and scikit-learn.
"""

import argparse
import contextlib
import functools
import importlib
import sys
from collections.abc import Iterator
from pathlib import Path

import harness

import gemmsmith as gs
from gemmsmith._tools.report.recording import recording
from gemmsmith._tools.report.tallies import tallies_of
from gemmsmith._tools.terminal import duration, track

# Each example, and its arguments for a tiny input.
EXAMPLES = {
    "randomized_svd": (600, 200),
    "gaussian_mixture": (2_000, 16),
    "lobpcg": (12,),
    "cholesky_qr2": (3_000, 16),
    "kalman_bank": (50, 30),
}


def share_in_products(timer: harness.Timer) -> str:
    """How much of an accelerated program's time is in products: the rest was not sped up."""
    with recording() as recorder:
        whole = timer()
    products = [x for x in tallies_of(recorder) if not x.is_lapacks]
    return f"{sum(x.seconds for x in products) / whole:.0%}" if products else "-"


def cells(name: str, args: argparse.Namespace) -> Iterator[str]:
    example = importlib.import_module(name)
    data = example.make_input(*(EXAMPLES[name] if args.tiny else ()))
    calls_us = hasattr(example, "solve_with_numpy")
    solve = functools.partial(example.solve, data)
    plain = functools.partial(example.solve_with_numpy, data) if calls_us else solve
    switch = contextlib.nullcontext if calls_us else gs.accelerate
    ours, wanted = harness.timer(solve, switch=switch), plain()
    for threads in args.threads:
        with harness.limited_to(threads):
            with switch():
                got = solve()
            harness.require(harness.is_close(got, wanted, 1e-4), name)
            peer, gain = harness.compared([harness.timer(plain)], ours, args)
            share = share_in_products(ours)
        yield from (duration(peer), f"{gain:.2f}", share)


def main() -> None:
    parser = harness.parser(__doc__, rounds=7)
    parser.add_argument("--only", choices=EXAMPLES, help="time one example")
    args = parser.parse_args()
    sys.path.append(str(Path(__file__).parents[1] / "examples"))
    names = [args.only] if args.only else list(EXAMPLES)
    rows = [(name, *cells(name, args)) for name in track(names, str)]
    columns = "example", *harness.by_threads(("NumPy", "speed-up", "in products"), args.threads)
    harness.show(args.threads, harness.versions("scipy", "scikit-learn"), columns, rows)


if __name__ == "__main__":
    main()
