"""Prints the report: the verdict, the calls that we took, and those that we left."""

import collections
import re
from collections.abc import Callable
from typing import NamedTuple

from rich.console import Console

from ..terminal import UNLIMITED_WIDTH, console, counted, duration, table
from .estimate import numpys_times
from .session import Session
from .tallies import Tally, tallies_of
from .verdict import Account, has_overlap, rough, verdict

# Beyond the first few, a row must have this share of the whole time.
_MIN_ROWS, _MAX_ROWS, _MIN_SHARE = 10, 30, 0.002
_COLUMNS = "line", "entry", "shape", "dtype", "layout"
_DISPENSABLE = "layout", "algorithm", "dtype"
_MAX_OPERANDS_LENGTH = 200

_Namer = Callable[[str], str | None]


class _Row(NamedTuple):
    """A contraction's steps share one."""

    cells: tuple[str, ...]  # under _COLUMNS
    tallies: list[Tally]

    @property
    def calls(self) -> int:
        return sum(x.calls for x in self.tallies)

    @property
    def seconds(self) -> float:
        return sum(x.seconds for x in self.tallies)


def print_report(
    session: Session, subject: str, *, stderr: bool, name_of: _Namer = lambda _: None
) -> None:
    """`name_of` gives a better name for a file, if there is one."""
    tallies, whole, output = tallies_of(session.recording), session.whole, console(stderr=stderr)
    # Jupyter asks for colour, which rich takes for 80 columns. A program's stream may be anything.
    if not getattr(output.file, "isatty", bool)():
        output.width = UNLIMITED_WIDTH
    taken, left = [x for x in tallies if x.was_ours], [x for x in tallies if not x.was_ours]
    overlaps = has_overlap(sum(x.seconds for x in taken), session.recording.overlapping_seconds)
    numpys = {} if overlaps else numpys_times(taken, whole)
    for line in verdict(subject, _account(session, taken, numpys)):
        output.print(line, soft_wrap=True)
    if taken:
        _print_taken(output, _rows(taken, name_of), numpys, whole)
    if left:
        _print_left(output, _rows(left, name_of), whole)


def _account(session: Session, taken: list[Tally], numpys: dict[Tally, float]) -> Account:
    recording, spent = session.recording, session.spent
    return Account(
        whole=session.whole,
        calls=sum(x.calls for x in taken),
        ours=sum(x.seconds for x in taken),
        theirs=sum(numpys.get(x, x.seconds) for x in taken),
        unknown=sum(x.seconds for x in taken if x not in numpys),
        overlapping=recording.overlapping_seconds,
        startup=session.startup,
        planning=spent.planning,
        # Only what a call has waited for is a cost.
        compiling=min(spent.compiling, spent.planning),
        kernels=int(spent.kernels),
        abandoned=recording.abandoned_seconds,
        recording=recording.own_seconds,
        children=spent.children,
    )


def _print_taken(
    output: Console, rows: list[_Row], numpys: dict[Tally, float], whole: float
) -> None:
    def cells(row: _Row) -> tuple[str, ...]:
        algorithms = ", ".join(dict.fromkeys(x.algorithm for x in row.tallies))
        is_known = all(x in numpys for x in row.tallies)
        theirs = f"~{rough(sum(numpys[x] for x in row.tallies))}" if is_known else "?"
        return *row.cells, algorithms, f"{row.calls:,}", duration(row.seconds), theirs

    shown = _shown(rows, whole)
    output.print("\nTaken by gemmsmith:")
    columns = *_COLUMNS, "algorithm", "calls", "time", "NumPy"
    _print_table(output, columns, [cells(x) for x in shown])
    _print_rest(output, rows[len(shown) :])


def _print_left(output: Console, rows: list[_Row], whole: float) -> None:
    by_reason: dict[str | None, list[_Row]] = collections.defaultdict(list)
    for row in rows:
        by_reason[row.tallies[0].reason].append(row)
    numbers = {reason: f"({number})" for number, reason in enumerate(by_reason, 1)}
    shown = _shown(rows, whole)
    cells = [
        (*x.cells, numbers[x.tallies[0].reason], f"{x.calls:,}", duration(x.seconds)) for x in shown
    ]
    output.print(f"\nLeft to NumPy and SciPy, {_total(rows)}:")
    _print_table(output, (*_COLUMNS, "reason", "calls", "time"), cells)
    _print_rest(output, rows[len(shown) :])
    for reason, its_rows in by_reason.items():
        output.print(f"{numbers[reason]} {_total(its_rows)}: {_plain(str(reason))}", soft_wrap=True)


def _print_table(output: Console, columns: tuple[str, ...], rows: list[tuple[str, ...]]) -> None:
    """A narrow terminal loses columns before any cell is folded."""
    unlimited = output.options.update_width(UNLIMITED_WIDTH)
    for dropped in range(len(_DISPENSABLE) + 1):
        names = [x for x in columns if x not in _DISPENSABLE[:dropped]]
        cells = [[row[columns.index(x)] for x in names] for row in rows]
        shown = table(names, cells, left=names.index("calls"))
        if output.measure(shown, options=unlimited).maximum <= output.width:
            break
    output.print(shown)


def _rows(tallies: list[Tally], name_of: _Namer) -> list[_Row]:
    """Most time first."""
    groups: dict[tuple[object, ...], _Row] = {}
    for x in tallies:
        dtypes = ", ".join(dict.fromkeys(array.dtype.name for array in x.inputs))
        operands = x.operands
        if len(operands) > _MAX_OPERANDS_LENGTH:
            operands = operands[:_MAX_OPERANDS_LENGTH] + "..."
        place = f"{name}:{x.site.line}" if (name := name_of(x.site.file)) else x.site.place
        cells = tuple(map(_plain, (place, x.site.entry, operands, dtypes, x.layout)))
        groups.setdefault((x.site, cells, x.reason), _Row(cells, [])).tallies.append(x)
    return sorted(groups.values(), key=lambda row: -row.seconds)


def _shown(rows: list[_Row], whole: float) -> list[_Row]:
    count = sum(x.seconds >= _MIN_SHARE * whole for x in rows)
    return rows[: min(max(count, _MIN_ROWS), _MAX_ROWS)]


def _print_rest(output: Console, rest: list[_Row]) -> None:
    if rest:
        output.print(f"and {counted(len(rest), 'more row')}, {_total(rest)}")


def _total(rows: list[_Row]) -> str:
    calls, seconds = sum(x.calls for x in rows), sum(x.seconds for x in rows)
    return f"{counted(calls, 'call')} in {duration(seconds)}"


def _plain(text: str) -> str:
    """A file's name or a subscript may hold a line break, or a terminal's escape sequence."""
    return re.sub(r"[^ -~]", lambda x: x[0] if x[0].isprintable() else ascii(x[0])[1:-1], text)
