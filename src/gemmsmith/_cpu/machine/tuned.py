"""Every number that was found by timing, for each kind of CPU.

The classes hold the defaults. Those were measured on an AMD Zen 4 core with AVX-512, unless a
comment names another CPU. Each row of the table at the end sets only the numbers that differ for
one kind of CPU, and says where those were measured.

Sizes follow BLIS: a register tile is mr x nr, and a block is mc x nc results by kc terms. A share
is a fraction of a cache, and a slowdown raises an estimated time. Rows have set conflicts when
their stride maps them to the same sets of L1, so that they evict each other.
"""

from typing import NamedTuple

UNLIMITED = 1 << 30
# About 20 ms. Ctrl-C is noticed between tasks, even if the estimate is ten times too low.
LONGEST_TASK_CYCLES = 60_000_000


class CoreTuning(NamedTuple):
    """What the cost model assumes, in cycles. Estimates only have to rank the algorithms."""

    multiply_pipes: int = 2
    load_pipes: int = 2
    latency: int = 4  # of a multiply-add
    integer_multiply: float = 1
    int64_multiply: float = 1.5
    tile_overhead: int = 12  # to start a tile and leave its loop
    block_overhead: int = 150  # for the calls around one packed block
    small_call_overhead: int = 50  # for a product that is one call of a kernel
    small_multiplies_per_cycle: int = 16  # in such a call
    lane_sum: int = 2  # to add up the lanes of one dot product
    dot_row_overhead: int = 6  # to store a row of dot products
    vector_copy: float = 2
    element_copy: float = 1
    element_gather: float = 2.5  # an element that is found through a table, mostly in L2
    table_slowdown: float = 1.25  # for vectors or terms that are found through one
    table_entry: float = 8  # to fill in an offset of one, and later fetch it
    shuffles_per_lane: float = 0.25  # to transpose a vector in registers
    element_scatter: float = 1.5  # to store a result that does not lie along the vectors
    partial_store: float = 1.5  # to add a vector to a partial sum; a last store costs 1


class MemoryTuning(NamedTuple):
    bytes_per_cycle: float = 8  # from beyond L2
    way_bytes: int = 4096  # of L1: rows this far apart fall into the same sets
    max_cached_bytes: int = 12 << 20  # other cores take the rest of a large L3
    streams: int = 16  # rows that the hardware prefetchers follow at once
    short_row_bytes: int = 512  # neighbouring rows up to this long count as one of those streams
    # These two were measured on Intel Ice Lake.
    l2_line_cycles: float = 4  # to fetch a line for the sake of part of it
    far_run_cycles: float = 24  # to start on a short run beyond L2
    # Whether a software prefetch loads L1. If so, prefetching rows with set conflicts evicts the
    # rows in use, which cost up to a third of the speed.
    prefetches_into_l1: bool = False


class ThreadsTuning(NamedTuple):
    # With less work than this, a thread costs more in hand-over and cache misses than it saves.
    min_cycles: int = 20_000
    # Spare tasks let a quick thread make up for one that starts late or loses its core.
    max_tasks_each: int = 8
    spare_task_cycles: int = 150_000
    # Up to this many threads, one packed block each beats smaller blocks that are packed again.
    few: int = 4
    large_block_side: int = 384
    min_balance: float = 0.88  # the share of the threads' time that has work in it
    # The rest were measured on Intel Ice Lake. Each cut across one factor has the other read or
    # packed once more, which may add this fraction to the work.
    max_extra_work: float = 0.25
    about_as_quick: float = 0.93  # a finer division is preferred if it is this close to the best
    repacked_bytes_per_cycle: float = 7
    reread_bytes_per_cycle: float = 20
    l2_speedup: float = 1.75  # for a factor that fits there
    task_overhead: int = 300
    max_repacking: float = 0.1  # of the work; beyond it, threads share one copy. On AMD Zen 5


class TilesTuning(NamedTuple):
    max_mr: int = 12
    max_vectors: int = 16  # if a has a row or two; one tile across all of b gained up to 60%
    max_conflicting_mr: int = 6  # when the rows all fall into the same sets of an 8-way L1
    chained_depth: int = 64  # from this k on, a small tile keeps several independent sums
    # For small matrices, tiles of fewer rows spread out the stores and prefetches. These are the
    # most rows for a tile that is one, two, or more vectors wide.
    small_mr: tuple[int, ...] = (UNLIMITED, 6, 4)  # gained up to 12%
    small_mr_from_memory: tuple[int, ...] = (4, 3, 3)  # gained up to 100%
    transposing_gain: float = 1.1  # a small product is transposed if its estimate gains this much
    max_compiled_size: int = 512  # compiling a larger size in gains nothing
    # A symmetric result is computed as one triangle from this side and this many elements on.
    triangle_side: int = 24  # below this, tiles on the diagonal leave too little to skip
    triangle_elements: int = 4096
    triangle_share: float = 0.55  # of the whole product's arithmetic


class DirectTuning(NamedTuple):
    l2_share: float = 0.25  # for each of the blocks of a and b
    min_mc: int = 24
    unrolled_depth: int = 32
    # Whether to take only as much of k at a time as stays in L1, between the next two bounds.
    stays_in_l1: bool = False
    min_kc: int = 16
    shallow_kc: int = 64
    held_row_bytes: int = 256  # the part of a long row that is in L1 at a time
    long_row_bytes: int = 2048
    long_row_ahead: int = 0  # prefetches this far along a long row, in place of the next rows
    stack_ahead: int = 4096  # how far ahead a stack is prefetched, in bytes
    prefetches_cached_stacks: bool = False  # prefetching a stack that was in L3 lost 10%
    shallow_pass_slowdown: float = 1  # when k goes by in several passes over a result in L2
    # Each tile reads a strip of a factor again. If the strip cannot stay in this share of L1, one
    # of the slowdowns below applies, by how close its rows are and whether it stays in L2.
    l1_share: float = 1
    close_row_bytes: int = 1024
    close_rows_slowdown: float = 0.05
    in_l2_slowdown: float = 0.25
    beyond_l2_slowdown: float = 0.8


class BlockedTuning(NamedTuple):
    l2_share: float = 0.5  # for the packed block of b
    l1_rows: int = 8  # kc is such that this many rows of a fill L1. Half cost 10 to 25%
    packed_tiles: int = 16  # rows of tiles of a that are packed at a time
    narrow_tiles: int = 4  # a result with fewer tiles along a side gets a tile fitted to it
    shallow_kc: int = 64  # up to here, whole rows of the result matter more than repacking b
    packs_shallow_for_few_rows: bool = False
    min_shallow_aspect: int = 4  # n over m, from which rows count as few. Measured on AMD Zen 3
    sized_rows: int = 64  # with fewer, compiling sizes in gains even if b takes several blocks
    # Widens b's block by this factor. It then streams from L3, but a is read or copied less often.
    nc_scale: int = 1
    l3_share: float = 1 / 16  # the most for such a block, if a is not copied
    widest_tiles: int = 128
    converting_slowdown: float = 1.3  # for reading stored panels of another type


class DotsTuning(NamedTuple):
    l2_share: float = 0.25  # for the block of a, which is read again for each tile of columns
    max_tile: tuple[int, int] = (6, 8)  # rows and columns
    # A step of a tile takes at least the first of these for each load, plus the second for each.
    load_cycles: tuple[float, float] = (1.5, 0.5)
    ahead_bytes: int = 512  # of prefetching; a matrix by a vector is 10% quicker with none
    max_copied_rows: int = 12
    max_gathered_cols: int = 2
    min_depth: int = 4
    min_steps: int = 32
    # Short columns of b that are read at once. The hardware prefetches a few as one stream, and
    # eight took up to 70% longer.
    short_lines: int = 4
    short_lines_from_memory: int = 2
    # Prefetching b in storage order halved the time from memory, for columns up to this long.
    max_line_bytes: int = 2048  # on CPUs other than Zen 4, longer ones lost up to 30% by it
    max_reused_line_bytes: int = 2048  # the same, when several tiles of rows read each column
    lookahead_bytes: int = 16384
    triangle_side: int = 8
    triangle_depth: int = 512
    many_rows_slowdown: float = 1.05
    tall_slowdown: float = 0.125  # of the time spent on memory, when m exceeds n


class FewRowsTuning(NamedTuple):
    max_rows: int = 32
    very_few_rows: int = 4
    min_row_bytes: tuple[int, int] = (1024, 4096)  # of b, when a has very few rows, and otherwise
    run_bytes: int = 16384  # of each row at a time; 4096 took up to 15% longer
    max_vectors: int = 4
    single_row_vectors: int = 2  # the tile's width when a is one row; eight lost up to 10%
    is_single_row_shallow: bool = False
    prefetches: bool = True  # from memory, it gained 15 to 100%
    col_unit_tiles: int = 8
    # The slowdown applies to more rows than this, when b is cached and has set conflicts.
    max_conflicting_rows: int = 16
    conflicting_slowdown: float = 1


class PackedTuning(NamedTuple):
    """Products with a Packed, measured on an Intel Ice Lake core."""

    min_streamed_bytes: int = 128 << 10  # a larger b leaves L2 while a model's other layers run
    max_streamed_rows: int = 96  # with more, waiting for b is a small part of the time
    # Of prefetching, when a single tile reads each cache line: if the tile waits for memory, and
    # if it is kept busy widening bytes.
    ahead_bytes: tuple[int, int] = (4096, 4096)
    dot_rows: int = 4  # dot products of any m sum in the order that suits this m


class SplitKTuning(NamedTuple):
    """The slices set the order of the sums, so they suit many cores whatever the thread count."""

    max_slices: int = 64
    max_stacked_slices: int = 512  # of all the stack's products together
    ample_results: int = 1024 * 1024  # give 64 cores a block of 128 x 128 each without splitting
    ample_stack: int = 128
    # Slices are repaid if their partial results are this small a part of the factors,
    results_share: float = 1 / 64
    # or if the product takes this many cycles for each of them: fifty times what merging one does.
    cycles_per_partial: int = 100
    slowdown: float = 1.05


class SumsTuning(NamedTuple):
    max_transposed_lanes: int = 16  # a larger square would not fit the registers
    strip_rows: int = 64
    paired_side: int = 64
    small_tile: tuple[int, int] = (32, 32)
    # A strip that is transposed in registers is read across its rows, so it must stay in L2. With
    # a stride that is a multiple of this, it must stay within this many times the size of L1.
    conflicting_stride: int = 512
    conflicting_l1s: int = 4
    # Non-temporal stores skip reading `out`, which pays once it exceeds L3 divided by this. Two
    # threads share memory's bandwidth but not L3's, so they gain only at a larger size.
    streamed_l3_part: int = 5
    streamed_l3_part_on_threads: int = 3
    streamed_row_bytes: int = 1024
    aligned_row_vectors: int = 16
    # The width of a strip that is read from top to bottom, in cache lines: for elements of up to
    # four bytes, and for larger ones, where the transposed inputs share it.
    strip_lines: tuple[int, int] = (4, 2)
    # Tiles as (rows, columns), in cache lines, and the most elements along each side.
    cached_tile: tuple[int, int] = (4, 64)
    max_cached_tile: tuple[int, int] = (128, 1024)
    streamed_tile: tuple[int, int] = (16, 64)
    max_streamed_tile: tuple[int, int] = (256, 1024)
    # For one row-major and one column-major input, beyond the caches. It gained 10 to 35%.
    mixed_tile: tuple[int, int] = (4, 4)
    tiles_ahead: int = 3
    downward_tile: tuple[int, int] = (2, 4)
    # In elements, for vectors that take several visits to read a cache line. It gained 15 to 200%.
    revisiting_tile: tuple[int, int] = (128, 128)
    # Short axes are grouped until runs are this long, within L2 and beyond. Measured on Ice Lake.
    grouped_run_bytes: tuple[int, int] = (256, 2048)
    task_cols: int = 1024
    downward_task: tuple[int, int] = (1 << 14, 256)
    sized_cols: int = 64  # up to here, compiling sizes in gains
    narrow_threading: float = 4  # narrow rows need so many times the usual work for each thread


class ChainsTuning(NamedTuple):
    """Contractions of three or more operands, measured on an Intel Ice Lake core."""

    min_l2_share: float = 0.5  # smaller intermediate results are made whole
    l2_share: float = 0.125  # for the intermediate results of one slice
    over_repeated: int = 2  # and they are at least this many times what each slice reads again
    min_run_bytes: int = 1024  # of an operand, in one slice


class SearchTuning(NamedTuple):
    """Nearest neighbours, measured on an Intel Ice Lake core."""

    max_dotted_rows: int = 16  # queries; more repay packing the points
    min_dotted_depth: int = 16
    min_prefetched_depth: int = 64
    min_ordered_depth: int = 1024  # scoring such points costs more than ordering them. On Zen 5
    points_l2_share: float = 0.4  # for a packed block
    queries_l2_share: float = 2  # queries are read once for each block, so may lie in L3
    max_rows: int = 1024
    max_cols: int = 4096
    min_band_rows: int = 128  # with fewer queries each, threads share out the points instead
    min_slice_ks: int = 8  # a slice has at least this many times k points
    max_sorted_vectors: int = 32  # a longer shortlist is a heap
    hit_cycles: int = 25  # to put a point on a shortlist, for each doubling of k


class BilinearTuning(NamedTuple):
    """Products in fewer multiplications, measured on an Intel Ice Lake core."""

    # Rows by vectors of the tile that trades a third of its multiplications for additions. It
    # suits only a core whose vector adders are separate from its multiply-add pipes.
    mixed_tile: tuple[int, int] | None = None
    min_mixed_side: int = 384
    min_complex_side: int = 192
    min_integer_side: int = 64
    pair_share: float = 0.8  # the time of Winograd's pair, over that of two plain integer terms
    pack_cycles: float = 16  # for each vector of a factor
    l1_share: float = 0.75  # for a panel of integers of a
    a_l2_share: float = 0.35  # for the packed block of a
    b_l2_share: float = 0.12  # for one panel of b
    b_l3_part: int = 3  # the packed block of b takes at most L3 divided by this
    # Measured on Zen 4: for Winograd's strip of b's panels, and for the mixed tile's block of a.
    strip_l2_share: float = 0.35
    mixed_a_l2_share: float = 2


class LinalgTuning(NamedTuple):
    """Stacks of small matrices, one in each lane. Measured on AMD Zen 5, beside OpenBLAS."""

    # The time for one vector of matrices, over LAPACK's for one matrix, with a margin of a third.
    base_ratio: float = 0.5
    ratio_per_side: float = 0.13
    complex_ratio: float = 1.3
    iterative_ratio: float = 0.55  # for eigenvalues and singular values
    # For each element of a vector of matrices: a constant, and so much for each row.
    direct_cycles: tuple[float, float] = (12, 3)
    iterative_cycles: tuple[float, float] = (120, 12)
    max_paired_bytes: int = 40 << 10  # of one vector of matrices; larger pairs miss L1 too often
    # Real numbers in a matrix. Unrolling more gained under 25%, and took up to 0.5 s to compile.
    max_unrolled: int = 18
    max_unrolled_iterative: int = 9


class TallTuning(NamedTuple):
    """Factorizations of tall matrices. Measured on AMD Zen 5, beside OpenBLAS."""

    # Below any of these, LAPACK is as quick.
    min_rows: int = 512
    min_elements: int = 12_000
    min_rows_per_triangle_row: int = 5
    max_cols_per_lane: int = 32
    # Triangular solves are taken from so many right-hand sides and elements, up to this side.
    min_sides: int = 512
    min_solved: int = 8192
    max_solved_side: int = 64
    max_blocks: int = 128  # that one triangle absorbs
    min_shrinking: int = 32  # or more blocks, until a pass leaves under this share of the rows
    max_remade_cols: int = (
        64  # up to here, making the reflectors again is about as quick as storing them
    )
    min_sample: int = 10_000  # elements
    # Finding LAPACK's signs takes a fixed time, which only so much of LAPACK's work covers. That is
    # counted as rows * cols * (cols + 8), and is half as much without Q.
    signs_work: int = 2_000_000
    trial_work: int = 700  # for each element of R, in each trial of the singular vectors' signs


class PaybackTuning(NamedTuple):
    """What a better program costs to make, in seconds. Measured on AMD Zen 5, and used anywhere."""

    multiple: float = 6  # a shape runs for so many times that first
    planner_import_seconds: float = 0.08
    llvm_import_seconds: float = 0.04
    sizing_seconds: float = 0.015  # to plan, and write the IR whose length gives the rest
    kernel_seconds: float = 0.003
    line_seconds: float = 25e-6
    # How long a shape runs before the runtime first asks for each kind of program.
    warm_period_seconds: float = 0.001
    hot_period_seconds: float = 0.03


class KernelTuning(NamedTuple):
    """The same on every CPU, because the kernel generators are given no row of the table."""

    unrolled_depth: int = 8  # a known k up to this needs no loop, and b stays in registers
    packed_rows_at_once: int = 8  # several rows in flight hide more of memory's latency than one
    downward_ahead: int = 256  # bytes to prefetch, when a sum goes down an input's columns
    max_prefetched_lines: int = 64  # of a later matrix in the stack, by one tile
    # Bytes of one group of small matrices, on AMD Zen 5.
    max_prefetched_group: int = 5000
    group_lookahead: int = 4096


KERNELS = KernelTuning()


class Tuned(NamedTuple):
    measured_on: str  # of the numbers that the row sets
    core: CoreTuning = CoreTuning()
    memory: MemoryTuning = MemoryTuning()
    threads: ThreadsTuning = ThreadsTuning()
    tiles: TilesTuning = TilesTuning()
    direct: DirectTuning = DirectTuning()
    blocked: BlockedTuning = BlockedTuning()
    dots: DotsTuning = DotsTuning()
    few_rows: FewRowsTuning = FewRowsTuning()
    packed: PackedTuning = PackedTuning()
    split_k: SplitKTuning = SplitKTuning()
    sums: SumsTuning = SumsTuning()
    bilinear: BilinearTuning = BilinearTuning()
    chains: ChainsTuning = ChainsTuning()
    search: SearchTuning = SearchTuning()
    linalg: LinalgTuning = LinalgTuning()
    tall: TallTuning = TallTuning()
    across_stack_ahead: int = 1024  # bytes to prefetch; the hardware cannot follow so many streams
    across_stack_l2_part: int = 4  # all of them take at most L2 over this. Measured on Ice Lake
    closing_block_side: int = 256  # for the passes that merge slices and mirror a triangle
    bounded_min_side: int = 32  # scanning and converting cost about this many multiplications


DEFAULTS = Tuned("AMD Zen 4, or the CPU that a number's comment names")

# Its 64-bit multiply is as quick as an add, so pairs of integers gain nothing.
ZEN_4 = Tuned(
    "AMD Zen 4",
    dots=DotsTuning(max_line_bytes=32768, max_reused_line_bytes=32768),
    packed=PackedTuning(ahead_bytes=(2048, 12288)),  # gained up to 50%, and 25%
    bilinear=BilinearTuning(mixed_tile=(12, 1), pair_share=1),
)

ZEN_5 = Tuned(
    "AMD Zen 5",
    core=CoreTuning(shuffles_per_lane=0.14),  # it shuffles two whole vectors a cycle
    dots=DotsTuning(max_reused_line_bytes=32768),  # gained 20 to 40% from memory, for 8 to 16 rows
    few_rows=FewRowsTuning(conflicting_slowdown=1.8),
    sums=SumsTuning(mixed_tile=(4, 2), tiles_ahead=4),  # gained up to 20%
    bilinear=ZEN_4.bilinear._replace(
        mixed_tile=(10, 2),  # with twice the arithmetic, Zen 4's tile waits for its loads
        min_mixed_side=1200,  # at 1000 and below it lost up to 20%
        min_complex_side=384,
        strip_l2_share=0.55,  # gained 7% for complex128
    ),
)
_ZEN_5_L1 = 48 << 10  # Zen 4 has 32 KiB

# A small tile has too little arithmetic for each cache line to hide L2's latency: from there,
# AVX2's ran at half speed.
NARROW_X86 = Tuned(
    "AMD Zen 3",
    memory=MemoryTuning(prefetches_into_l1=True),
    tiles=TilesTuning(max_vectors=8, small_mr=(UNLIMITED,), small_mr_from_memory=(UNLIMITED,)),
    direct=DirectTuning(
        stays_in_l1=True,  # gained 10 to 90%
        long_row_ahead=192,  # gained up to 40%
        prefetches_cached_stacks=True,
        shallow_pass_slowdown=1.1,
        l1_share=0.75,
        close_rows_slowdown=0.1,
    ),
    blocked=BlockedTuning(
        packs_shallow_for_few_rows=True,  # longer runs of b's rows gained 10 to 20%
        nc_scale=8,  # gained up to 20%
    ),
    few_rows=FewRowsTuning(
        max_rows=8,  # beyond, `direct` won by up to 60%
        very_few_rows=1,
        single_row_vectors=4,
        is_single_row_shallow=True,
        prefetches=False,
    ),
)

# Nothing has been timed on Arm. Its tile is as small as AVX2's, so it too keeps to L1, but it
# takes none of the numbers that suit only Zen 3's prefetchers.
ARM = Tuned(
    "AMD Zen 3",
    tiles=NARROW_X86.tiles,
    direct=DirectTuning(stays_in_l1=True, l1_share=0.75),
    few_rows=FewRowsTuning(max_rows=8, single_row_vectors=4),
)

BY_FAMILY = {
    "avx512": DEFAULTS,  # Intel's cores have no row of their own
    "avx2": NARROW_X86,
    "avx": NARROW_X86,
    "sse2": NARROW_X86,
    "neon": ARM,
    "generic": NARROW_X86,
}


def tuned_for(family: str, is_amd: bool, l1: int) -> Tuned:
    if family == "avx512" and is_amd:
        return ZEN_5 if l1 >= _ZEN_5_L1 else ZEN_4
    return BY_FAMILY[family]
