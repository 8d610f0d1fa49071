"""The kernel: takes a run of a stack, and factorizes one group of matrices after another."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ...._core.operands import WEIGHTS, C
from ...jit import records
from ...jit.builder import Builder
from ...jit.records import AT_RUN_TIME
from ...jit.values import I64, Value, minimum, select
from ...machine.families import Family
from ..abi import Frame, Stack
from ..driver import OuterAxis
from . import elimination, reflectors, spectra
from .transfer import Lanes, Stored, gather, scatter
from .workspace import Matrix, Workspace

# By the name of NumPy's gufunc. Each takes the inputs, and returns the results in its order.
ALGORITHMS: dict[str, Callable[..., Sequence[Matrix]]] = {
    "inv": lambda work, a: [elimination.inv(work, a)],
    "solve": lambda work, a, b: [elimination.solve(work, a, b)],
    "solve1": lambda work, a, b: [elimination.solve(work, a, b)],
    "det": lambda work, a: [elimination.det(work, a)],
    "slogdet": elimination.slogdet,
    "cholesky_lo": lambda work, a: [elimination.cholesky(work, a)],
    "cholesky_up": lambda work, a: [elimination.cholesky(work, a.H).H],
    "qr_r_raw": lambda work, a: [reflectors.qr(work, a)],
    "qr_reduced": lambda work, a, taus: [reflectors.q_of(work, a, taus, taus.rows)],
    "qr_complete": lambda work, a, taus: [reflectors.q_of(work, a, taus, a.rows)],
    "eigvalsh_lo": lambda work, a: spectra.eigh(work, a, has_vectors=False),
    "eigvalsh_up": lambda work, a: spectra.eigh(work, a.H, has_vectors=False),
    "eigh_lo": lambda work, a: spectra.eigh(work, a, has_vectors=True),
    "eigh_up": lambda work, a: spectra.eigh(work, a.H, has_vectors=True),
    "svd": lambda work, a: spectra.svd(work, a, has_vectors=False, is_full=False),
    "svd_s": lambda work, a: spectra.svd(work, a, has_vectors=True, is_full=False),
    "svd_f": lambda work, a: spectra.svd(work, a, has_vectors=True, is_full=True),
}


class Tasks(NamedTuple):
    count: Any = AT_RUN_TIME


class Factorize(NamedTuple):
    """The frame holds the inputs from `a` on, the results up to `out`, and the Stack as `weights`.

    A matrix that is left to LAPACK gets NaN at the start of its first result.
    """

    family: Family
    gufunc: str
    inputs: tuple[Stored, ...]
    results: tuple[Stored, ...]
    overwrites_input: bool
    lanes: int
    is_unrolled: bool

    @property
    def max_scratch_bytes(self) -> int:
        """The singular vectors of a wide matrix take the most: nine matrices in all."""
        stored = *self.inputs, *self.results
        numbers = max(9 * x.rows * x.cols + 15 * max(x.rows, x.cols) for x in stored)
        parts = 0 if self.is_unrolled else max(x.parts for x in stored)
        return (len(stored) + numbers * parts) * self.lanes * I64.size

    def generate(self, code: Builder) -> None:
        addresses = records.read(code, Frame(), code.frame).addresses
        stack = records.read(code, Stack(), addresses[WEIGHTS])
        tasks = records.read(code, Tasks(), code.params).count
        share = ((stack.count + (self.lanes - 1)) // self.lanes + (tasks - 1)) // tasks * self.lanes
        first = code.index * share
        parts = max(x.parts for x in (*self.inputs, *self.results))
        targets = *addresses[C:][: len(self.results) - 1], addresses.out
        for start in code.range(first, minimum(first + share, stack.count), self.lanes):
            work = Workspace(code, self.lanes, parts, self.is_unrolled)
            # Spare lanes repeat the last matrix.
            numbers = self._each(start) + code.constant(I64.by(self.lanes), range(self.lanes))
            last = self._each(stack.count - 1)
            numbers = select(numbers < last, numbers, last)
            sources = [Lanes(work, x) for x in self._inputs_at(code, addresses, stack, numbers)]
            for lanes, stored in zip(sources, self.inputs, strict=True):
                lanes.prefetch_after(stored)
            inputs = [gather(work, *pair) for pair in zip(self.inputs, sources, strict=True)]
            results = ALGORITHMS[self.gufunc](work, *inputs)

            verdict = work.verdict.x
            is_deferred = verdict.value.differs(0)
            with code.when(work.has_deferred()):
                flag = addresses[WEIGHTS] + Stack._fields.index("has_deferred") * I64.size
                code.store(code.integer(1), flag)
            results[0][0] -= verdict
            if self.overwrites_input:
                scatter(work, inputs[0], self.inputs[0], sources[0], is_kept=is_deferred)
            for matrix, stored, target in zip(results, self.results, targets, strict=True):
                lanes = Lanes(work, self._each(target) + numbers * stored.size)
                lanes.prefetch_after(stored)
                scatter(work, matrix, stored, lanes)
            assert work.scratch_bytes <= self.max_scratch_bytes

    def _each(self, x: Any) -> Value:
        spread: Value = x.splat(self.lanes)
        return spread

    def _inputs_at(
        self, code: Builder, addresses: Any, stack: Stack, numbers: Value
    ) -> list[Value]:
        """The addresses of the matrices with these numbers."""
        axes, size = addresses[WEIGHTS] + records.size_of(stack), records.size_of(OuterAxis())
        found = [code.variable(self._each(x)) for x in addresses[: len(self.inputs)]]
        rest = code.variable(numbers)
        for back in code.range(1, stack.axis_count):
            axis = records.read(code, OuterAxis(), axes + (stack.axis_count - back) * size)
            outer = rest.value // self._each(axis.size)
            index, rest.value = rest.value - outer * self._each(axis.size), outer
            for x, step in zip(found, axis.steps, strict=False):
                x.value += index * self._each(step)
        steps = records.read(code, OuterAxis(), axes).steps
        code.forget([*found, rest])
        return [x.value + rest.value * self._each(y) for x, y in zip(found, steps, strict=False)]
