"""Tables and progress bars. Markup is off, so paths and typed shapes print as they are."""

import argparse
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeAlias, TypeVar

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

Item = TypeVar("Item")
Subparsers: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"

UNLIMITED_WIDTH = 1000  # a file or pipe has no width, and its readers want whole lines


class _Console(Console):
    def on_broken_pipe(self) -> None:
        raise BrokenPipeError  # rich would exit with 1, which here means a wrong result


def console(*, stderr: bool = False) -> Console:
    result = _Console(
        stderr=stderr, markup=False, emoji=False, highlight=False, force_jupyter=False
    )
    if not result.is_terminal:
        result.width = UNLIMITED_WIDTH
    return result


def table(columns: Sequence[str], rows: Iterable[Sequence[str | Text]], *, left: int = 1) -> Table:
    """The first `left` columns hold words, and the rest figures."""
    result = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for position, name in enumerate(columns):
        result.add_column(name, justify="left" if position < left else "right", overflow="fold")
    for row in rows:
        result.add_row(*row)
    return result


def progress_bar() -> Progress:
    """Redrawn only when told to: a drawing thread would disturb what is being timed."""
    errors = console(stderr=True)
    return Progress(
        BarColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.description}", markup=False),
        console=errors,
        auto_refresh=False,
        transient=True,
        disable=not errors.is_terminal,
    )


def track(items: Sequence[Item], label: Callable[[Item], str]) -> Iterator[Item]:
    with progress_bar() as bar:
        task = bar.add_task("", total=len(items))
        for done, item in enumerate(items):
            bar.update(task, completed=done, description=label(item), refresh=True)
            yield item


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def duration(seconds: float) -> str:
    for unit, size in (("s", 1), ("ms", 1e-3), ("us", 1e-6)):
        if seconds >= 0.9995 * size:
            return f"{seconds / size:.{max(3, len(str(round(seconds / size))))}g} {unit}"
    return f"{seconds * 1e9:.3g} ns"
