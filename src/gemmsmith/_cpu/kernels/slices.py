"""Runs a chain of kernels on one slice after another, so that intermediate results stay cached."""

from typing import Any, NamedTuple

from ..._core.operands import Operands
from ..jit import records
from ..jit.builder import Builder
from ..jit.records import AT_RUN_TIME
from ..jit.values import I64, Value, minimum, select
from ..machine.families import Family
from .abi import Base, Frame


class Place(NamedTuple):
    """Where an operand of one step lies."""

    base: Any = AT_RUN_TIME  # a Base, or an operand of the contraction counted from FIRST_OPERAND
    offset: Any = AT_RUN_TIME
    per_slice: Any = AT_RUN_TIME
    per_task: Any = AT_RUN_TIME


class Entry(NamedTuple):
    """One round of one step of one kernel."""

    kernel: Any = AT_RUN_TIME
    tasks: Any = AT_RUN_TIME
    round: Any = AT_RUN_TIME
    params: Any = AT_RUN_TIME  # bytes from the start of this kernel's own
    shared: Any = AT_RUN_TIME  # where its shared scratch lies in the thread's
    places: Operands[Place] = Operands.filled(Place())  # by role


class SlicesParams(NamedTuple):
    slices: Any = AT_RUN_TIME
    slices_each: Any = AT_RUN_TIME  # for one task
    slices_a_round: Any = AT_RUN_TIME  # of those
    intermediates: Any = AT_RUN_TIME  # where they start in the thread's scratch
    entries: Any = AT_RUN_TIME  # that many Entry records follow, and then their parameters


class Slices(NamedTuple):
    """Its frame's `a` is the contraction's table of base addresses."""

    family: Family

    def generate(self, code: Builder) -> None:
        frame, run = (
            records.read(code, Frame(), code.frame),
            records.read(code, SlicesParams(), code.params),
        )
        start = code.index * run.slices_each
        end = minimum(start + run.slices_each, run.slices)
        first = start + code.round * run.slices_a_round
        for slice_ in code.range(first, minimum(first + run.slices_a_round, end)):

            def address(place: Place, slice_: Any = slice_) -> Value:
                listed = code.load(I64, frame.addresses.a + place.base * I64.size)
                base = select(
                    place.base.equals(Base.PRIVATE), code.scratch + run.intermediates, listed
                )
                moved: Value = place.offset + place.per_slice * slice_ + place.per_task * code.index
                return base + moved

            for index in code.range(0, run.entries):
                offset = records.size_of(SlicesParams()) + index * records.size_of(Entry())
                entry = records.read(code, Entry(), code.params + offset)
                own = frame._replace(
                    addresses=entry.places.map(address), shared=code.scratch + entry.shared
                )
                spilled, params = records.spill(code, own), code.params + entry.params
                for task in code.range(0, entry.tasks):
                    code.call(entry.kernel, spilled, params, code.scratch, entry.round, task)
