"""Times each example whole, beside plain NumPy, after checking that the two agree.

The two take turns, with kernels already compiled. The last column is the share of the accelerated
time that is spent in products. Run it on an idle machine: OpenBLAS's threads lose far more to a
busy core than gemmsmith's do.

python examples/benchmark.py
"""

import argparse
import functools
import statistics
import time

import cholesky_qr2
import gaussian_mixture
import kalman_bank
import lobpcg
import numpy as np
import randomized_svd
from threadpoolctl import threadpool_limits

import gemmsmith as gs
from gemmsmith._api.tuning.timing import rounds
from gemmsmith._tools.report.recording import recording
from gemmsmith._tools.report.tallies import tallies_of
from gemmsmith._tools.terminal import console, duration, table

# Each example, and its arguments for a trial run.
EXAMPLES = {
    randomized_svd: (600, 200),
    gaussian_mixture: (2_000, 16),
    lobpcg: (12,),
    cholesky_qr2: (3_000, 16),
    kalman_bank: (50, 30),
}
MIN_ROUNDS = 3


def accelerated(function, *args):
    with gs.accelerate():
        return function(*args)


def rivals(example, data):
    """The program on NumPy, and on gemmsmith."""
    solve = functools.partial(example.solve, data)
    if hasattr(example, "solve_with_numpy"):
        return functools.partial(example.solve_with_numpy, data), solve
    return solve, functools.partial(accelerated, solve)


def check_agreement(theirs, ours):
    parts = zip(theirs, ours, strict=True) if isinstance(ours, tuple) else [(theirs, ours)]
    for x, y in parts:
        np.testing.assert_allclose(y, x, rtol=0, atol=1e-4 * abs(x).max())


def paired_times(theirs, ours, seconds):
    deadline, pairs = time.perf_counter() + seconds, []
    for times in rounds({"theirs": theirs, "ours": ours}, span=0, settles=True):
        pairs.append((times["theirs"], times["ours"]))
        if len(pairs) >= MIN_ROUNDS and time.perf_counter() > deadline:
            return pairs


def share_in_products(program):
    """How much of an accelerated program's time is in products: the rest was not sped up."""
    with recording() as recorder:
        start = time.perf_counter()
        program()
        whole = time.perf_counter() - start
    products = [x for x in tallies_of(recorder) if not x.is_lapacks]
    return f"{sum(x.seconds for x in products) / whole:.0%}" if products else "-"


def measure(example, sizes, seconds):
    theirs, ours = rivals(example, example.make_input(*sizes))
    check_agreement(theirs(), ours())  # which also compiles the kernels
    pairs = paired_times(theirs, ours, seconds)
    low, middle, high = statistics.quantiles([x / y for x, y in pairs], method="inclusive")
    return (
        example.__name__,
        *(duration(statistics.median(times)) for times in zip(*pairs, strict=True)),
        f"{middle:.2f}",
        f"{low:.2f} to {high:.2f}",
        str(len(pairs)),
        share_in_products(ours),
    )


def main(argv=None):
    by_name = {example.__name__: example for example in EXAMPLES}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", choices=by_name, help="time one example")
    parser.add_argument("--seconds", type=float, default=8, help="for each example (default 8)")
    parser.add_argument("--threads", type=int, help="a limit for both libraries")
    parser.add_argument("--small", action="store_true", help="tiny inputs, to try the script")
    args = parser.parse_args(argv)
    if args.threads is not None and args.threads < 1:
        parser.error("--threads must be at least 1")

    with threadpool_limits(args.threads):
        print(f"NumPy {np.__version__}, kernel {gs.kernels()[0]}, threads {gs.num_threads()}")
        rows = [
            measure(example, EXAMPLES[example] if args.small else (), args.seconds)
            for example in ([by_name[args.only]] if args.only else EXAMPLES)
        ]
    columns = ("example", "NumPy", "gemmsmith", "speed-up", "quartiles", "rounds", "in products")
    console().print(table(columns, rows))


if __name__ == "__main__":
    main()
