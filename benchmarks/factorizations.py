"""Times NumPy's and SciPy's own calls under gs.accelerate(). Needs SciPy and PyTorch.

The peer is the quicker of the plain call and PyTorch's. Each result is checked first, by its
residual or, where it is unique, against the plain call's.
"""

import argparse
import contextlib
import functools
import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg
import torch
from rich.progress import track
from threadpoolctl import threadpool_limits

import gemmsmith as gs
from gemmsmith._cpu.machine.hardware import cpu_name
from gemmsmith._tools.terminal import console, duration, table

RNG = np.random.default_rng(0)
ROUNDS = 5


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


def seconds(call: Callable[[], Any], switch: Any, count: int) -> float:
    with switch():
        start = time.perf_counter()
        for _ in range(count):
            call()
        return (time.perf_counter() - start) / count


def is_right(row: Row, got: Any, want: Any) -> bool:
    got, want = (x if isinstance(x, tuple) else (x,) for x in map(row.unique, (got, want)))

    def close(x: np.ndarray, y: np.ndarray) -> bool:
        tolerance = 2000 * np.finfo(y.dtype).eps if row.tolerance is None else row.tolerance
        return (
            x.dtype == y.dtype
            and x.shape == y.shape
            and np.abs(x - y).max() <= tolerance * np.abs(y).max()
        )

    return all(map(close, got, want))


def compared(row: Row) -> tuple[float, float]:
    """The peer's time, and the speed-up."""
    operands = row.make()
    plain = functools.partial(row.call, *operands)
    peers = [plain]
    if row.rival:
        peers.append(functools.partial(row.rival, *map(torch.from_numpy, operands)))
    with gs.accelerate():
        result, end = plain(), time.perf_counter() + 0.3
        while time.perf_counter() < end:
            plain()
    if not is_right(row, result, plain()):
        raise SystemExit(f"{row.name}: the results differ")
    count = 1 + int(0.02 / seconds(plain, contextlib.nullcontext, 1))
    pairs = [
        (
            min(seconds(x, contextlib.nullcontext, count) for x in peers),
            seconds(plain, gs.accelerate, count),
        )
        for _ in range(ROUNDS)
    ]
    return statistics.median(x for x, _ in pairs), statistics.median(x / y for x, y in pairs)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "text", nargs="?", default="", help="stacks, tall, narrow or part of a name"
    )
    parser.add_argument("--threads", type=int, default=1)
    args = parser.parse_args(argv)
    if not (chosen := [x for x in rows() if args.text == x.group or args.text in x.name]):
        parser.error(f"no row has {args.text!r} in its name")
    torch.set_num_threads(args.threads)
    results, errors = [], console(stderr=True)
    with threadpool_limits(args.threads):
        for row in track(chosen, "Timing", auto_refresh=False, console=errors, transient=True):
            peer, gain = compared(row)
            results.append((row.name, duration(peer), f"{gain:.2f}"))
    versions = f"NumPy {np.__version__}, SciPy {scipy.__version__}, PyTorch {torch.__version__}"
    print(f"{cpu_name()}, {versions}, threads {args.threads}")
    console().print(table(("call", "peer", "speed-up"), results))


if __name__ == "__main__":
    main()
