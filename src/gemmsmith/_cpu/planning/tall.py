"""Plans the passes over a tall matrix. A program serves any length with the same Cut."""

from ..._core.call import Call, DType
from ..._core.operands import BIAS
from ..jit.values import Type
from ..kernels.linalg.rows import Access
from ..kernels.linalg.substitution import Substitute
from ..kernels.linalg.tall import Expand, Reduce, scratch_bytes
from ..kernels.linalg.transfer import MAX_PIECE
from ..schedule.assembly import Image, Step, Work
from ..schedule.division import useful_threads
from .request import Request

_KERNELS = {"reduce": Reduce, "expand": Expand, "substitute": Substitute}


def image_for(call: Call, request: Request) -> Image:
    """The call's inputs are the kernel's `a`, `b` and `c`, and its Tables."""
    _, kind, layouts, options, cut, cols = call.spec
    accesses = tuple(x and _access(x[0], x[1], cut.lanes) for x in layouts)
    machine, parts = request.machine, accesses[0].parts
    kernel = _KERNELS[kind](machine.family, cut.height, accesses, *options)
    is_remade = isinstance(kernel, Expand) and not kernel.has_reflectors
    blocks = cut.max_blocks if is_remade else 1
    cycles = cut.tasks * cut.max_blocks * cut.height * cols * (cols + 8) * parts**2 / 2
    work = Work(
        [Step(kernel, cut.tasks, ())],
        threads=useful_threads(machine, cycles, min(request.threads, cut.tasks)),
        private_bytes=scratch_bytes(machine.family, parts, cut.height, cols, blocks),
        cycles=cycles,
    )
    assert call.out
    return Image(call.out, work, sources=(0, 1, 2, BIAS, 3, 4))


def _access(dtype: DType, neighbours: int, lanes: int) -> Access:
    parts = 2 if dtype.kind == "c" else 1
    piece = neighbours and 1 << (neighbours * parts).bit_length() - 1
    return Access(
        Type(dtype.kind != "i", 8 * dtype.itemsize // parts), parts, min(piece, MAX_PIECE, lanes)
    )
