"""Products that take turns with another library's threads, against each side running alone."""

import importlib.util
import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import threadpoolctl

from ... import _runtime
from ..._api.tuning.timing import Timed, settle

SHAPES = ((128, 1536, 384), (1024, 1024, 1024))  # m, k, n in float32: about 1 ms and 10 ms
ROUNDS = 5
SPAN = 0.3  # seconds. Longer than any library spins, so that each loop reaches a steady state.


class Turns(NamedTuple):
    """Seconds for one call."""

    other: str
    product: str
    ours_alone: float
    ours_in_turn: float
    theirs_alone: float
    theirs_in_turn: float

    def as_json(self) -> dict[str, Any]:
        return self._asdict()


def _random(*shape: int) -> Any:
    return np.random.default_rng(0).standard_normal(shape)


def _numpy_dot() -> Timed:
    a = _random(300, 300)
    return lambda: np.dot(a, a)


def _numpy_solve() -> Timed:
    a = _random(400, 400)
    return lambda: np.linalg.solve(a, a[0])


def _scipy_cholesky() -> Timed:
    cholesky = importlib.import_module("scipy.linalg").cholesky
    a = _random(500, 500)
    a = np.asfortranarray(a + a.T + 500 * np.eye(500))
    return lambda: cholesky(a, check_finite=False)


def _sklearn_kmeans() -> Timed:
    points = _random(20_000, 16)
    model = importlib.import_module("sklearn.cluster").KMeans(32, max_iter=2, random_state=0)
    predict = model.fit(points).predict
    return lambda: predict(points)


def _torch_gelu() -> Timed:
    torch = importlib.import_module("torch")
    x = torch.from_numpy(_random(512, 1536)).float()
    return lambda: torch.nn.functional.gelu(x)


# Each name starts with the module that it needs.
OTHERS: dict[str, Callable[[], Timed]] = {
    "numpy.dot": _numpy_dot,
    "numpy.linalg.solve": _numpy_solve,
    "scipy.linalg.cholesky": _scipy_cholesky,
    "sklearn KMeans.predict": _sklearn_kmeans,
    "torch gelu": _torch_gelu,
}


def installed() -> list[str]:
    return [x for x in OTHERS if importlib.util.find_spec(x.split()[0].partition(".")[0])]


def measure(other: str, threads: int) -> list[Turns]:
    theirs = OTHERS[other]()
    with threadpoolctl.threadpool_limits(threads):  # only now is the library loaded
        return list(_turns(other, theirs))


def _turns(other: str, theirs: Timed) -> Iterator[Turns]:
    for m, k, n in SHAPES:
        ours = _product(m, k, n)
        rounds = [(*_loop(ours), *_loop(ours, theirs), *_loop(theirs)) for _ in range(ROUNDS)]
        alone, in_turn, theirs_in_turn, theirs_alone = map(
            statistics.median, zip(*rounds, strict=True)
        )
        yield Turns(other, f"{m}x{k}x{n}", alone, in_turn, theirs_alone, theirs_in_turn)


def _product(m: int, k: int, n: int) -> Timed:
    a, b = _random(m, k).astype(np.float32), _random(k, n).astype(np.float32)
    out = _runtime.matmul(a, b)
    return lambda: _runtime.matmul(a, b, out)


def _loop(*calls: Timed) -> list[float]:
    """Each call's mean time, for a mean counts the stalls that a best or a median would hide."""
    settle()
    for _ in ("warming up", "counting"):
        times: list[list[float]] = [[] for _ in calls]
        deadline = time.perf_counter() + SPAN
        while not times[0] or time.perf_counter() < deadline:
            for call, own in zip(calls, times, strict=True):
                start = time.perf_counter()
                call()
                own.append(time.perf_counter() - start)
    return [statistics.fmean(own) for own in times]
