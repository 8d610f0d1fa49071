"""`gs.tune` on a GPU. The races are rigged, so nothing here depends on a clock."""

import json

import numpy as np
import pytest
from support.commands import own_tuning_file
from support.operands import laid_out, poison, whole
from support.oracle import assert_same, expected

import gemmsmith as gs
from gemmsmith._api.tuning.race import Verdict

TUNED = "Tuning timed this"


@pytest.fixture
def tuning_file(tmp_path):
    with own_tuning_file(tmp_path) as path:
        yield path


@pytest.fixture
def rig(libraries, monkeypatch):
    """Runs the entrant with this algorithm and variant, and declares it the winner."""
    from gemmsmith._api.tuning import gpu_search

    def rig(algorithm, variant=""):
        def race(entrants, _budget, _on_step):
            winner = [x.args[1] for x in entrants].index((algorithm, variant))
            entrants[winner]()()
            return Verdict(winner, 0.001, 1.25, len(entrants), is_decided=True)

        monkeypatch.setattr(gpu_search, "race", race)
        monkeypatch.setattr(gpu_search, "_BATCH_SECONDS", 1e-9)

    return rig


def entries(path):
    [(hardware, found)] = json.loads(path.read_text())["machines"].items()
    assert "sm_" in hardware and "cuBLAS 1" in hardware
    return [x["choice"] for x in found]


def calls():
    a, z = whole((6, 5, 5)), whole((40, 3), "complex128")
    yield gs.matmul, (a, a.mT), {}
    yield gs.gemm, (a, whole((5, 5))), {"bias": whole(5), "alpha": 2, "out": poison(a.shape)}
    yield gs.matmul, (gs.adjoint(z), z), {}
    yield gs.gram, (whole(121)[1:].reshape(40, 3),), {"weights": whole(40)}


@pytest.mark.parametrize("index", range(4))
def test_the_winner_serves_later_calls(any_gpu, tuning_file, rig, index):
    function, args, keywords = list(calls())[index]
    there, named = any_gpu._put_all(args, keywords, {})
    assert TUNED not in str(gs.plan(function, *there, **named))
    rig("dot")
    plan = gs.tune(function, *there, **named)
    assert entries(tuning_file) == [{"algorithm": "dot", "variant": ""}]
    assert plan.algorithm == "dot" and TUNED in str(plan)
    if "out" in named:
        assert np.isnan(any_gpu.get(named["out"])).all(), "tuning wrote to an argument"
    assert_same(any_gpu.get(function(*there, **named)), expected(function, *args, **keywords))
    assert not any_gpu.stand_in or any_gpu.stand_in.launches[-2][0] == "dot"


def test_negative_strides_and_matmuls_keywords(gpu, tuning_file, rig):
    a, axes = laid_out(whole((4, 3, 4)), "reversed"), [(0, 2), (0, 2), (1, 2)]
    x = gpu.put(a)
    rig("nest")
    plan = gs.tune(gs.matmul, x, x, axes=axes)
    assert plan.algorithm == "nest"
    assert_same(gpu.get(plan(x, x)), np.matmul(a, a, axes=axes))


def test_a_contraction_is_tuned_as_a_whole(any_gpu, tuning_file, rig):
    a, b = whole((50, 3, 3)), whole((50, 3, 3))
    x, y, subscripts = any_gpu.put(a), any_gpu.put(b), "nij,njk,nlk->nil"
    for algorithm, variant, steps in (("nest", "64 threads, 9 KiB", 1), ("cublaslt", "", 2)):
        rig(algorithm, variant)
        text = str(gs.tune(gs.einsum, subscripts, x, y, x))
        assert text.count(f"by algorithm {algorithm}\n") == steps and TUNED in text
        assert ("64 threads" in text) == bool(variant)
        assert_same(any_gpu.get(gs.einsum(subscripts, x, y, x)), np.einsum(subscripts, a, b, a))


def test_another_of_cublaslts_algorithms_can_win_and_still_give_way(pretended, tuning_file, rig):
    x, ranks = pretended.put(whole((40, 40))), []
    rig("cublaslt", "its algorithm 3")
    gs.tune(gs.matmul, x, x)
    blas = pretended.stand_in.blas
    blas.launch_status = lambda choice: ranks.append(choice.rank) or 15 * (choice.rank == 2)
    gs.matmul(x, x)
    assert ranks == [2, 0]


def test_a_result_holds_for_one_model_and_shape(pretended, tuning_file, rig, monkeypatch):
    from gemmsmith._cuda import driver

    x = pretended.put(whole((40, 40)))
    rig("dot")
    gs.tune(gs.matmul, x, x)
    assert gs.plan(gs.matmul, x[:39], x).algorithm == "cublaslt"
    assert gs.plan(gs.matmul, x, x, algorithm="cublaslt").algorithm == "cublaslt"
    with monkeypatch.context() as patch:
        patch.setattr(driver.device(0), "name", "Another")
        assert gs.plan(gs.matmul, x, x).algorithm == "cublaslt"
    rig("")
    assert gs.tune(gs.matmul, x, x).algorithm == "cublaslt" and entries(tuning_file) == []


def entered(monkeypatch, function, *args, **kwargs):
    from gemmsmith._api.tuning import gpu_search

    names = set()

    def race(entrants, _budget, _on_step):
        names.update(x.args[1].algorithm for x in entrants[1:])
        entrants[0]()
        return Verdict(0, 0.001, 1, 1, is_decided=False)

    monkeypatch.setattr(gpu_search, "race", race)
    gs.tune(function, *args, **kwargs)
    return names


def test_what_spoils_infinities_or_would_take_long_is_not_tried(
    pretended, tuning_file, monkeypatch
):
    from gemmsmith._cuda import estimates

    x, z = pretended.put(whole((40, 40))), pretended.put(whole((40, 40), "complex128"))
    assert entered(monkeypatch, gs.add, x, x.T) == {"geam", "elementwise", "nest"}
    assert entered(monkeypatch, gs.add, z, z.T) == {"elementwise", "nest"}
    monkeypatch.setattr(estimates, "DOT_BLOCK_SECONDS", 1)
    assert entered(monkeypatch, gs.matmul, x, x) == {"cublaslt", "nest"}


def test_tensors_that_share_memory_or_are_conjugated(torch_gpu, tuning_file, rig):
    a = whole((4, 4), "complex128")
    z, out = torch_gpu.put(a), torch_gpu.put(poison((4, 4), "complex128"))
    rig("dot")
    for pair, wanted in (((z, z.real), a @ a.real), ((z.real, z), a.real @ a)):
        plan = gs.tune(gs.matmul, *pair, dtype=z.dtype)
        assert plan.algorithm == "dot"
        assert_same(torch_gpu.get(plan(*pair)), wanted)
    gs.tune(gs.matmul, z, z, out=out.conj())(z, z, out=out.conj())
    assert_same(torch_gpu.get(out), (a @ a).conj())


def test_a_choice_that_is_no_longer_offered_is_ignored(pretended, tuning_file, rig, monkeypatch):
    from gemmsmith._cuda.algorithms import nest

    x = pretended.put(whole((40, 40)))
    rig("nest", nest.VARIANTS[-1])
    assert gs.tune(gs.matmul, x, x).algorithm == "nest"
    monkeypatch.setattr(nest, "VARIANTS", nest.VARIANTS[:-1])
    assert gs.plan(gs.matmul, x, x).algorithm == "cublaslt"


def test_a_call_that_launches_nothing_is_not_tuned(gpu, tuning_file):
    x = gpu.put(whole((4, 4)))
    assert gs.tune(gs.einsum, "ij->ji", x).algorithm == "view"
    assert gs.tune(gs.matmul, x[:0], x).algorithm == "elementwise"
    assert not tuning_file.exists()
