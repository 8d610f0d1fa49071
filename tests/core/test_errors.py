"""Promise 7: a bad argument is refused by name before anything is written."""

import numpy as np
import pytest

import gemmsmith as gs

A, B, Z, N = np.ones((3, 4)), np.ones((4, 5)), np.ones((3, 4), complex), np.ones((3, 5), int)
TRUE = np.ones((3, 5), bool)

# Each would write a float64 result of shape (3, 5).
WRONG_VALUES = {
    r"\(3, 4\).*\(3, 5\)": (gs.matmul, A, N, {}),
    r"at least one dimension.*\(\)": (gs.matmul, A, 2.0, {}),
    r"stacks.*\(2, 3, 4\).*\(3, 4, 5\)": (gs.matmul, np.ones((2, 3, 4)), np.ones((3, 4, 5)), {}),
    r"out has shape \(3, 5\).*\(3, 4\)": (gs.matmul, A, B[:, :4], {}),
    r"out has shape \(3, 5\).*\(3, 1\)": (gs.matmul, A, B[:, :1], {}),
    r"out has shape \(3, 5\).*\(1, 3, 5\)": (gs.matmul, A[None], B, {}),
    r"c has shape \(3, 4\)": (gs.gemm, A, B, {"c": A}),
    r"c has shape \(3, 4\), which": (gs.gemm, A, B, {"c": A, "beta": 0}),
    r"bias has shape \(3,\)": (gs.gemm, A, B, {"bias": np.ones(3)}),
    r"inner dimensions 4 and 3": (gs.gemm, A, N, {"alpha": 0}),
    r"'tanh' or None, not 'elu'": (gs.gemm, A, B, {"activation": "elu"}),
    r"fit in a float64": (gs.gemm, A, B, {"alpha": 10**400}),
    r"gram.*two dimensions.*\(4,\)": (gs.gram, A[0], {}),
    r"weights of shape \(4,\).*\(3, 4\)": (gs.gram, A, {"weights": A[0]}),
    r"300 does not fit in int8": (gs.add, N.astype("i1"), 300, {}),
    r"inhomogeneous": (gs.add, N, [[1, 2], [3]], {}),
}
WRONG_TYPES = {
    r"complex128 to float64": (gs.matmul, Z, B, {}),
    r"cannot cast a from float64 to int32": (gs.matmul, A, B, {"dtype": "int32"}),
    r"'float65' not understood": (gs.matmul, A, B, {"dtype": "float65"}),
    r"a has dtype <U": (gs.matmul, A.astype(str), B, {}),
    r"b has dtype datetime64": (gs.add, N, N.astype("M8[s]"), {}),
    r"b has dtype \[": (gs.add, N, N.view([("x", int)]), {}),
    r"None is not an array": (gs.matmul, A, None, {}),
    r"complex alpha or beta.*float64": (gs.gemm, A, B, {"alpha": 1 + 0j}),
    r"fractional alpha or beta.*int64": (gs.geam, N, N, {"beta": 0.5}),
    r"alpha must be a number, not str": (gs.gemm, A, B, {"alpha": "2"}),
    r"alpha must be a number, not NoneType": (gs.gemm, A, B, {"alpha": None}),
    r"beta must be a number, not numpy.ndarray": (gs.geam, N, N, {"beta": np.ones(1)}),
    r"activation needs a real.*int64": (gs.gemm, N[:, :3], N, {"activation": "relu"}),
    r"weights must be real": (gs.gram, A, {"weights": Z[:, 0]}),
    r"bool result": (gs.subtract, TRUE, TRUE, {}),
    r"unexpected keyword argument 'trans_a'": (gs.gemm, A, B, {"trans_a": True}),
    r"at least 2 positional": (gs.matmul, A, {}),
    r"at most 2 positional": (gs.gemm, A, B, N, {}),
    r"multiple values for argument 'out'": (gs.matmul, A, B, N, {}),
}


@pytest.mark.parametrize("message", [*WRONG_VALUES, *WRONG_TYPES])
def test_a_bad_call(message):
    function, *args, kwargs = (WRONG_VALUES | WRONG_TYPES)[message]
    out = np.zeros((3, 5))
    gs.matmul(A, B, out=np.empty_like(out))  # a neighbour's plan must not be taken
    for call in function, lambda *args, **kwargs: gs.plan(function, *args, **kwargs):
        with pytest.raises(ValueError if message in WRONG_VALUES else TypeError, match=message):
            call(*args, **kwargs, out=out)
    assert not out.any()


@pytest.mark.parametrize("out", [[[0.0] * 5] * 3, gs.conj(np.zeros((3, 5))), 0.0], ids=type)
def test_out_must_be_an_array(out):
    with pytest.raises(TypeError, match="out must be a NumPy array"):
        gs.matmul(A, B, out=out)


def test_a_cached_plan_still_notices_a_read_only_out():
    out = np.zeros((3, 5))
    gs.matmul(A, B, out=out.copy())
    out.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        gs.matmul(A, B, out=out)
    assert not out.any()


@pytest.mark.parametrize(("n", "error"), [(2**27, MemoryError), (2**40, ValueError)])
def test_a_result_too_large_for_any_machine(n, error):
    column = np.broadcast_to(1.0, (n, 1))
    for function in gs.matmul, gs.add:
        with pytest.raises(error):
            function(column, column.T)


def test_a_scalar_that_reshapes_an_operand_while_it_is_read():
    a = np.ones((4, 4))

    class Meddling:
        def __float__(self):
            a.resize((2, 4), refcheck=False)
            return 2.0

    assert gs.gemm(a, B, alpha=Meddling()).tolist() == [[8] * 5] * 2
