"""Runs the kernels that pass over a tall matrix. Each gives None if planning has failed."""

import functools
from typing import Any, NamedTuple

import numpy as np

from ... import _runtime
from ..._core.linalg import Form
from ..._core.settings import current_settings
from ..._cpu.machine.families import runnable_families
from ..._cpu.machine.model import Machine, this_machine
from ..._cpu.planning.cuts import Cut

_UNUSED = np.empty((1, 1))
_machine_of = functools.cache(this_machine)


def machine() -> Machine:
    return _machine_of(runnable_families()[current_settings().kernel])


def working_type(a: np.ndarray) -> type:
    return np.complex128 if a.dtype.kind == "c" else np.float64


def _has_run(
    kernel: str,
    options: tuple[Any, ...],
    cut: Cut,
    count: int,
    *,
    a: Any,
    b: Any,
    c: Any,
    out: Any,
) -> bool:
    """The call shows one element of each array, so that its key has no sizes or strides."""
    tables = [count, cut.tasks]
    for x in a, _UNUSED if b is None else b, out:
        tables += x.shape[1], *x.strides
    layouts = tuple([None if x is None else _layout(x, cut.lanes) for x in (a, b, out)])
    spec = "tall", kernel, layouts, options, cut, out.shape[1]
    inputs = (*[_UNUSED if x is None else x[:1, :1] for x in (a, b, c)], np.array(tables, np.int64))
    return _runtime.run_into(spec, inputs, (out[:1, :1],), True) is not None


def _layout(x: np.ndarray, lanes: int) -> tuple[Any, int]:
    """Its dtype, and how many of a row's elements lie side by side: 0 if a column's do."""
    size, (row, col) = x.itemsize, x.strides
    return x.dtype, 0 if row == size else min(x.shape[1], lanes) if col == size else 1


class Reduction(NamedTuple):
    """One pass, which has made `rows` of `source`. Both have the same R."""

    source: np.ndarray
    cut: Cut
    rows: np.ndarray  # the triangles, and then those that did not fill a block
    reflectors: np.ndarray | None


def shortened(a: np.ndarray, b: np.ndarray | None, keeps: bool) -> list[Reduction] | None:
    """Passes, each over the rows of the one before, until another would gain little."""
    passes: list[Reduction] = []
    tuned, cols = machine().tuned.tall, a.shape[1] + (0 if b is None else b.shape[1])
    while True:
        cut = Cut.of(machine(), len(a), cols, a.dtype.kind == "c")
        blocks, spare = divmod(len(a), cut.block_rows)
        triangles = cut.tasks * cut.lanes * cols
        if passes and 2 * (triangles + spare) > len(a):
            return passes
        rows, reflectors = np.empty((triangles + spare, cols), working_type(a), order="F"), None
        rows[triangles:, : a.shape[1]] = a[len(a) - spare :]
        if b is not None:
            rows[triangles:, a.shape[1] :] = b[len(a) - spare :]
        if keeps and cols > tuned.max_remade_cols:
            reflectors = np.empty((_reflector_rows(cut, blocks, cols), cut.lanes), rows.dtype)
        if not _has_run(
            "reduce", (reflectors is not None,), cut, blocks, a=a, b=b, c=reflectors, out=rows
        ):
            return None
        passes.append(Reduction(a, cut, rows, reflectors))
        a, b = rows, None


def _reflector_rows(cut: Cut, blocks: int, cols: int) -> int:
    return blocks * (cut.height + 2) * (cols + 1)


def bytes_for_q(a: np.ndarray) -> int:
    """About what the passes need, beside Q itself."""
    count, cols = max(a.shape), min(a.shape)
    cut = Cut.of(machine(), count, cols, a.dtype.kind == "c")
    vectors = 3 * cut.tasks * cols * cols  # the triangles, their Q, and the later passes
    if cols > machine().tuned.tall.max_remade_cols:
        vectors += _reflector_rows(
            cut, count // cut.block_rows + cut.tasks * cols // cut.height, cols
        )
    return int(vectors * cut.lanes * np.dtype(working_type(a)).itemsize)


def lengthened(
    passes: list[Reduction], short: np.ndarray, out: np.ndarray, is_triangular: bool
) -> np.ndarray | None:
    """Takes `Q @ x` for the Q of the last pass's rows, and gives it for the first one's source."""
    for index, (a, cut, rows, reflectors) in reversed(list(enumerate(passes))):
        long = np.empty(a.shape, rows.dtype, order="F") if index else out
        blocks, spare = divmod(len(a), cut.block_rows)
        long[len(a) - spare :] = short[len(rows) - spare :]
        options = reflectors is not None, is_triangular
        if not _has_run("expand", options, cut, blocks, a=a, b=short, c=reflectors, out=long):
            return None
        short = long
    return out


def substituted(
    matrices: dict[Form, np.ndarray], a: np.ndarray, out: np.ndarray, is_unit: bool = False
) -> np.ndarray | None:
    """Takes each row of `a` through the matrices in turn. None if a number is not finite."""
    (count, n), verdict = a.shape, np.zeros((1, 1))
    cut = Cut.of(machine(), count, n, a.dtype.kind == "c")
    dense: np.ndarray = np.array([*matrices.values()], working_type(a), order="C")
    diagonals = dense.reshape(len(dense), -1)[: len(dense) - ("full" in matrices), :: n + 1]
    diagonals[...] = 1 if is_unit else 1 / diagonals
    if count < cut.block_rows or not (np.isfinite(diagonals).all() and diagonals.all()):
        return None
    has_run = _has_run(
        "substitute", (tuple(matrices),), cut, count, a=a, b=dense[0], c=verdict, out=out
    )
    return out if has_run and not verdict[0, 0] else None
