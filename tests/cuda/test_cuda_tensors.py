"""What is particular to PyTorch tensors on a GPU."""

import pickle

import pytest
from support.operands import BFLOAT16, poison, whole
from support.oracle import assert_same

import gemmsmith as gs

torch = pytest.importorskip("torch")


@pytest.mark.parametrize("dtype", ["float32", "complex128", BFLOAT16], ids=str)
def test_tensors_come_back_as_tensors(torch_gpu, dtype):
    a, b = whole((7, 5), dtype).T, whole((7, 3), dtype)
    torch_gpu.check(gs.gemm, a, b, c=whole((5, 3), dtype), alpha=2)
    torch_gpu.check(gs.subtract, a, whole((5, 7), dtype))


def test_lazy_conjugates_and_negatives(torch_gpu):
    a = whole((4, 4), "complex128")
    x = torch_gpu.put(a)
    assert_same(torch_gpu.get(gs.matmul(x.mH, x)), a.conj().T @ a)
    assert_same(torch_gpu.get(gs.matmul(gs.adjoint(x.mH), x)), a @ a)
    negated = x.conj().imag
    assert negated.is_neg()
    assert_same(torch_gpu.get(gs.add(negated, x.real)), a.real - a.imag)
    out = torch_gpu.put(poison((4, 4), "complex128"))
    gs.matmul(x, x, out=out.conj())
    assert_same(torch_gpu.get(out), (a @ a).conj())


def test_writing_bumps_the_version(torch_gpu):
    x, out = torch_gpu.put(whole((4, 4))), torch_gpu.put(whole((4, 4)))
    before = x._version, out._version
    gs.matmul(x, x, out=out)
    gs.add(x, 1, out=out)  # a number takes the way through Python
    assert (x._version, out._version) == (before[0], before[1] + 2)


def test_running_out_of_memory_raises_both_libraries_errors(torch_gpu):
    x = torch_gpu.put(whole((1, 1), "float32")).expand(2**20, 1)
    if torch_gpu.stand_in:
        torch_gpu.stand_in.memory.limit = 2**30
    with pytest.raises(torch.OutOfMemoryError, match="out of memory") as raised:
        gs.matmul(x, x.T)
    for error in (raised.value, pickle.loads(pickle.dumps(raised.value))):
        assert isinstance(error, MemoryError) and isinstance(error, torch.OutOfMemoryError)


def test_refusals(torch_gpu):
    a = whole((4, 4), "float32")
    x, half = torch_gpu.put(a), torch_gpu.put(a.astype("float16"))
    with pytest.raises(TypeError, match=r"a is torch.float32 but b is torch.float16"):
        gs.matmul(x, half)
    assert_same(torch_gpu.get(gs.matmul(x, half, dtype=torch.float32)), a @ a)
    with pytest.raises(TypeError, match="a is on cuda:0 but b is on cpu"):
        gs.matmul(x, torch.ones(4, 4))
    with pytest.raises(TypeError, match="a is a PyTorch tensor but b is not"):
        gs.matmul(x, torch_gpu.cupy.ndarray((4, 4), "f", torch_gpu.cupy.cuda.alloc(64)))
    leaf = x.detach().requires_grad_()
    with torch.no_grad():
        assert_same(torch_gpu.get(gs.matmul(leaf, x)), a @ a)
    with pytest.raises(TypeError, match="needs gradients"):
        gs.matmul(leaf, x)
