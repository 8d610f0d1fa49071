"""The GPU benchmark and the probes run through on the stand-in. Their times mean nothing."""

import functools
import json
import operator
import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from support.operands import noise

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
        "__rmul__": operator.mul,
        "__matmul__": operator.matmul,
        "conj": np.conj,
    }
    for name, function in methods.items():
        monkeypatch.setattr(cupy.ndarray, name, lent(function))
    monkeypatch.setattr(cupy.ndarray, "get", lambda x: get(x))
    monkeypatch.setattr(cupy, "asarray", put)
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
    monkeypatch.setattr(cuda_cases, "random", lambda *args: whole_cupy.put(noise(*args)))
    monkeypatch.setattr(cuda_cases, "_with_torch", lambda *_: {})
    monkeypatch.setattr(cuda_cases, "Sizes", functools.partial(cuda_cases.Sizes, 9, 9, 4096, (8,)))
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
    first = list(small_benchmark.cases(small_benchmark.Sizes()))[:4]
    monkeypatch.setattr(small_benchmark, "cases", lambda _: first)
    monkeypatch.setenv("COLUMNS", "200")
    assert cuda.run(as_json=False) == 0
    monkeypatch.setattr(gs, "add", gs.subtract)
    assert cuda.run(as_json=False) == 1
    table = capsys.readouterr().out
    assert table.count("WRONG") == 3 and "small product" in table and "uncached" in table


def test_a_case_that_does_not_fit_is_skipped(small_benchmark, pretended, capsys):
    pretended.stand_in.memory.limit = 0
    assert cuda.run(as_json=True) == 0
    assert all("memory" in x["skipped"] for x in json.loads(capsys.readouterr().out)["cases"])


def test_without_a_gpu(monkeypatch, capsys):
    monkeypatch.setattr(status, "obstacle", lambda: "GPU is unavailable")
    assert cuda.run(as_json=True) == 1
    assert capsys.readouterr() == ("", "gemmsmith: cannot benchmark a GPU: GPU is unavailable\n")


def test_the_probes(whole_cupy, capsys):
    runpy.run_path(Path(__file__).parents[2] / "scripts" / "probe_cublas.py", run_name="__main__")
    found = json.loads(capsys.readouterr().out)
    assert (found["int8"]["8x4x12"], found["int8"]["5x3x7"]) == ("direct", "no algorithm")
    assert set(found["bias and activation"].values()) == {"direct"}
    assert found["special values"]["NaN through fused ReLU"] == "nan"
