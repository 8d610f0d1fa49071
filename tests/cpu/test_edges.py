"""Every algorithm, family and dtype, either side of each tile and block edge, between guard pages.

After a crash, run the test again with -s: the last line names the case.
"""

import itertools
import signal

import numpy as np
import pytest
from support.algorithms import algorithms_for, blockings, check_guarded
from support.families import BEST, FAMILIES, family_in_force, tiny_caches
from support.marks import sweep
from support.operands import DTYPES, laid_out, poison, whole
from support.processes import start_python

import gemmsmith as gs


def around(*edges):
    return sorted({edge + step for edge in edges for step in (-1, 0, 1)})


# A tile is at most 12 rows high, and its width is a power of two or three times one.
ROWS = range(1, 14)
COLUMNS = around(2, 4, 6, 8, 12, 16, 24, 32, 48, 64, 128, 256)
DEPTHS = around(2, 4, 8, 16, 32, 64, 128)
BY_ROWS, BY_COLUMNS = "padded", "padded_columns"
ALONG_K = BY_ROWS, BY_COLUMNS, BY_ROWS


def check_product(m, n, k, dtype, layouts=(BY_ROWS,) * 3, **choices):
    arrays = whole((m, k), dtype), whole((k, n), dtype), poison((m, n), dtype)
    a, b, out = map(laid_out, arrays, layouts)
    return check_guarded(gs.matmul, a, b, out=out, **choices)


@sweep(("family", "dtype"), FAMILIES, DTYPES, quick=[(x, "float32") for x in FAMILIES])
def test_tiles_of_a_product(family, dtype):
    with family_in_force(family):
        for m, n, k in zip(itertools.cycle(ROWS), COLUMNS, itertools.cycle(DEPTHS)):
            assert check_product(m, n, k, dtype) >= {"direct", "blocked", "split_k"}
        for side in around(48):  # large enough for integers to be bounded
            check_product(side, side + 16, side - 8, dtype)


@sweep(("family", "dtype"), FAMILIES, DTYPES, quick=[(x, "float32") for x in FAMILIES])
def test_tiles_of_dot_products(family, dtype):
    with family_in_force(family):
        for m, n, k in zip(
            itertools.cycle(range(3, 10)), itertools.cycle(range(3, 9)), COLUMNS[3:]
        ):
            check_product(m, n, k, dtype, ALONG_K, only="dots")


@sweep(("family", "dtype"), FAMILIES, ["float32", "complex128"], quick=[])
def test_a_line_or_two_of_dot_products(family, dtype):
    with family_in_force(family):
        for m, n in (1, 1), (2, 2), (1, 9):
            for k in around(16, 512):
                check_product(m, n, k, dtype, ALONG_K)


@sweep(("family", "dtype"), FAMILIES, DTYPES, quick=[(BEST, "float32")])
def test_few_rows_and_stacks_stored_last(family, dtype):
    with family_in_force(family):
        for m, n, k in zip((1, 2, 7), around(4160), around(48), strict=True):
            check_product(m, n, k, dtype, only="few_rows")
        for count in around(4, 16, 64):
            a, b = whole((2, 3, count), dtype), whole((3, 4, count), dtype)
            arrays = a, b, poison((2, 4, count), dtype)
            a, b, out = (np.moveaxis(laid_out(x, BY_ROWS), -1, 0) for x in arrays)
            check_guarded(gs.matmul, a, b, out=out, only="across_stack")


@sweep(("family", "dtype"), FAMILIES, DTYPES, quick=[(x, "float32") for x in FAMILIES])
def test_tiles_of_a_transposed_sum(family, dtype):
    with family_in_force(family):
        for m, n in zip(COLUMNS, COLUMNS[11:] + COLUMNS[:11], strict=True):
            a, b = (
                laid_out(whole((m, n), dtype), BY_COLUMNS),
                laid_out(whole((m, n), dtype), BY_ROWS),
            )
            check_guarded(gs.add, a, b, out=laid_out(poison((m, n), dtype), BY_ROWS))


@sweep(("family", "dtype"), FAMILIES, ["float32", "complex128"], quick=[])
def test_addends_weights_and_triangles(family, dtype):
    with family_in_force(family):
        for m, n, k in (2, 3, 5), (7, 33, 9), (13, 65, 300):
            c, out = (laid_out(x((m, n), dtype), BY_ROWS) for x in (whole, poison))
            a, b = whole((m, k), dtype), whole((k, n), dtype)
            check_guarded(gs.gemm, a, b, c=c, bias=whole(n, dtype), alpha=2, beta=3, out=out)
        for n in 5, *around(32, 48):
            a, out = laid_out(whole((131, n), dtype), BY_ROWS), poison((n, n), dtype)
            check_guarded(gs.gram, a, weights=whole(131, a.real.dtype), out=laid_out(out, BY_ROWS))


@sweep(("family", "dtype"), FAMILIES, ["float32", "complex128"], quick=[])
def test_kernels_with_their_sizes_compiled_in(family, dtype):
    with family_in_force(family):
        check_product(7, 17, 5, dtype, hot=True)
        check_product(3, 5, 67, dtype, ALONG_K, hot=True)


@sweep(("dtype", "layout"), ["float32", "complex128"], [BY_ROWS, BY_COLUMNS], quick=[])
def test_this_machines_own_block_edges(dtype, layout):
    """Each axis in turn, at the length of a block and of two."""
    layouts, usual = (layout, BY_ROWS, BY_ROWS), {"mc": 29, "nc": 131, "kc": 300}
    for axis in usual:
        m, n, k = (usual | {axis: 1 << 15}).values()
        a, b = laid_out(np.ones((m, k), dtype), layout), np.ones((k, n), dtype)
        edges = {getattr(x, axis) for x in blockings(gs.matmul, a, b)} - {1 << 15}
        edges = [count * edge for edge in edges for count in (1, 2) if 1 < edge <= 4096]
        assert edges
        for size in around(*edges):
            check_product(*(usual | {axis: size}).values(), dtype, layouts)


@sweep(("family", "dtype"), FAMILIES, ["float32", "complex128", "int8"], quick=[(BEST, "float32")])
def test_many_blocks_along_every_axis(family, dtype):
    with tiny_caches(), family_in_force(family), gs.options(threads=3):
        for m, n, k in zip(around(96), around(192), around(512), strict=True):
            check_product(m, n, k, dtype)
            check_product(m, n, k, dtype, (BY_COLUMNS, BY_ROWS, BY_ROWS))
        for n, layout in itertools.product(around(1024), (BY_ROWS, BY_COLUMNS)):
            a, b = laid_out(whole((67, n), dtype), layout), whole((67, n), dtype)
            check_guarded(gs.add, a, b, out=laid_out(poison(b.shape, dtype), BY_ROWS))


def test_every_algorithm_is_among_those_swept():
    a, b, last = whole((2, 40)), whole((40, 2000)), whole((3, 3, 50)).T
    wide = whole((40, 40), "int64")
    pairs = (a, b), (last, last), (wide, wide.T)
    names = {name for args in pairs for name in algorithms_for(gs.matmul, *args)}
    assert names == {"across_stack", "blocked", "bounded", "direct", "dots", "few_rows", "split_k"}


@pytest.mark.parametrize(("end", "step"), [("low", -8), ("high", 8)])
def test_the_guards_themselves_stop_a_stray_read(end, step):
    process = start_python(
        "import numpy as np; from support.guards import Guarded\n"
        f"x = Guarded(np.ones(1), {end!r}).array\n"
        f"np.lib.stride_tricks.as_strided(x, (2,), ({step},)).sum()"
    )
    process.communicate()
    assert process.returncode in (-signal.SIGSEGV, -signal.SIGBUS)
