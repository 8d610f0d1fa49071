"""The GPU benchmark and the probes run through on the stand-in. Their times mean nothing."""

import functools
import json
import operator
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from support.operands import whole

import gemmsmith as gs
from gemmsmith._cuda import status
from gemmsmith._tools.bench import cuda


@pytest.fixture
def whole_cupy(pretended, monkeypatch):
    """Lends CuPy, from NumPy, the little of its own arithmetic that the peers use."""
    cupy, put, get = pretended.cupy, pretended.put, pretended.get

    def lent(function):
        def method(*operands):
            arrays = (get(x) if isinstance(x, cupy.ndarray) else x for x in operands)
            return put(np.array(function(*arrays)))

        return method

    methods = {
        "__add__": operator.add,
        "__sub__": operator.sub,
        "__mul__": operator.mul,
        "__rmul__": operator.mul,
        "__matmul__": operator.matmul,
        "conj": np.conj,
    }
    for name, function in methods.items():
        monkeypatch.setattr(cupy.ndarray, name, lent(function))
    monkeypatch.setattr(cupy.ndarray, "get", lambda x: get(x))
    monkeypatch.setattr(cupy, "asarray", put)
    monkeypatch.setattr(cupy, "einsum", lambda *args, optimize: lent(np.einsum)(*args))
    monkeypatch.setattr(cupy, "empty", lambda *args: put(np.empty(*args)))
    return pretended


@pytest.fixture
def small_benchmark(whole_cupy, monkeypatch):
    from gemmsmith._tools.bench import cuda_cases

    cupy, allocate = whole_cupy.cupy, whole_cupy.cupy.cuda.alloc

    class Pointer(cupy.cuda.MemoryPointer):
        def copy_from_device_async(self, source, size):
            for pointer in (self, source):
                whole_cupy.stand_in.memory.require_live(pointer.ptr, size, 0)

    monkeypatch.setattr(cupy.cuda, "alloc", lambda size: Pointer(allocate(size).mem, 0))
    pool = SimpleNamespace(free_all_blocks=lambda: None)
    monkeypatch.setattr(cupy, "get_default_memory_pool", lambda: pool)
    monkeypatch.setattr(cuda_cases, "random", lambda *args: whole_cupy.put(whole(*args)))
    monkeypatch.setattr(cuda_cases, "_with_torch", lambda *_: {})
    monkeypatch.setattr(
        cuda_cases, "Sizes", functools.partial(cuda_cases.Sizes, 9, 9, 4096, (8,), 4)
    )
    monkeypatch.setattr(cuda, "_ROUNDS", 1)
    monkeypatch.setattr(cuda, "_BATCH_SECONDS", 0)
    return cuda_cases


@pytest.mark.slow
def test_every_case_agrees_with_its_peer(small_benchmark, capsys):
    assert cuda.run(as_json=True) == 0
    cases = json.loads(capsys.readouterr().out)["cases"]
    assert len(cases) > 30 and all(case["agrees"] for case in cases)
    for case in cases:
        for aim in case["aims"]:
            assert aim["ratio"] == case["seconds"]["gemmsmith"] / case["seconds"][aim["rival"]]


def test_a_wrong_result_fails_the_run(small_benchmark, monkeypatch, capsys):
    first = [x for x in cuda.cases() if "complex128 9" in x[0] or "small" in x[0]]
    monkeypatch.setattr(cuda, "cases", lambda: first)
    monkeypatch.setenv("COLUMNS", "200")
    assert cuda.run(as_json=False) == 0
    monkeypatch.setattr(gs, "add", gs.subtract)
    assert cuda.run(as_json=False) == 1
    table = capsys.readouterr().out
    assert table.count("WRONG") == 3 and "small product" in table and "uncached" in table


def test_an_error_costs_one_case(small_benchmark, monkeypatch, capsys):
    def fail():
        raise RuntimeError("[bold] no luck")

    chosen = [("first", fail), cuda.cases()[0]]
    monkeypatch.setattr(cuda, "cases", lambda: chosen)
    assert cuda.run(as_json=True) == 1
    first, second = json.loads(capsys.readouterr().out)["cases"]
    assert first == {"name": "first", "error": "[bold] no luck"} and second["agrees"]
    assert cuda.run(as_json=False) == 1
    assert "[bold]" in capsys.readouterr().out


def test_a_case_that_does_not_fit_is_skipped(small_benchmark, pretended, capsys):
    pretended.stand_in.memory.limit = 0
    assert cuda.run(as_json=True) == 0
    assert all("memory" in x["skipped"] for x in json.loads(capsys.readouterr().out)["cases"])


def test_without_a_gpu(monkeypatch, capsys):
    monkeypatch.setattr(status, "obstacle", lambda: "GPU is unavailable")
    assert cuda.run(as_json=True) == 1
    assert capsys.readouterr() == ("", "gemmsmith: cannot benchmark a GPU: GPU is unavailable\n")


def test_the_probes(whole_cupy, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "scripts")
    import probe_cublas

    monkeypatch.setattr(probe_cublas, "SPAN", 256)
    # The stand-in takes no unsplit stack, and is slow over the longest.
    chosen = (x for x in probe_cublas.cases() if not x[0].endswith(("unsplit", "140000", "65535")))
    found = json.loads(json.dumps({name: probe() for name, probe in chosen}))
    assert [x["agrees"] for x in found.values() if "agrees" in x] == [True] * 4
    assert "takes 2 launches" in found["a stack of 65536"]["plan"]
    assert (found["int8"]["8x4x12"], found["int8"]["5x3x7"]) == ("direct", "copied and second pass")
    routes = found["bias and activation"]
    assert routes["float16 gelu 64x64x64"] == routes["float32 None 64x64x64"] == "direct"
    assert routes["float32 relu 64x64x64"] == "second pass"
    assert "nan" in found["special values"]["inf+1j doubled by geam"]
