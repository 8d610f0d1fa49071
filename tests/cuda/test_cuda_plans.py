"""The plan cache, `gs.plan`, and what the planner asks of cuBLASLt."""

import contextlib
import gc
import pickle
import sys
from pathlib import Path

import numpy as np
import pytest
from support.operands import laid_out, poison, whole
from support.oracle import assert_same

import gemmsmith as gs


@pytest.fixture(autouse=True)
def _cublaslt_first(prefer):
    """Most tests here are about what it is asked, for shapes that our own kernels might take."""
    prefer("cublaslt")


def launched(gpu, function, *args, **kwargs):
    """The names of what one checked call launches."""
    gpu.stand_in.launches.clear()
    gpu.check(function, *args, **kwargs, only=[None])
    return [name for name, _ in gpu.stand_in.launches]


def test_addresses_and_scalar_values_are_not_part_of_the_key(any_gpu, context):
    for alpha in (2.5, 0.5, np.float32(1.5)):
        a, b = whole((5, 7)), whole((7, 3))
        result = gs.gemm(any_gpu.put(a), any_gpu.put(b), alpha=alpha)
        assert_same(any_gpu.get(result), alpha * a @ b)
    assert context.cache_info() == (2, 1, 1024, 1)
    context.cache_clear()
    assert context.cache_info() == (0, 0, 1024, 0)


def test_plans_for_both_devices_share_one_limit(any_gpu):
    a = whole((3, 3))
    x = any_gpu.put(a)
    with gs.Context(cache_size=2) as small:
        for operand in (x, a, x[:2, :2], x):
            gs.matmul(operand, operand)
    assert small.cache_info() == (0, 4, 2, 2)


def test_a_cached_call_enters_no_python_but_the_librarys_own(any_gpu):
    x, out, files = any_gpu.put(whole((40, 40))), any_gpu.put(whole((40, 40))), set()
    plan, view, bias = gs.plan(gs.gram, x, algorithm="dot"), gs.adjoint(x), x[0]

    def work():
        gs.gemm(view, x, bias=bias, alpha=2.5, out=out), gs.add(x, x), plan(x)

    work()
    sys.setprofile(lambda frame, *_: files.add(Path(frame.f_code.co_filename)))
    try:
        work()
    finally:
        sys.setprofile(None)
    ours = {file.name for file in files if Path(gs.__file__).parent in file.parents}
    checks = (
        set()
        if isinstance(x, any_gpu.cupy.ndarray)
        else {"tensors.py", "torch_modes.py", "call.py"}
    )
    assert ours - checks == {"libraries.py"}


def test_calls_leak_no_reference(pretended):
    x, out = pretended.put(whole((40, 40))), pretended.put(whole((40, 40)))

    def counts():
        for _ in range(5):
            gs.gemm(x, x, bias=x, out=out), gs.add(x, 2), gs.matmul(x, out, out=out)
            with contextlib.suppress(ValueError):
                gs.matmul(x, x[:3])
        gc.collect()
        return [*map(sys.getrefcount, (x, out, x.data)), len(pretended.stand_in.memory)]

    assert counts() == counts()


def test_a_cached_call_makes_no_descriptor(pretended, monkeypatch):
    from gemmsmith._cuda import cublas

    a = whole((5, 5))
    x = pretended.put(a)
    gs.gemm(x, x, bias=x[0])
    for name in vars(cublas.api()):
        if name.endswith(("Create", "Heuristic")):
            monkeypatch.setattr(cublas.api(), name, None)
    assert_same(pretended.get(gs.gemm(x, x, bias=x[2])), a @ a + a[2])


def test_the_oldest_plan_goes_and_takes_its_descriptors(pretended, monkeypatch):
    from gemmsmith._cuda import cublas

    destroyed, destroy = [], cublas.api().cublasLtMatmulDescDestroy
    monkeypatch.setattr(
        cublas.api(), "cublasLtMatmulDescDestroy", lambda x: destroyed.append(destroy(x))
    )
    with gs.Context(cache_size=2) as small:
        for size in (2, 3, 2, 4, 2, 3):
            x = pretended.put(whole((size, size)))
            gs.matmul(x, x)
    gc.collect()
    assert small.cache_info() == (2, 4, 2, 2)
    assert destroyed == [0, 0]


def handles_used_by(gpu, function, *args):
    gpu.stand_in.blas.used_handles.clear()
    function(*args)
    return set(gpu.stand_in.blas.used_handles)


@pytest.mark.parametrize(("function", "algorithm"), [(gs.matmul, "cublaslt"), (gs.add, "geam")])
def test_handles_stay_with_a_context_and_its_plans_and_then_pass_on(
    pretended, prefer, function, algorithm
):
    prefer(algorithm)
    x, y = pretended.put(whole((4, 4))), pretended.put(whole((5, 5)))
    with gs.Context():
        plan = gs.plan(function, x, x)
        first = handles_used_by(pretended, function, y, y)
    gc.collect()
    assert len(first) == 1 and handles_used_by(pretended, plan, x, x) == first
    second = gs.Context()  # kept alive, with its own handles
    with second:
        assert handles_used_by(pretended, function, x, x).isdisjoint(first)
    del plan
    for _ in range(3):
        gc.collect()
        with gs.Context():
            assert handles_used_by(pretended, function, x, x) == first


def test_a_plan_is_called_like_its_function(any_gpu):
    a, b, c = whole((5, 7)), whole((7, 3)), whole((5, 3))
    x, y, z = map(any_gpu.put, (a, b, c))
    plan = gs.plan(gs.gemm, x, y, c=z, alpha=2.0, activation="relu", algorithm="dot")
    assert isinstance(plan, gs.Plan) and plan.algorithm == "dot" and plan.kernel.startswith("sm_")
    assert_same(any_gpu.get(plan(x, y, c=z)), np.maximum(2 * a @ b + c, 0))
    assert_same(any_gpu.get(plan(x, y, c=z, alpha=0, beta=-1)), np.maximum(-c, 0))
    out = any_gpu.put(poison((3, 5)).T)
    assert plan(x, y, c=z, out=out, activation=None) is out
    assert_same(any_gpu.get(out), 2 * a @ b + c)
    with pytest.raises(TypeError, match="cannot be pickled"):
        pickle.dumps(plan)


def test_a_plan_refuses_other_inputs(any_gpu):
    a = whole((4, 4))
    x = any_gpu.put(a)
    plan = gs.plan(gs.matmul, x, x)
    for other in (x.T, x[:3], any_gpu.put(a.astype("float32")), gs.conj(x)):
        with pytest.raises(ValueError, match="a was planned as float64"):
            plan(other, x)
    with pytest.raises(ValueError, match="for cuda:0, but they are on the CPU"):
        plan(a, a)
    with pytest.raises(ValueError, match="for the CPU, not for a GPU"):
        gs.plan(gs.matmul, a, a)(x, x)
    with pytest.raises(ValueError, match=r"'geam' does not apply.*these do: dot, cublaslt"):
        gs.plan(gs.matmul, x, x, algorithm="geam")


def test_planning_launches_nothing_and_explains_itself(pretended, prefer):
    prefer("dot")
    a, b = pretended.put(whole((9000, 8))), pretended.put(whole((9000, 4))[:, ::2])
    text = str(gs.plan(gs.matmul, a.T, b))
    assert "matmul by algorithm dot, on cuda:0 Stand-in (sm_90" in text
    assert "panel of 8 by 2" in text and "Others that apply: cublaslt" in text
    forced = gs.plan(gs.matmul, a.T, b, algorithm="cublaslt")
    assert "First b is copied" in str(forced) and "asked for by name" in str(forced)
    assert repr(forced) == "<gemmsmith.Plan for matmul: cublaslt, sm_90>"
    assert not pretended.stand_in.launches


@pytest.mark.parametrize(
    ("dtype", "width", "algorithm"),
    [("float64", 3, "dot"), ("float32", 16, "dot"), ("float64", 256, "cublaslt")],
)
def test_dot_takes_long_sums_with_small_results(pretended, prefer, dtype, width, algorithm):
    prefer("")
    a = pretended.cupy.ndarray((1 << 22, width), dtype, pretended.put(whole(4)).data)
    assert gs.plan(gs.gram, a).algorithm == algorithm


def test_what_cublaslt_can_read_is_not_copied(pretended, prefer):
    alone = ["cublasLtMatmul"]
    a, b = laid_out(whole((5, 7)), "padded"), laid_out(whole((7, 3)), "columns")
    assert launched(pretended, gs.matmul, a, b, out=laid_out(poison((5, 3)), "padded")) == alone
    assert launched(pretended, gs.gemm, a, b, c=whole((5, 3)), bias=whole(3)) == alone
    assert launched(pretended, gs.matmul, a, whole((4, 2, 7, 3))) == alone
    assert launched(pretended, gs.gram, whole((7, 3), "complex128")) == alone
    x = whole((5, 3))
    assert launched(pretended, gs.gemm, a, b, c=x, out=x) == alone
    prefer("geam")
    assert launched(pretended, gs.add, x, whole((3, 5)).T, out=x) == ["geam"]


def test_the_conjugation_gap_is_closed_where_it_costs_least(pretended):
    tall, wide = whole((60, 2), "complex128"), whole((2, 60), "complex128")
    assert launched(pretended, gs.matmul, gs.conj(wide), tall) == ["cublasLtMatmul", "finish"]
    assert launched(pretended, gs.matmul, gs.conj(tall), wide) == ["in_order", "cublasLtMatmul"]


def test_transposed_sums_of_halves_go_through_shared_memory(pretended):
    a = whole((2, 40, 40), "float16")
    assert launched(pretended, gs.add, a, a.mT) == ["by_tiles"]
    assert launched(pretended, gs.add, a, a) == ["in_order"]


@pytest.mark.parametrize("how", ["status", "count", "state"])
def test_a_refusal_by_the_heuristic_is_worked_around(pretended, how):
    blas, a, b = pretended.stand_in.blas, whole((5, 7)), whole((7, 3))
    blas.refusal = lambda product: how if product.epilogue != 1 else None
    assert launched(pretended, gs.gemm, a, b, bias=whole(3)) == ["cublasLtMatmul"]  # as its C
    assert launched(pretended, gs.gemm, a, b, bias=whole(3), c=whole(3))[-1] == "finish"
    blas.refusal = lambda product: how if product.layouts[0].ld % 2 else None
    assert launched(pretended, gs.matmul, a, b) == ["in_order", "cublasLtMatmul"]
    blas.refusal = lambda product: how
    assert launched(pretended, gs.gemm, a, b, alpha=2) == ["dot", "finish"]


@pytest.mark.parametrize("status", [7, 13, 15])
def test_an_algorithm_that_fails_to_launch_gives_way_for_good(pretended, context, status):
    blas, tried = pretended.stand_in.blas, []
    blas.launch_status = lambda choice: tried.append(choice.rank) or status * (choice.rank < 2)
    a, b, c = whole((5, 70)), whole((70, 3)), whole((5, 3))
    for _ in range(2):
        assert launched(pretended, gs.gemm, a, b, c=c, out=c) == ["cublasLtMatmul"]
    assert tried == [0, 1, 2, 2]


def test_other_routes_and_then_dot_follow_the_last_algorithm(pretended):
    blas, a, b = pretended.stand_in.blas, whole((5, 7)), whole((7, 3))
    blas.launch_status = lambda choice: 15 * (choice.product.epilogue != 1)
    assert launched(pretended, gs.gemm, a, b, bias=whole(3), c=whole(3))[-2:] == [
        "cublasLtMatmul",
        "finish",
    ]
    blas.launch_status = lambda choice: 15
    x = whole((5, 5))
    assert launched(pretended, gs.gemm, x, x, c=x, out=x)[-2:] == ["dot", "finish"]


def test_a_forced_algorithm_that_never_launches_raises_and_may_recover(pretended):
    a = whole((5, 5))
    x, blas = pretended.put(a), pretended.stand_in.blas
    plan = gs.plan(gs.matmul, x, x, algorithm="cublaslt")
    blas.launch_status = lambda choice: 15
    with pytest.raises(RuntimeError, match=r"launch a product.*status 15"):
        plan(x, x)
    blas.launch_status = lambda choice: 15 * (choice.rank > 0)
    pretended.stand_in.launches.clear()
    assert_same(pretended.get(plan(x, x)), a @ a)
    assert len(pretended.stand_in.launches) == 1


def test_a_refusal_midway_through_a_stack_adds_c_once(pretended, monkeypatch):
    from gemmsmith._cuda import stacks

    monkeypatch.setattr(stacks, "MAX_MATRICES", 3)
    pretended.stand_in.blas.launch_status = lambda choice: (
        15 * (choice.product.layouts[0].batch == 1 and choice.rank == 0)
    )
    c = whole((7, 2, 2))
    pretended.check(gs.gemm, whole((7, 2, 2)), whole((7, 2, 2)), c=c, out=c, only=[None])


def test_a_long_stack_is_split(pretended):
    a = whole((65_537, 2, 2), "float32")
    assert launched(pretended, gs.matmul, a, a.mT) == ["cublasLtMatmul"] * 2


def test_a_stack_with_two_strides_is_looped_over_unless_a_copy_is_cheaper(pretended):
    def notes(heads, length):
        x = pretended.cupy.ndarray((4, length, heads, 64), "f", pretended.put(whole(4)).data)
        x = x.transpose(0, 2, 1, 3)
        return str(gs.plan(gs.matmul, x, x.transpose(0, 1, 3, 2)))

    assert "takes 4 launches" in notes(16, 1024) and "copied" not in notes(16, 1024)
    assert "copied" in notes(16, 8) and "launches" not in notes(16, 8)
    a = whole((2, 5, 3, 4)).transpose(0, 2, 1, 3)
    assert launched(pretended, gs.matmul, a, a.mT) == ["cublasLtMatmul"] * 2


def test_int8_is_padded_only_where_cublaslt_needs_it(pretended):
    def steps(m, n, k):
        a, b = whole((m, k), "int8"), whole((n, k), "int8").T
        return launched(pretended, gs.matmul, a, b, dtype="int32")

    assert steps(5, 8, 12) == ["cublasLtMatmul"]
    assert steps(8, 8, 4097) == [*["in_order"] * 4, "cublasLtMatmul"]
    assert steps(5, 7, 12) == ["in_order", "in_order", "cublasLtMatmul", "finish"]


def test_dot_fills_the_gpu_exactly_once(pretended, prefer):
    from stand_in import RESIDENT_BLOCKS

    prefer("dot")
    launched(pretended, gs.gram, whole((40_000, 2)))
    assert pretended.stand_in.blocks[0] == 2 * RESIDENT_BLOCKS


def test_dot_reads_a_shared_factor_once(pretended, prefer):
    prefer("dot")
    x, y = (pretended.put(whole((9000, 4))) for _ in range(2))
    plans = gs.plan(gs.gram, x), gs.plan(gs.gemm, x.T, x, c=x[0]), gs.plan(gs.matmul, x.T, y)
    assert ["read once" in str(plan) for plan in plans] == [True, True, False]
    # A plan made for one array does not assume that it will be given one.
    shared = gs.plan(gs.matmul, x.T, x)
    assert_same(pretended.get(shared(x.T, y)), pretended.get(x).T @ pretended.get(y))


def test_sizes_past_32_bits_are_kept_from_cublaslt(pretended):
    cupy, memory = pretended.cupy, pretended.put(whole(4)).data
    far = cupy.ndarray((2, 2), float, memory, (8 << 31, 8))
    assert "First a is copied" in str(gs.plan(gs.matmul, far, pretended.put(whole((2, 2)))))
    long = cupy.ndarray((64, 2**31), float, memory)
    assert gs.plan(gs.matmul, long, long.T).algorithm == "dot"


def test_tf32_is_used_only_when_asked_for(pretended):
    choices = pretended.stand_in.blas.choices
    x, y = pretended.put(whole((4, 4), "float32")), pretended.put(whole((4, 4), "float16"))
    gs.matmul(x, x)
    with gs.options(tf32=True):
        gs.matmul(x, x)
        gs.matmul(y, y)
    gs.matmul(x, x)
    assert [choice.product.compute for choice in choices if not choice.rank] == [68, 77, 68]


@pytest.mark.parametrize(("status", "kind"), [(3, MemoryError), (13, RuntimeError)])
@pytest.mark.parametrize("function", [gs.matmul, gs.add])
def test_a_failure_in_cublas_is_raised(pretended, prefer, function, status, kind):
    prefer("geam" if function is gs.add else "cublaslt")
    x = pretended.put(whole((4, 4)))
    function(x, x)
    pretended.stand_in.failure = status
    for operand in (x, x[:3, :3]):
        with pytest.raises(kind, match=f"cuBLAS failed to .*status {status}"):
            function(operand, operand)
