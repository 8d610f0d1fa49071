"""Times gs.nearest beside faiss's exact search, after checking both. Needs faiss-cpu.

faiss brings an old OpenBLAS, which falls back to slow kernels on a CPU that it does not know. So it
is told the best ones for this CPU's features, unless OPENBLAS_CORETYPE is already set. The first
line of the output names the kernels that it ran on.
"""

import argparse
import functools
import importlib
import os
from typing import Any, NamedTuple
from unittest import mock

import harness
import numpy as np
from threadpoolctl import threadpool_info

import gemmsmith as gs
from gemmsmith._cpu.machine.hardware import features
from gemmsmith._tools.terminal import console, duration, track

ROUND_SECONDS = 0.15
# OpenBLAS's kernels by the feature that they need, best first. Names newer than SkylakeX are
# unknown to faiss's copy, which then falls back again.
CORE_TYPES = {"AVX512_SKX": "SkylakeX", "AVX2": "Haswell", "AVX": "Sandybridge"}


class Case(NamedTuple):
    queries: int
    points: int
    width: int
    k: int
    metric: str
    dtype: str = "float32"

    def __str__(self) -> str:
        sizes = f"{self.queries:,} in {self.points:,} x {self.width}"
        return f"{self.dtype} {sizes}, top {self.k} by {self.metric}"

    def tiny(self) -> "Case":
        return self._replace(queries=min(self.queries, 30), points=min(self.points, 300))


CASES = [
    Case(1, 100_000, 384, 10, "dot"),
    Case(4, 100_000, 384, 10, "l2"),
    Case(16, 100_000, 384, 10, "dot"),
    Case(1000, 50_000, 384, 10, "dot"),
    Case(1000, 50_000, 128, 100, "l2"),
    Case(500_000, 64, 16, 1, "l2"),  # a step of k-means
    Case(1, 1024, 128, 32, "l2"),  # choosing the lists of an inverted index
    Case(2000, 500, 6000, 10, "l2", "uint8"),  # small pictures
]


def load_faiss() -> tuple[Any, str]:
    """The module, and its version and kernels.

    OpenBLAS reads the variable as it loads. NumPy's has loaded by now, and keeps its own choice.
    """
    best = next((name for feature, name in CORE_TYPES.items() if feature in features()), None)
    chosen = os.environ.get("OPENBLAS_CORETYPE") or best
    if best and chosen != best:
        warning = f"OPENBLAS_CORETYPE is {chosen}. Unset it, and faiss will run on {best} kernels."
        console(stderr=True).print(warning)
    before = {pool["filepath"] for pool in threadpool_info()}
    with mock.patch.dict(os.environ, {"OPENBLAS_CORETYPE": chosen} if chosen else {}):
        faiss = importlib.import_module("faiss")
    blas = [
        " ".join(filter(None, map(pool.get, ("internal_api", "version", "architecture"))))
        for pool in threadpool_info()
        if pool["user_api"] == "blas" and pool["filepath"] not in before
    ]
    return faiss, f"{faiss.__version__} ({', '.join(blas) or 'no BLAS of its own'})"


def operand(rng: np.random.Generator, rows: int, case: Case) -> np.ndarray:
    if case.dtype == "uint8":
        return rng.integers(256, size=(rows, case.width), dtype=np.uint8)
    return rng.standard_normal((rows, case.width), case.dtype)


def cells(faiss: Any, case: Case, args: argparse.Namespace) -> list[str]:
    rng = np.random.default_rng(0)
    operands = [operand(rng, rows, case) for rows in (case.queries, case.points)]
    floats = [np.asarray(x, np.float32) for x in operands]  # faiss takes nothing else
    metric = faiss.METRIC_L2 if case.metric == "l2" else faiss.METRIC_INNER_PRODUCT
    theirs = functools.partial(faiss.knn, *floats, case.k, metric)
    ours = functools.partial(gs.nearest, *operands, case.k, metric=case.metric)
    span, result = 0 if args.tiny else ROUND_SECONDS, []
    for threads in args.threads:
        with harness.limited_to(threads):
            (scores, indices), (their_scores, their_indices) = ours(), theirs()
            harness.require(harness.is_close(np.float32(scores), their_scores, 1e-4), str(case))
            # Rounding in faiss swaps points that nearly tie.
            harness.require(np.mean(indices == their_indices) > 0.99, str(case))
            timers = harness.timer(theirs, span), harness.timer(ours, span)
            peer, gain = harness.compared(timers[:1], timers[1], args)
        result += [duration(peer), f"{gain:.2f}"]
    return result


def main() -> None:
    args = harness.parser(__doc__, rounds=5).parse_args()
    libraries = harness.versions()
    faiss, libraries["faiss"] = load_faiss()
    cases = [case.tiny() for case in CASES] if args.tiny else CASES
    rows = [(str(case), *cells(faiss, case, args)) for case in track(cases, str)]
    columns = "search", *harness.by_threads(("faiss", "speed-up"), args.threads)
    harness.show(args.threads, libraries, columns, rows)


if __name__ == "__main__":
    main()
