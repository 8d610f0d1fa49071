"""Times NumPy's and SciPy's own calls under gs.accelerate(). Needs SciPy and PyTorch.

The peer is the quicker of the plain call and PyTorch's. Each result is checked first, by its
residual or, where it is unique, against the plain call's.
"""

import argparse
import functools
import time
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from typing import Any, NamedTuple

import harness
import numpy as np
import scipy.linalg
import torch

import gemmsmith as gs
from gemmsmith._tools.terminal import duration, track

RNG = np.random.default_rng(0)
WARM_UP_SECONDS, ROUND_SECONDS = 0.3, 0.02
TINY = "inv f8 64x3x3", "lstsq 2000x10, condition 1e+01", "x * row, 5x3"  # a row of each group


class Row(NamedTuple):
    group: str
    name: str
    make: Callable[[], tuple[np.ndarray, ...]]
    call: Callable[..., Any]
    rival: Callable[..., Any] | None = None  # PyTorch's
    unique: Callable[[Any], Any] = lambda result: result  # what no choice of signs changes
    tolerance: float | None = None


def normal(shape: tuple[int, ...], dtype: str = "f8") -> np.ndarray:
    x = RNG.normal(size=shape)
    return (x + 1j * RNG.normal(size=shape) if dtype[0] == "c" else x).astype(dtype)


def general(count: int, n: int, dtype: str) -> np.ndarray:
    """Well conditioned, and in need of pivoting."""
    return (
        np.linalg.qr(normal((count, n, n), dtype))[0] * RNG.uniform(1, 4, (count, 1, n))
    ).astype(dtype)


def definite(count: int, n: int, dtype: str) -> np.ndarray:
    a = general(count, n, dtype)
    return a @ a.conj().mT


def graded(m: int, n: int, condition: float) -> np.ndarray:
    return normal((m, n)) * np.geomspace(1, 1 / condition, n) @ np.linalg.qr(normal((n, n)))[0]


def from_eigh(x: Any) -> Any:
    return x[0], (x[1] * x[0][..., None, :]) @ x[1].conj().mT


def from_svd(x: Any) -> Any:
    return x[1], (x[0] * x[1][..., None, :]) @ x[2]


STACKED = {  # the operands, and what is unique in the result
    "inv": (lambda *x: (general(*x),), None),
    "det": (lambda *x: (general(*x),), None),
    "slogdet": (lambda *x: (general(*x),), None),
    "solve": (lambda c, n, d: (general(c, n, d), normal((c, n, 1), d)), None),
    "cholesky": (lambda *x: (definite(*x),), None),
    "qr": (lambda *x: (general(*x),), None),
    "eigvalsh": (lambda *x: (definite(*x),), None),
    "eigh": (lambda *x: (definite(*x),), from_eigh),
    "svd": (lambda *x: (general(*x),), from_svd),
    "pinv": (lambda *x: (general(*x),), None),
}


def stack(function: str, n: int, dtype: str = "f8", count: int = 0) -> Row:
    make, unique = STACKED[function]
    count = count or max(500, 200_000 // n**2)
    name = f"{function} {dtype} {count}x{n}x{n}"
    calls = getattr(np.linalg, function), getattr(torch.linalg, function)
    return Row("stacks", name, lambda: make(count, n, dtype), *calls, unique or (lambda x: x))


def tall(name: str, m: int, n: int, condition: float = 10) -> Row:
    call, rival = {
        "qr": (np.linalg.qr, torch.linalg.qr),
        "svd": (lambda a: np.linalg.svd(a, False), lambda a: torch.linalg.svd(a, False)),
        "svdvals": (np.linalg.svdvals, torch.linalg.svdvals),
        "pinv": (np.linalg.pinv, torch.linalg.pinv),
        "lstsq": (lambda a: np.linalg.lstsq(a, a[:, 0] + 1)[0], None),
        "scipy qr": (lambda a: scipy.linalg.qr(a, mode="economic"), None),
        "scipy svd": (lambda a: scipy.linalg.svd(a, False), None),
        "scipy lstsq": (lambda a: scipy.linalg.lstsq(a, a[:, 0] + 1)[0], None),
    }[name]
    label = f"{name} {m}x{n}, condition {condition:.0e}"
    return Row(
        "tall",
        label,
        lambda: (graded(m, n, condition),),
        call,
        rival,
        tolerance=min(1e-11 * condition, 0.01),
    )


def triangular(n: int, columns: int) -> Row:
    def make() -> tuple[np.ndarray, ...]:
        return np.linalg.cholesky(definite(1, n, "f8")[0]), normal((columns, n)).T

    def call(a: np.ndarray, b: np.ndarray) -> Any:
        return scipy.linalg.solve_triangular(a, b, lower=True)

    return Row("tall", f"scipy solve_triangular {n}, {columns} columns", make, call)


def narrow(text: str, m: int, n: int) -> Row:
    """The bits must be NumPy's."""
    call = eval(f"lambda x, row, w: {text}")
    return Row(
        "narrow",
        f"{text}, {m}x{n}",
        lambda: (normal((m, n)), normal((n,)), normal((m,))),
        call,
        tolerance=0,
    )


def rows() -> Iterator[Row]:
    sides = {
        "inv": (2, 3, 4, 6, 12, 32),
        "solve": (3, 6, 16),
        "det": (3,),
        "slogdet": (8,),
        "cholesky": (3, 8, 32),
        "qr": (4, 12),
        "eigvalsh": (3,),
        "eigh": (2, 3, 6, 12, 22),
        "svd": (2, 3, 8),
        "pinv": (4,),
    }
    yield from (stack(function, n) for function in sides for n in sides[function])
    yield from (stack("inv", 3, "f4"), stack("solve", 4, "c16"), stack("eigh", 4, "c16"))
    yield from (stack("inv", 3, count=64), stack("eigh", 3, count=2), stack("inv", 100, count=20))

    shapes = {
        "qr": [(20_000, 12), (200_000, 8), (100_000, 32), (20_000, 200)],
        "svd": [(20_000, 12), (100_000, 32)],
        "svdvals": [(80_000, 25)],
        "pinv": [(80_000, 25)],
        "lstsq": [(2000, 10), (80_000, 25), (1_000_000, 4)],
        "scipy qr": [(100_000, 32)],
        "scipy svd": [(60_000, 40)],
        "scipy lstsq": [(80_000, 25)],
    }
    yield from (tall(name, *shape) for name in shapes for shape in shapes[name])
    yield from (tall("qr", 100_000, 32, 1e6), tall("lstsq", 80_000, 25, 1e12))
    yield from (triangular(12, 20_000), triangular(40, 50_000))

    for text in "x - row", "x / row", "w[:, None] * x", "x.sum(0)", "x.sum(1)":
        yield from (narrow(text, 200_000, 3), narrow(text, 20_000, 12))
    yield narrow("x * row", 5, 3)


def is_right(row: Row, got: Any, want: Any) -> bool:
    got, want = row.unique(got), row.unique(want)
    eps = np.finfo((want[0] if isinstance(want, tuple) else want).dtype).eps
    return harness.is_close(got, want, 2000 * eps if row.tolerance is None else row.tolerance)


def timer(call: harness.Run, count: int, switch: harness.Switch = nullcontext) -> harness.Timer:
    """Of the mean of `count` calls."""

    def calls() -> None:
        for _ in range(count):
            call()

    seconds = harness.timer(calls, switch=switch)
    return lambda: seconds() / count


def cells(row: Row, args: argparse.Namespace) -> Iterator[str]:
    """The peer's time and the speed-up, for each thread count."""
    operands = row.make()
    plain = functools.partial(row.call, *operands)
    peers = [plain]
    if row.rival:
        peers.append(functools.partial(row.rival, *map(torch.from_numpy, operands)))
    for threads in args.threads:
        with harness.limited_to(threads):
            with gs.accelerate():
                result, end = plain(), time.perf_counter() + (0 if args.tiny else WARM_UP_SECONDS)
                while time.perf_counter() < end:
                    plain()
            harness.require(is_right(row, result, plain()), row.name)
            count = 1 + int(ROUND_SECONDS / timer(plain, 1)())
            ours = timer(plain, count, gs.accelerate)
            peer, gain = harness.compared([timer(x, count) for x in peers], ours, args)
        yield from (duration(peer), f"{gain:.2f}")


def main() -> None:
    parser = harness.parser(__doc__, rounds=5)
    parser.add_argument(
        "text", nargs="?", default="", help="stacks, tall, narrow or part of a name"
    )
    args = parser.parse_args()
    offered = [x for x in rows() if not args.tiny or x.name in TINY]
    if not (chosen := [x for x in offered if args.text == x.group or args.text in x.name]):
        parser.error(f"no row has {args.text!r} in its name")
    results = [(row.name, *cells(row, args)) for row in track(chosen, lambda row: row.name)]
    columns = "call", *harness.by_threads(("peer", "speed-up"), args.threads)
    harness.show(args.threads, harness.versions("scipy", "torch"), columns, results)


if __name__ == "__main__":
    main()
