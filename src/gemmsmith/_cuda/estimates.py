"""The numbers behind the planner's estimates.

None has been measured. They follow an H100's data sheet and the kernels' machine code, and lean
towards cuBLAS where it is known to be good. `gs.tune` puts a card's own times in their place.
"""

COPIED_BYTES_PER_SECOND = 3e12  # read and written
LAUNCH_SECONDS = 2.5e-6

# ---- cuBLAS ----

CUBLAS_CALL_SECONDS = 4e-6
CUBLAS_MATRIX_SECONDS = 1e-9  # for each of a stack, however small
CUBLAS_MIN_SPLIT_DEPTH = 8192  # from here a small result takes a second launch, to add slices
CUBLAS_TILE = 32  # a shorter side or depth takes as long
CUBLAS_MULTIPLICATIONS_PER_SECOND = {
    "int8": 600e12,
    "float16": 350e12,
    "bfloat16": 350e12,
    "float32": 25e12,
    "float64": 28e12,
    "complex64": 6e12,
    "complex128": 7e12,
}
# Halves whose rows or columns do not start on 16 bytes miss the quickest tensor-core kernels.
UNALIGNED_HALF_COST = 4
CUBLAS_BYTE_COST = 1.15
GEAM_BYTE_COST = 1.0

# ---- Our own kernels ----

NEST_MULTIPLICATIONS_PER_SECOND = 20e12  # of float32
DOT_MULTIPLICATIONS_PER_SECOND = 13e12
# How many of those one of each type of sum costs.
MULTIPLICATION_COSTS = {
    "bool": 1,
    "uint32": 2,
    "uint64": 8,
    "float32": 1,
    "float64": 2,
    "complex64": 4,
    "complex128": 8,
}
DOT_WIDE_BYTE_COST = 1.3  # where the result has several panels, which read short runs
DOT_BLOCK_SECONDS = 4e-9  # to add up its threads' sums
TILED_BYTE_COST = 1.05  # of a transposed sum
SCATTERED_ELEMENT_BYTES = 10  # what a sum's element costs at least, if it is loaded alone

# A nest's kernel is compiled for one shape, so it must save this much on a call to be worth it.
NEST_MIN_SAVING_SECONDS = 10e-6
# Its costs are in bytes: as many as a copy moves in the same time.
BYTES_PER_TURN = 1024  # starting a block, or passing its barriers
BYTES_PER_RUN = 32  # breaking off one run of global memory for another
CACHED_BYTE_COST = 0.4  # of a byte that another block has already read
LARGER_BOX_TRAFFIC = (
    0.8  # it must move no more than this share, since fewer blocks then run at once
)
MIN_PARALLEL_SUMS = 192
SERIAL_INSTRUCTION_CYCLES = 0.3
TURN_SECONDS = 1e-6  # that a block waits for its loads
MULTIPROCESSORS = 132
