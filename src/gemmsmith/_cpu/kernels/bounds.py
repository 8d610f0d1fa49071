"""Bounds the factors on each call, and picks the quickest kernel that those bounds allow."""

from typing import Any, NamedTuple

from ..jit import records
from ..jit.builder import Builder
from ..jit.records import AT_RUN_TIME
from ..jit.values import F64, I32, I64, Type, Value, minimum, select
from ..machine.families import Family
from .abi import Frame, Steps
from .formats import Format, decode
from .memory import Matrix, spans

SCAN_TASKS = 16  # for each factor; each leaves one word in shared scratch


_SAFE_MAGNITUDES = {32: 2.0**40, 64: 2.0**480}
# The bits of 2^-56. From there on a bfloat16 is a multiple of 2^-63, so every product, and every
# sum of products, is a multiple of the smallest normal float32.
_MIN_SAFE_BFLOAT16 = 127 - 56 << 7


class Lines(NamedTuple):
    """A factor, transposed so that its rows are dense if any are."""

    role: Any = AT_RUN_TIME
    count: Any = AT_RUN_TIME
    rows: Any = AT_RUN_TIME
    cols: Any = AT_RUN_TIME
    steps: Steps = Steps()


class MagnitudeScan(NamedTuple):
    """Stores a bound for its rows: no integer's magnitude there exceeds it by more than one.

    For floating-point numbers it stores 0 if all are so small that no sum of products could
    overflow, and otherwise 1. For bfloat16 it stores 0 if no such sum could be subnormal.
    """

    family: Family
    format: Format
    known: Lines
    safe_bits: int = 64  # of the floating-point type that the products are summed in

    def generate(self, code: Builder) -> None:
        frame, lines = (
            records.read(code, Frame(), code.frame),
            records.read(code, self.known, code.params),
        )
        address = code.load(I64, code.frame + lines.role * I64.size)
        matrix = Matrix(code, self.family, self.format, address, lines.steps.row, lines.steps.col)
        lanes = self.family.vector_bytes // self.format.size
        share = lines.rows // SCAN_TASKS + 1
        with code.when(code.round.equals(0)):
            seen = code.variable(
                code.constant(Type(False, self.format.bits, lanes * self.format.parts), 0)
            )
            for item in code.range(0, lines.count):
                for i in code.range(
                    code.index * share, minimum((code.index + 1) * share, lines.rows)
                ):
                    for j, span in spans(code, lines.cols, lanes):
                        raw = (
                            matrix.moved(item * lines.steps.batch)
                            .at(i, j)
                            .load(span, zeroes_rest=True)
                        )
                        seen.value |= self._magnitudes(raw)
            name = f"vector.reduce.or.{seen.value.type.suffix}"
            bound = code.intrinsic(name, seen.value.type.by(0), seen.value).to(I64, signed=False)
            code.store(bound, frame.shared + (lines.role * SCAN_TASKS + code.index) * I64.size)

    def _magnitudes(self, raw: Value) -> Value:
        whole, x = Type(False, self.format.bits), decode(self.family, raw, self.format)
        if self.format.is_bfloat:
            size = (x.viewed_as(I32) >> 16) & 0x7FFF
            return ((size > 0) & (size < _MIN_SAFE_BFLOAT16)).to(whole, signed=False)
        if self.format.is_float:
            size = (x.viewed_as(whole) & (1 << whole.bits - 1) - 1).viewed_as(x.type.by(0))
            return ((size < _SAFE_MAGNITUDES[self.safe_bits]) ^ 1).to(whole, signed=False)
        return x ^ (x < 0).to(whole) if self.format.kind == "i" else x


class GuardedKernel(NamedTuple):
    """A kernel, and the limits on the factors' values within which it is right."""

    max_element: Any = AT_RUN_TIME
    max_product: Any = AT_RUN_TIME  # of the two factors' largest magnitudes; 0 for no limit
    kernel: Any = AT_RUN_TIME
    tasks: Any = AT_RUN_TIME
    rounds: Any = AT_RUN_TIME
    params: Any = AT_RUN_TIME  # bytes from the first option


class Choose(NamedTuple):
    """Runs the first of its options whose limits hold. The last one has none."""

    family: Family
    options: int

    def generate(self, code: Builder) -> None:
        frame = records.read(code, Frame(), code.frame)
        bounds = []
        for role in range(2):
            seen = code.integer(0)
            for task in range(SCAN_TASKS):
                seen |= code.load(I64, frame.shared + (role * SCAN_TASKS + task) * I64.size)
            bounds.append(seen.to(F64, signed=False) + 1.0)
        size = records.size_of(GuardedKernel())
        chosen = code.integer(self.options - 1)
        for position in reversed(range(self.options - 1)):
            option = records.read(code, GuardedKernel(), code.params + position * size)
            element, product = option.max_element.to(F64), option.max_product.to(F64)
            # Rounding cannot bring a product below a limit that float64 holds exactly.
            holds = (bounds[0] * bounds[1] < product) | product.equals(0)
            chosen = select(
                holds & (bounds[0] <= element) & (bounds[1] <= element), position, chosen
            )
        option = records.read(code, GuardedKernel(), code.params + chosen * size)
        with code.when((code.index < option.tasks) & (code.round < option.rounds)):
            params = code.params + option.params
            code.call(option.kernel, code.frame, params, code.scratch, code.round, code.index)
