"""Promise 5: scratch is bounded at any size. test_edges.py checks what is read and written."""

import gc
import mmap
import sys
from pathlib import Path

import numpy as np
import pytest
from support.marks import linux_only
from support.processes import isolated, memory

import gemmsmith as gs

pytestmark = linux_only
ALLOWANCE = 64 << 20


def full(shape, dtype="float32"):
    return np.full(shape, 1, dtype)


def in_place(function, x, *args):
    return function, (x, *args), {"out": x}


# A copy or conversion of any large operand here would pass the allowance.
CALLS = {
    "wide": lambda: (gs.matmul, (full((64, 600)), full((600, 50_000))), {}),
    "long_sum": lambda: (gs.matmul, (full((8_000_000, 4)).T, full((8_000_000, 3))), {}),
    "weighted_gram": lambda: (gs.gram, (full((8_000_000, 4)),), {"weights": full(8_000_000)}),
    "widened": lambda: (
        gs.matmul,
        (full((6000, 6000), "i1"), full((6000, 40), "i1")),
        {"dtype": "i4"},
    ),
    "mixed": lambda: (gs.matmul, (full((4000, 4000), "i2"), full((4000, 20), "D")), {}),
    "swapped": lambda: (gs.matmul, (full((5000, 5000), ">f4"), full((5000, 20))), {}),
    "halves": lambda: (
        gs.matmul,
        (full((5000, 1100), "e"), full((1100, 4000), "e")),
        {"out": full((5000, 4000), "e")},
    ),
    "stack": lambda: (gs.matmul, (full((3_000_000, 3, 3)),) * 2, {"out": full((3_000_000, 3, 3))}),
    "points_in_place": lambda: in_place(gs.matmul, full((8_000_000, 3)), full((3, 3))),
    "columns_in_place": lambda: in_place(gs.matmul, full((3, 8_000_000)).T, full((3, 3))),
    "sum_in_place": lambda: in_place(gs.add, x := full((5000, 5000)), x.T),
    "bounded": lambda: (gs.matmul, (full((3500, 3500), "i8"), full((3500, 40), "i8")), {}),
    "transposed_in_place": lambda: (gs.geam, ((x := full((5000, 5000))).T,), {"out": x}),
}


@pytest.mark.slow
@isolated
def test_scratch_stays_under_64_mib_a_thread():
    for name, make in CALLS.items():
        function, args, kwargs = make()
        Path("/proc/self/clear_refs").write_text("5")  # restarts the high-water mark
        before = memory("VmRSS")
        with gs.options(threads=1):
            result = function(*args, **kwargs)
        scratch = memory("VmHWM") - before - (0 if "out" in kwargs else result.nbytes)
        assert scratch < ALLOWANCE, f"{name} took {scratch >> 20} MiB"
        del args, kwargs, result


def test_a_call_keeps_no_reference_to_its_arguments():
    a, b, out = (np.ones((5, 5)) for _ in range(3))
    alpha, dtype = float("2.5"), np.dtype("f8", metadata={})
    watched = a, b, out, alpha, dtype

    def call_in_every_way():
        gs.gemm(a, gs.conj(b), c=a, alpha=alpha, out=out, dtype=dtype)
        gs.gemm(a, b.tolist(), alpha=alpha, out=a, dtype=dtype)
        gs.plan(gs.gemm, a, b, alpha=alpha, dtype=dtype)(a, b, out=out)
        with pytest.raises(ValueError):
            gs.gemm(a, b[:2], alpha=alpha, out=out, dtype=dtype)

    call_in_every_way()
    gc.collect()
    before = [sys.getrefcount(x) for x in watched]
    for _ in range(10):
        call_in_every_way()
    gc.collect()
    assert [sys.getrefcount(x) for x in watched] == before


@pytest.mark.slow
@isolated
def test_memory_is_flat_over_a_million_calls():
    a, b = np.ones((4, 4)), np.ones((4, 4))
    plan = gs.plan(gs.gemm, a, b, c=a)

    def call(times):
        for _ in range(times):
            gs.matmul(a, b)
            gs.add(gs.adjoint(a), b)
            plan(a, b, c=a, alpha=0.5)

    call(1_000_000)  # until each shape is hot
    before = memory("VmRSS")
    call(1_000_000)
    assert memory("VmRSS") - before < 2 << 20


@pytest.mark.slow
@isolated
def test_memory_is_flat_over_100_000_shapes():
    a, b = np.ones((150, 300)), np.ones((300, 150))
    random = np.random.default_rng(0)
    # A seventh are too deep to share a program, and are planned in Python.
    indices = random.choice(60 * 60 * 300, 130_000, replace=False)
    sizes = np.transpose(np.unravel_index(indices, (60, 60, 300))) + 1

    def call(some_sizes):
        for m, n, k in some_sizes:
            assert gs.matmul(a[:m, :k], b[:k, :n])[-1, -1] == k

    call(sizes[:30_000])
    before = memory("VmRSS")
    call(sizes[30_000:])
    assert memory("VmRSS") - before < 8 << 20
    assert gs.current_context().cache_info().currsize == 1024


@isolated
def test_a_kernel_is_not_loaded_on_both_sides_of_a_large_array():
    """Code reaches its constants by 32-bit offsets, and the system fills the highest gap first."""

    def address(mapping):
        return np.frombuffer(mapping, np.uint8).ctypes.data

    a = np.ones((5, 5))
    gs.matmul(a, a)
    large = mmap.mmap(-1, 5 << 30, mmap.MAP_PRIVATE, mmap.PROT_READ)
    pages = []
    for width in range(1, 5):
        while not pages or address(pages[-1]) > address(large):
            pages.append(mmap.mmap(-1, mmap.PAGESIZE, mmap.MAP_PRIVATE))
        for page in pages[:width]:  # the only gap above the array
            page.close()
        del pages[:width]
        x = np.ones((width, 1))
        assert np.allclose(gs.plan(gs.gemm, x, x.T, activation="gelu")(x, x.T), 0.841192)
        pages.append(mmap.mmap(-1, mmap.PAGESIZE, mmap.MAP_PRIVATE))
