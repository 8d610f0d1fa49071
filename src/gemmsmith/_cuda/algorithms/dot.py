"""A product as long dot products, by a kernel of our own: made for tall-skinny `a.T @ b`.

It takes any product, so it also runs those that cuBLASLt lacks.
"""

from typing import NamedTuple

from ..._core.axes import simplify_product
from ..._core.operands import BIAS, C
from ..._core.problem import NO_OPERANDS, Problem
from ..compiler import Source
from ..draft import Candidate, Draft, Request, accumulator, like_out, runs_down
from ..driver import THREADS
from ..launches import add_finish, add_launch, source_for

# None of these numbers has been measured on a GPU; `gemmsmith bench --device` tests them.
_WIDEST_PANEL = 32  # up to here each input is read once
_WIDEST_FOR_TENSOR_CORES = 8  # past this, plain arithmetic on narrow types trails the memory
_LEAST_DEPTH = 8192  # below this, a second launch costs more than it saves
_CHUNK_BYTES = 16 << 10  # in flight for each block; two blocks cover the latency of memory
_RESIDENT_BLOCKS = 2
_BLOCKS_EACH = 2 * _RESIDENT_BLOCKS  # for each multiprocessor; narrow kernels fit more than two
# The largest register tile that leaves room for a chunk in flight, by the widest type's size.
_TILES = {4: (8, 4), 8: (4, 4), 16: (4, 2)}


class Tiling(NamedTuple):
    tile_rows: int
    tile_cols: int
    group_rows: int
    group_cols: int
    chunk: int

    @property
    def panel(self) -> tuple[int, int]:
        return self.tile_rows * self.group_rows, self.tile_cols * self.group_cols


def candidate(problem: Problem, _request: Request) -> Candidate | None:
    if not problem.b or 0 in problem.result.shape:
        return None
    problem = simplify_product(problem)
    is_narrow_type = max(x.dtype.itemsize for x in problem.factors) <= 2
    widest = _WIDEST_FOR_TENSOR_CORES if is_narrow_type else _WIDEST_PANEL
    is_skinny = max(problem.m, problem.n) <= widest and problem.k >= _LEAST_DEPTH
    reason = "gemmsmith's own kernel, which reads any dtype and strides in place."
    if is_skinny:
        reason = "The result is small and the sums are long, so memory traffic sets the pace."
    # Only the second pass writes, and by then the factors have been read.
    late = (C, BIAS)
    return Candidate("dot", is_skinny, reason, lambda draft: _build(draft, problem), late, late)


def tiling_for(problem: Problem) -> Tiling:
    dtypes = [accumulator(problem.dtype), *(x.dtype for x in problem.factors)]
    size = max(4, *(x.itemsize for x in dtypes))
    most_rows, most_cols = _TILES[size]
    tile_rows, group_rows = _split(problem.m, most_rows)
    tile_cols, group_cols = _split(problem.n, most_cols)
    width = tile_rows * group_rows + tile_cols * group_cols + bool(problem.weights)
    fitting = 1 << ((_CHUNK_BYTES // (width * size)).bit_length() - 1)
    groups = THREADS // (group_rows * group_cols)
    return Tiling(tile_rows, tile_cols, group_rows, group_cols, max(fitting, groups))


def _split(width: int, most: int) -> tuple[int, int]:
    """Lines for each thread, and threads, which are a power of two."""
    width = min(width, _WIDEST_PANEL)
    threads = 1 << (-(-width // most) - 1).bit_length()
    return -(-width // threads), threads


def source_of(problem: Problem) -> Source:
    a, b = problem.factors
    return source_for(
        "dot",
        problem.with_operands(NO_OPERANDS._replace(a=a, b=b, weights=problem.weights)),
        **{name.upper(): value for name, value in tiling_for(problem)._asdict().items()},
        A_RUNS_DEEP=runs_down(a.T, problem.k, problem.m),
        B_RUNS_DEEP=runs_down(b, problem.k, problem.n),
        IS_WEIGHTED=bool(problem.weights),
        RESIDENT_BLOCKS=_RESIDENT_BLOCKS,
    )


def _build(draft: Draft, problem: Problem) -> None:
    m, n, tiling = problem.m, problem.n, tiling_for(problem)
    rows, cols = tiling.panel
    panels = problem.count * -(-m // rows) * -(-n // cols)
    chunks = -(-problem.k // tiling.chunk)
    slices = max(1, min(chunks, _BLOCKS_EACH * draft.device.multiprocessors // panels))

    sums = like_out(accumulator(problem.dtype), problem)
    slice_bytes = problem.span(sums, m, n)[1]
    sums = sums._replace(slot=draft.reserve(slices * slice_bytes))
    bare = problem._replace(c=None, bias=None, out=sums)
    add_launch(draft, bare, source_of(problem), "dot", panels * slices, (slices, slice_bytes, 1))
    add_finish(draft, problem, sums, slices, slice_bytes)
    draft.notes += [
        f"A block sums a panel of {rows} by {cols}, in register tiles of "
        f"{tiling.tile_rows} by {tiling.tile_cols}, {tiling.chunk} terms at a time.",
        f"Slices of the depth: {slices}. A second pass adds them in a fixed order and scales them.",
    ]
