"""Parts of one array that plainly share no byte are told apart in C."""

import numpy as np
import pytest
from support.operands import whole
from support.processes import python_functions_run_by
from support.seeds import generator

import gemmsmith as gs


@pytest.mark.parametrize(
    "parts",
    [
        lambda x: (x[:, 0], x[:, 1], x[:, 2]),
        lambda x: (x[::-1, 5], x[:, 1], x[:, 2]),
        lambda x: (x[:, :2], x[:, 4:], x[:, 2:4]),
        lambda x: (x[:, ::2], x[:, ::2], x[:, 1::2]),
        lambda x: (x[::2], x[::2], x[1::2]),
        lambda x: (x[:3, :3].T, x[3:, :3], x[1:4, 3:]),
    ],
)
def test_a_sum_of_interleaved_parts_runs_no_python(parts):
    x = whole((6, 6))
    wanted = x.copy()
    a, b, out = parts(x)
    np.add(*parts(wanted))
    gs.add(a, b, out)
    assert not python_functions_run_by(gs.add, a, b, out)
    np.testing.assert_array_equal(x, wanted)


def test_nor_does_a_product_of_blocks_of_one_matrix():
    x = whole((8, 8))
    a, b, out = x[4:, :4], x[:4, 4:], x[4:, 4:]
    for function, args in (gs.matmul, (a, b)), (gs.einsum, ("ij,jk", a, b)):
        out[:] = 0
        np.testing.assert_array_equal(function(*args, out=out), a @ b)
        assert not python_functions_run_by(function, *args, out=out)


def test_parts_that_share_a_byte_are_never_taken_to_be_apart():
    random, verdicts = generator(), set()
    memory = np.zeros(1024, np.uint8)

    def part():
        strides = random.choice([-48, 24, 48, 50, 96]), random.choice([-4, 2, 3, 4, 12])
        return np.ndarray((3, 2), np.int16, memory, random.integers(400, 460), strides)

    for _ in range(2000):
        a, out = part(), part()
        gs.geam(a, out=out)
        is_left_to_python = "run_overlapping" in python_functions_run_by(gs.geam, a, out=out)
        is_same = (a.ctypes.data, a.strides) == (out.ctypes.data, out.strides)
        assert is_left_to_python or is_same or not np.shares_memory(a, out)
        verdicts.add(is_left_to_python)
    assert verdicts == {False, True}
