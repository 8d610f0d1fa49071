"""Every number that was found by timing, for each kind of CPU.

The defaults were measured on an AMD Zen 4 core with AVX-512. The table at the end says how the
other kinds differ, and where that was measured. Sizes follow BLIS: a register tile is mr x nr,
and a block is mc x nc results by kc terms.
"""

from typing import NamedTuple

UNLIMITED = 1 << 30


class Core(NamedTuple):
    """What the cost model assumes, in cycles. Estimates only have to rank the algorithms."""

    multiply_pipes: int = 2
    load_pipes: int = 2
    latency: int = 4  # of a multiply-add
    integer_multiply: float = 1
    int64_multiply: float = 1.5
    tile_overhead: int = 12  # to start a tile and leave its loop
    block_overhead: int = 150  # for the calls around one packed block
    vector_copy: float = 2
    element_copy: float = 1
    element_gather: float = 2.5  # through tables of offsets, and mostly from L2
    shuffles_per_lane: float = 0.25  # to transpose a vector in registers
    element_scatter: float = 1.5  # to store a result that does not lie along the vectors
    partial_store: float = 1.5  # to add a vector to a partial sum; a last store costs 1


class Memory(NamedTuple):
    bytes_per_cycle: float = 8  # from beyond L2
    way_bytes: int = 4096  # of L1: rows this far apart fall into the same sets
    max_cached_bytes: int = 12 << 20  # other cores take the rest of a large L3
    streams: int = 16  # rows that the hardware prefetchers follow at once
    short_row_bytes: int = 512  # up to here, they follow neighbouring rows as one stream
    # Then prefetched rows that share sets with the ones in use evict them, at up to a third's cost.
    prefetches_into_l1: bool = False


class Threads(NamedTuple):
    # With less than this each, a thread costs more in hand-over and cache misses than it saves.
    min_cycles: int = 20_000
    # Spare tasks let a quick thread make up for one that starts late or loses its core.
    max_tasks_each: int = 8
    spare_task_cycles: int = 150_000
    # Up to this many threads, one packed block each beats smaller blocks that are packed again.
    few: int = 4
    large_block_side: int = 384
    min_balance: float = 0.88  # the share of the threads' time that has work in it
    # Each cut across one factor reads the other once more. Measured on an Intel Ice Lake core.
    max_extra_work: float = 0.25
    repacked_bytes_per_cycle: float = 7
    reread_bytes_per_cycle: float = 20
    l2_speedup: float = 1.75  # for a factor that fits there
    task_overhead: int = 300


class Tiles(NamedTuple):
    max_mr: int = 12
    max_vectors: int = 16  # for a row or two; covering b's rows in one tile gained up to 60%
    max_conflicting_mr: int = 6  # when the rows all fall into the same sets of an 8-way L1
    chained_depth: int = 64  # a shorter sum hides its latency behind the next tile instead
    # Lower tiles spread out the stores and prefetches of small matrices. By vectors in the tile:
    small_mr: tuple[int, ...] = (UNLIMITED, 6, 4)  # gained up to 12%
    small_mr_from_memory: tuple[int, ...] = (4, 3, 3)  # gained up to 100%
    turning_gain: float = 1.1  # a small product is transposed if its estimate gains this much
    triangle_side: int = 24  # below this, tiles on the diagonal leave too little to skip
    triangle_elements: int = 4096
    triangle_share: float = 0.55  # of the whole product's arithmetic


class Direct(NamedTuple):
    l2_share: float = 0.25  # for each of the blocks of a and b
    min_mc: int = 24
    unrolled_depth: int = 32
    # Takes only as much of k at a time as stays in L1, between these bounds.
    stays_in_l1: bool = False
    min_kc: int = 16
    shallow_kc: int = 64
    held_row_bytes: int = 256  # of a long row, about what a few neighbouring tiles read
    long_row_bytes: int = 2048
    long_row_ahead: int = 0  # prefetches this far along a long row, in place of the next rows
    stack_ahead: int = 4096
    prefetches_cached_stacks: bool = False  # prefetching a stack that was in L3 lost 10%
    grouped_slowdown: float = 1.25  # for a factor whose terms are found through a table
    shallow_pass_slowdown: float = 1  # each pass goes down the result's columns, in L2
    # Going down a strip again and again is slower if the strip cannot stay in this share of L1.
    l1_share: float = 1
    close_row_bytes: int = 1024
    close_rows_slowdown: float = 0.05
    in_l2_slowdown: float = 0.25
    beyond_l2_slowdown: float = 0.8


class Blocked(NamedTuple):
    l2_share: float = 0.5  # for the packed block of b
    l1_rows: int = 8  # kc is such that this many rows of a fill L1. Half cost 10 to 25%
    packed_tiles: int = 16  # of a, at a time
    narrow_tiles: int = 4  # a result with fewer tiles along a side gets a tile fitted to it
    shallow_kc: int = 64  # up to here, whole rows of the result matter more than repacking b
    packs_shallow_for_few_rows: bool = False
    # A wider block of b streams from L3, and a is then copied or fetched from memory less often.
    nc_scale: int = 1
    l3_share: float = 1 / 16  # the most for such a block, if a is not copied
    widest_tiles: int = 128
    converting_slowdown: float = 1.3  # for reading stored panels of another type


class Dots(NamedTuple):
    l2_share: float = 0.25  # for the rows of a, which each few columns of b meet again
    ahead_bytes: int = 512  # a matrix by a vector is 10% quicker without
    max_copied_rows: int = 12
    max_gathered_cols: int = 2
    min_depth: int = 4
    min_steps: int = 32
    # The hardware follows a few short lines as one stream. Eight took up to 70% longer.
    short_lines: int = 4
    short_lines_from_memory: int = 2
    # Asking for b in storage order halved the time from memory, for columns up to this long.
    max_line_bytes: int = 2048  # longer ones lost up to 30% by it, except on Zen 4
    max_reused_line_bytes: int = 2048  # the same limit, when several tiles of rows meet each column
    lookahead_bytes: int = 16384
    triangle_side: int = 8
    triangle_depth: int = 512
    many_rows_slowdown: float = 1.05
    tall_slowdown: float = 0.125  # of memory's time, when a is the long factor
    copy_overhead: int = 100


class FewRows(NamedTuple):
    max_rows: int = 32
    very_few_rows: int = 4
    min_row_bytes: int = 1024  # for very few rows; four times this for more
    run_bytes: int = 16384  # of each row at a time; 4096 took up to 15% longer
    max_vectors: int = 4
    single_row_vectors: int = 2  # keeps each row's stream steady, and beat eight by up to 10%
    is_single_row_shallow: bool = False
    prefetches: bool = True  # from memory, it gained 15 to 100%
    col_unit_tiles: int = 8
    # For more rows than this, when b is cached and its rows fall into the same sets.
    max_conflicting_rows: int = 16
    conflicting_slowdown: float = 1


class Stored(NamedTuple):
    """Products with a Packed, measured on an Intel Ice Lake core."""

    min_streamed_bytes: int = 128 << 10  # with other layers in between, it has left L2
    max_streamed_rows: int = 96  # with more, waiting for b is a small part of the time
    ahead_bytes: int = 4096  # when a single tile reads each line
    dot_rows: int = 4  # dot products keep to the order that suits this many rows


class SplitK(NamedTuple):
    """The slices set the order of the sums, so they suit many cores whatever the thread count."""

    max_slices: int = 64
    max_stacked_slices: int = 512  # of all the stack's products together
    ample_results: int = 1024 * 1024  # give 64 cores a block of 128 x 128 each without splitting
    ample_stack: int = 128
    # Slices are repaid if their partial results are this small a part of the factors,
    results_share: float = 1 / 64
    # or if merging them, at this many cycles an element, is this small a part of the product.
    merge_cycles: float = 2
    merge_share: float = 0.02
    overhead_cycles: int = 500
    slowdown: float = 1.05


class Sums(NamedTuple):
    max_transposed_lanes: int = 16  # a larger square would not fit the registers
    strip_rows: int = 64
    paired_side: int = 64
    small_tile: tuple[int, int] = (32, 32)
    # Strips that are transposed in registers are walked against the grain, so must stay cached.
    conflicting_stride: int = 512
    conflicting_l1s: int = 4
    # Streaming skips reading `out`, which pays once it is this large a part of L3. Two threads
    # share memory's bandwidth but not L3's, so they gain later.
    streamed_l3_part: int = 5
    streamed_l3_part_on_threads: int = 3
    streamed_row_bytes: int = 1024
    aligned_row_vectors: int = 16
    # Tiles as (rows, columns), in cache lines, and the most elements along each side.
    cached_tile: tuple[int, int] = (4, 64)
    max_cached_tile: tuple[int, int] = (128, 1024)
    streamed_tile: tuple[int, int] = (16, 64)
    max_streamed_tile: tuple[int, int] = (256, 1024)
    # For inputs that are stored both ways, beyond the caches. It gained 10 to 35%.
    mixed_tile: tuple[int, int] = (4, 4)
    tiles_ahead: int = 3
    downward_tile: tuple[int, int] = (2, 4)
    revisiting_tile: tuple[int, int] = (128, 128)  # in elements; it gained 15 to 200%
    # Short axes are grouped until runs are this long, within L2 and beyond. Measured on Ice Lake.
    grouped_run_bytes: tuple[int, int] = (256, 2048)
    grouped_tile: tuple[int, int] = (16, 16)
    task_cols: int = 1024
    downward_task: tuple[int, int] = (1 << 14, 256)
    sized_cols: int = 64  # up to here, compiling sizes in gains


class Chains(NamedTuple):
    """Contractions of three or more operands, measured on an Intel Ice Lake core."""

    min_l2_share: float = 0.5  # smaller intermediate results are made whole
    l2_share: float = 0.125  # for the intermediate results of one slice
    over_repeated: int = 2  # they are at least this many times what every slice reads again
    l2_line_cycles: float = 4  # to fetch a line for the sake of part of it
    far_run_cycles: float = 24  # to start on a short run beyond L2
    min_run_bytes: int = 1024  # of an operand, in one slice


class Search(NamedTuple):
    """Nearest neighbours, measured on an Intel Ice Lake core."""

    max_dotted_rows: int = 16  # more queries repay packing the points
    min_dotted_depth: int = 16
    min_prefetched_depth: int = 64
    points_l2_share: float = 0.4  # for a packed block
    queries_l2_share: float = 2  # they stream past it, so may lie in L3
    max_rows: int = 1024
    max_cols: int = 4096
    min_band_rows: int = 128  # with fewer queries each, threads share out the points instead
    min_slice_ks: int = 8  # a slice has at least this many times k points
    max_sorted_vectors: int = 32  # a longer shortlist is a heap
    hit_cycles: int = 25  # for each doubling of k


class Bilinear(NamedTuple):
    """Products in fewer multiplications, measured on an Intel Ice Lake core."""

    # Rows by vectors, for a core whose vector adders are idle beside its multiply-add pipes.
    mixed_tile: tuple[int, int] | None = None
    min_mixed_side: int = 384
    min_complex_side: int = 192
    min_integer_side: int = 64
    pair_share: float = 0.8  # of the time that two integer multiplications take
    pack_cycles: float = 16  # for each vector of a factor
    l1_share: float = 0.75  # for a panel of integers of a
    a_l2_share: float = 0.35  # for the packed block of a
    b_l2_share: float = 0.12  # for one panel of b
    # Measured on Zen 4: Winograd's strip of b, and the block of a that passes the mixed tile's.
    strip_l2_share: float = 0.35
    mixed_a_l2_share: float = 2


class Tuned(NamedTuple):
    measured_on: str
    core: Core = Core()
    memory: Memory = Memory()
    threads: Threads = Threads()
    tiles: Tiles = Tiles()
    direct: Direct = Direct()
    blocked: Blocked = Blocked()
    dots: Dots = Dots()
    few_rows: FewRows = FewRows()
    stored: Stored = Stored()
    split_k: SplitK = SplitK()
    sums: Sums = Sums()
    bilinear: Bilinear = Bilinear()
    chains: Chains = Chains()
    search: Search = Search()
    across_stack_ahead: int = 1024  # bytes; it has more streams than the hardware follows
    bounded_min_side: int = 32  # scanning and converting cost about this many multiplications


# Its 64-bit multiply is as quick as an add, so pairs of integers gain nothing.
ZEN_4 = Tuned(
    "AMD Zen 4",
    dots=Dots(max_line_bytes=32768, max_reused_line_bytes=32768),
    bilinear=Bilinear(mixed_tile=(12, 1), pair_share=1),
)

ZEN_5 = Tuned(
    "AMD Zen 5",
    dots=Dots(max_reused_line_bytes=32768),  # gained 20 to 40% from memory, for 8 to 16 rows
    few_rows=FewRows(conflicting_slowdown=1.8),
    sums=Sums(mixed_tile=(4, 2), tiles_ahead=4),  # gained up to 20%
    bilinear=ZEN_4.bilinear._replace(
        mixed_tile=(10, 2),  # with twice the arithmetic, Zen 4's tile waits for its loads
        min_mixed_side=1200,  # at 1000 and below it lost up to 20%
        min_complex_side=384,
        strip_l2_share=0.55,  # gained 7% for complex128
    ),
)
_ZEN_5_L1 = 48 << 10  # Zen 4 has 32 KiB

# Its adders share their pipes with the multipliers. What is not set here is as on Zen 4.
INTEL_AVX512 = Tuned("Intel Ice Lake")

# A small tile does too little with each cache line to wait for L2: AVX2's ran at half speed.
NARROW_X86 = Tuned(
    "AMD Zen 3",
    memory=Memory(prefetches_into_l1=True),
    tiles=Tiles(max_vectors=8, small_mr=(UNLIMITED,), small_mr_from_memory=(UNLIMITED,)),
    direct=Direct(
        stays_in_l1=True,  # gained 10 to 90%
        long_row_ahead=192,  # gained up to 40%
        prefetches_cached_stacks=True,
        shallow_pass_slowdown=1.1,
        l1_share=0.75,
        close_rows_slowdown=0.1,
    ),
    blocked=Blocked(
        packs_shallow_for_few_rows=True,  # longer runs of b's rows gained 10 to 20%
        nc_scale=8,  # gained up to 20%
    ),
    few_rows=FewRows(
        max_rows=8,  # beyond, `direct` won by up to 60%
        very_few_rows=1,
        single_row_vectors=4,
        is_single_row_shallow=True,
        prefetches=False,
    ),
)

# Nothing has been timed on Arm. Its tile is as small as AVX2's, so it too keeps to L1, but it
# takes none of the rules that answer Zen 3's prefetchers.
ARM = Tuned(
    "no Arm CPU",
    tiles=NARROW_X86.tiles,
    direct=Direct(stays_in_l1=True, l1_share=0.75),
    few_rows=FewRows(max_rows=8, single_row_vectors=4),
)

BY_FAMILY = {
    "avx512": INTEL_AVX512,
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
