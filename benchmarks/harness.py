"""What the benchmarks share: their options, the way that they take turns, and their output."""

import argparse
import contextlib
import statistics
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from importlib.metadata import version
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

import gemmsmith as gs
from gemmsmith._api.tuning.timing import best_seconds, settle
from gemmsmith._core.settings import current_settings
from gemmsmith._cpu.machine.hardware import cpu_name
from gemmsmith._tools.bench import peers
from gemmsmith._tools.cli.options import count
from gemmsmith._tools.terminal import console, counted, table

Run = Callable[[], Any]
Timer = Callable[[], float]  # runs something, and returns its seconds
Switch = Callable[[], contextlib.AbstractContextManager[object]]


def parser(description: str | None, *, rounds: int = 0) -> argparse.ArgumentParser:
    """With `rounds`, their default number, it also takes --rounds and --threads."""
    result = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    result.add_argument(
        "--tiny", action="store_true", help="only try the script: its figures mean nothing"
    )
    if rounds:
        result.add_argument("--rounds", type=count, default=rounds, help=f"default: {rounds}")
        result.add_argument(
            "--threads",
            type=thread_counts,
            default=[1],
            metavar="N[,N]",
            help="for every library; each count gets its own columns (default: 1)",
        )
    return result


def thread_counts(text: str) -> list[int]:
    return list(dict.fromkeys(map(count, text.split(","))))


@contextlib.contextmanager
def limited_to(threads: int) -> Iterator[None]:
    """It reaches only the libraries that are already loaded."""
    with peers.limited_to(threads, with_torch="torch" in sys.modules), threadpool_limits(threads):
        yield


def timer(run: Run, span: float = 0, switch: Switch = contextlib.nullcontext) -> Timer:
    """Of the quickest call in `span` seconds, or else of one call. Switching is not timed."""

    def seconds() -> float:
        with switch():
            if span:
                return best_seconds(run, span)
            start = time.perf_counter()  # timeit would stop the garbage collector
            run()
            return time.perf_counter() - start

    return seconds


def take_turns(timers: Sequence[Timer], args: argparse.Namespace) -> list[list[float]]:
    """Each timer's seconds by round, after a round that fills the caches.

    The order alternates, so that drift favours none.
    """
    times: list[list[float]] = [[] for _ in timers]
    order = list(range(len(timers)))
    for _ in range(1 if args.tiny else 1 + args.rounds):
        for index in order:
            settle()
            times[index].append(timers[index]())
        order.reverse()
    return times if args.tiny else [x[1:] for x in times]


def compared(theirs: Sequence[Timer], ours: Timer, args: argparse.Namespace) -> tuple[float, float]:
    """The quickest peer's time and the speed-up over it, as medians of the rounds."""
    *others, own = take_turns([*theirs, ours], args)
    peer = np.min(others, axis=0)
    return statistics.median(peer), statistics.median(peer / own)


def require(is_right: object, name: str) -> None:
    if not is_right:
        raise SystemExit(f"{name}: the results differ")


def is_close(got: Any, wanted: Any, tolerance: float) -> bool:
    """Relative to the largest element. A tuple or list is compared part by part."""
    if isinstance(wanted, tuple | list):
        return all(is_close(x, y, tolerance) for x, y in zip(got, wanted, strict=True))
    got, wanted = np.asarray(got), np.asarray(wanted)
    return (
        got.dtype == wanted.dtype
        and got.shape == wanted.shape
        and bool(np.abs(got - wanted).max() <= tolerance * np.abs(wanted).max())
    )


def versions(*distributions: str) -> dict[str, str]:
    """NumPy's, with the kernels that each loaded BLAS chose, and those of the packages named."""
    return peers.versions(with_torch=False) | {name: version(name) for name in distributions}


def by_threads(columns: Sequence[str], threads: Sequence[int]) -> list[str]:
    """The columns again for each thread count."""
    if len(threads) == 1:
        return list(columns)
    return [f"{name}, {counted(n, 'thread')}" for n in threads for name in columns]


def show(
    threads: Sequence[int],
    libraries: Mapping[str, str],
    columns: Sequence[str],
    rows: Iterable[Sequence[str]],
) -> None:
    """A line that says what was measured on, and then the table."""
    parts = [
        cpu_name(),
        " and ".join(counted(n, "thread") for n in threads),
        f"gemmsmith {gs.__version__} ({gs.kernels()[current_settings().kernel]})",
        *(f"{name} {text}" for name, text in libraries.items()),
    ]
    print(", ".join(parts), flush=True)
    console().print(table(columns, rows))
