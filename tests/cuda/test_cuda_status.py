"""What is said when CUDA is there, and when it is not."""

import sys

import pytest
from support.processes import run_python

from gemmsmith._cuda import status


def test_the_cpu_side_imports_nothing_for_a_gpu():
    loaded = run_python(
        "import sys, gemmsmith as gs; gs.matmul([[1.0]], [[2.0]]);"
        "heavy = 'cupy', 'cuda', 'torch', 'gemmsmith._cuda';"
        "print([x for x in sys.modules if x.startswith(heavy)])"
    )
    assert loaded == "[]"


def test_without_cupy(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    assert status.describe() == [("CUDA", f"unavailable: {status.obstacle()}")]
    assert "cuda12 and cuda13" in status.obstacle()


@pytest.mark.slow
def test_a_gpu_tensor_without_cupy_says_what_to_install():
    pytest.importorskip("torch")
    message = run_python(
        "import sys, torch, gemmsmith as gs; sys.modules['cupy'] = None\n"
        "x = torch.ones(2).as_subclass(type('OnGpu', (torch.Tensor,), {'is_cuda': True}))\n"
        "try: gs.add(x, x)\n"
        "except ImportError as error: print(error)"
    )
    assert "cupy" in message and "cuda12 or cuda13 extra" in message


def test_with_gpus(stand_in):
    rows = dict(status.describe())
    assert list(rows) == ["CuPy", "cuBLAS", "NVRTC", "GPU"] and status.obstacle() is None
    assert rows["GPU"].startswith("cuda:0 Stand-in (sm_90, 2 multiprocessors); cuda:1")
    assert not stand_in.contexts


def test_without_a_driver(stand_in, monkeypatch):
    from cupy.cuda import runtime

    def refuse():
        raise runtime.CUDARuntimeError(35)

    monkeypatch.setattr(runtime, "getDeviceCount", refuse)
    assert status.obstacle().startswith("GPU is unavailable: cudaErrorInsufficientDriver")
