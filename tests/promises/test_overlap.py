"""Promise 4: `out` may overlap any input, as if the inputs were copied first."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided
from support.algorithms import check_exact
from support.families import BEST, FAMILIES, family_in_force
from support.marks import sweep
from support.operands import LAYOUTS, laid_out, whole
from support.oracle import assert_same, expected

import gemmsmith as gs

# Where an input lies in the memory whose top left corner is `out`.
OVERLAPS = {
    "same": lambda x: x[:-1, :-1],
    "transposed": lambda x: x[:-1, :-1].T,
    "one_column_on": lambda x: x[:-1, 1:],
    "one_row_on": lambda x: x[1:, :-1],
    "reversed": lambda x: x[-2::-1, -2::-1],
    "reversed_columns": lambda x: x[-2::-1, :-1].T,
    "first_row": lambda x: np.broadcast_to(x[0, :-1], (len(x) - 1,) * 2),
    "first_column": lambda x: np.broadcast_to(x[:-1, :1], (len(x) - 1,) * 2),
}


@pytest.mark.parametrize("n", [7, 270])
@sweep(
    ("overlap", "role"),
    OVERLAPS,
    ["a", "b", "c", "bias"],
    quick=[(overlap, role) for overlap in ("same", "one_row_on") for role in "abc"],
)
def test_each_input_of_a_product(overlap, n, role):
    memory = whole((n + 1, n + 1))
    inputs = {name: whole((n, n)) for name in ("a", "b", "c")} | {role: OVERLAPS[overlap](memory)}
    check_exact(gs.gemm, inputs.pop("a"), inputs.pop("b"), **inputs, out=memory[:-1, :-1])


@sweep(("first", "second"), OVERLAPS, ["same", "transposed"], quick=[(x, "same") for x in OVERLAPS])
@pytest.mark.parametrize("n", [7, 270])
def test_both_inputs_of_a_sum(first, second, n):
    memory = whole((n + 1, n + 1))
    check_exact(
        gs.subtract, OVERLAPS[first](memory), OVERLAPS[second](memory), out=memory[:-1, :-1]
    )


@sweep(
    ("family", "dtype"),
    FAMILIES,
    ["float32", "complex128", "int8", "float16"],
    quick=[(BEST, "float32"), (BEST, "complex128")],
)
def test_a_square_matrix_transposed_in_place(family, dtype):
    with family_in_force(family), gs.options(threads=3):
        for n in 1, 5, 63, 64, 65, 131, 515:
            x = whole((n, n), dtype)
            check_exact(gs.geam, x.T, out=x)
            check_exact(gs.geam, x, gs.adjoint(x), alpha=2, beta=3, out=x)


def test_a_stack_transposed_in_place_along_any_two_axes():
    x = whole((20, 20, 20))
    for axes in (0, 2, 1), (1, 0, 2), (2, 0, 1):
        check_exact(gs.add, x, x.transpose(axes), out=x)


@sweep(("layout", "k"), LAYOUTS, [5, 1100], quick=[("rows", 1100)])
def test_an_update_in_place_in_any_layout(layout, k):
    x = laid_out(whole((37, 45)), layout)
    check_exact(gs.gemm, whole((37, k)), whole((k, 45)), c=x, beta=2, out=x)


@sweep(("width", "layout"), [3, 16, 70], ["rows", "columns"], quick=[(70, "rows"), (3, "columns")])
def test_many_points_rotated_in_place(width, layout):
    points = laid_out(whole((20_003, width)), layout)
    check_exact(gs.matmul, points, whole((width, width)), out=points)
    check_exact(gs.gemm, points, whole((width, width)), c=points, out=points)


def test_vectors_stacks_and_weights_within_out():
    a, x, stack = whole((300, 300)), whole(300), whole((500, 4, 4))
    check_exact(gs.matmul, a, x, out=x)
    check_exact(gs.matmul, x, a, out=a[7])
    check_exact(gs.matmul, stack, stack[0], out=stack)
    check_exact(gs.matmul, stack[:-1], stack[:-1], out=stack[1:])
    a = whole((40, 40))
    check_exact(gs.gram, a, out=a)
    check_exact(gs.gram, whole((40, 40)), weights=a[0], out=a)


def test_out_is_an_input_seen_as_another_type():
    x = whole((200, 200), "int64")
    check_exact(gs.add, x, x, out=x.view(np.float64))
    wide = np.zeros(40_000)
    narrow = wide.view(np.float32)[:40_000]
    narrow[:] = whole(40_000)
    check_exact(gs.geam, narrow, alpha=2, out=wide)


def test_elements_that_only_interleave():
    z = whole((90, 90), complex)
    before = z.real.copy()
    check_exact(gs.matmul, z.real, z.real, out=z.imag)
    assert_same(z.real, before)


def test_a_plan_made_without_overlap_notices_it_later():
    memory, b = whole((201, 200)), whole((200, 200))
    a = memory[:-1]
    plan = gs.plan(gs.matmul, a, b, out=np.empty_like(a))
    for function in gs.matmul, plan:
        for out in np.empty_like(a), memory[1:], a:
            memory[...] = whole(memory.shape)
            wanted = a.dot(b)
            assert_same(function(a, b, out=out), wanted)


def test_out_that_overlaps_itself_gets_one_of_the_values_written_there():
    a, b, memory = whole((300, 40)), whole((40, 50)), np.full(50, np.nan)
    gs.matmul(a, b, out=as_strided(memory, (300, 50), (0, 8)))
    assert (memory == expected(gs.matmul, a, b)).any(axis=0).all()


def test_outs_transpose_beside_another_turned_input_within_out():
    x = np.arange(10_000.0).reshape(100, 100)
    check_exact(gs.add, x.T, x[::-1].T, out=x)
