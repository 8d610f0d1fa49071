"""`gpu` and `any_gpu` run a test on the stand-in and, under `pytest -m gpu`, on a real GPU."""

import functools
import shutil

import numpy as np
import pytest

import gemmsmith as gs
from gemmsmith._core.tuning_file import Choice
from gemmsmith._cuda import status

pytest.register_assert_rewrite("gpus", "stand_in")
_obstacle = functools.cache(status.obstacle)


@functools.cache
def _missing_library():
    rows = status.describe()
    return next((f"{k} is {v}" for k, v in rows if k != "GPU" and "unavailable" in v), None)


@pytest.fixture
def libraries():
    """CuPy, cuBLAS and NVRTC, none of which needs a GPU in order to load."""
    if reason := _missing_library():
        pytest.skip(reason)


@pytest.fixture
def context():
    with gs.Context() as fresh:
        yield fresh


@pytest.fixture
def stand_in(libraries, context, monkeypatch):
    if not shutil.which("g++"):
        pytest.skip("the stand-in builds kernels with g++")
    from stand_in import StandIn

    return StandIn(monkeypatch)


@pytest.fixture
def prefer(libraries, monkeypatch):
    """Puts an algorithm first wherever it applies, as tuning would, whatever the estimates say."""
    from gemmsmith._cuda import saved

    def prefer(name):
        def with_choice(request, _key):
            return request if request.is_forced else request._replace(choice=Choice(name, ""))

        monkeypatch.setattr(saved, "with_saved_choice", with_choice)

    return prefer


@pytest.fixture
def sparse_on_gpu(pretended, tmp_path):
    """Makes int8 arrays that take no memory until they are written: on the host, and on the GPU."""
    cupy, held = pretended.cupy, []

    def make(shape):
        host = np.memmap(tmp_path / f"sparse{len(held)}", "int8", "w+", shape=shape)
        held.append(memory := pretended.stand_in.memory.lend(host))
        owned = cupy.cuda.UnownedMemory(memory.address, memory.size, host, 0)
        return host, cupy.ndarray(shape, "int8", cupy.cuda.MemoryPointer(owned, 0))

    return make


def _gpu(request, monkeypatch):
    from gpus import CuPyGpu, TorchGpu

    library, _, place = request.param.partition(" on ")
    if place == "gpu" and (reason := _obstacle()):
        pytest.skip(reason)
    stand_in = None if place == "gpu" else request.getfixturevalue("stand_in")
    return CuPyGpu(stand_in) if library == "cupy" else TorchGpu(stand_in, monkeypatch)


def _places(*names):
    real = (pytest.param(f"{name} on gpu", marks=pytest.mark.gpu) for name in names)
    return [*(f"{name} on stand-in" for name in names), *real]


@pytest.fixture(params=_places("cupy"))
def gpu(request, context, monkeypatch):
    return _gpu(request, monkeypatch)


@pytest.fixture(params=_places("torch"))
def torch_gpu(request, context, monkeypatch):
    return _gpu(request, monkeypatch)


@pytest.fixture(params=_places("cupy", "torch"))
def any_gpu(request, context, monkeypatch):
    return _gpu(request, monkeypatch)


@pytest.fixture(params=["cupy on stand-in"])
def pretended(request, context, monkeypatch):
    """For tests that look inside the stand-in, or make it misbehave."""
    return _gpu(request, monkeypatch)
