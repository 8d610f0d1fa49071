"""Buckets: new shapes need no planning, and repeated ones keep their bits."""

import contextlib
import pickle
import subprocess
import sys

import numpy as np
import pytest
from support.accelerated import check, takers
from support.families import tiny_caches
from support.operands import BFLOAT16, laid_out, noise, whole
from support.oracle import accuracy_check, assert_same_bits
from support.seeds import generator, reseed

import gemmsmith as gs
from gemmsmith import _runtime
from gemmsmith._api.programs import PLANNERS
from gemmsmith._core.call import Arguments, Call, Function, Heat
from gemmsmith._cpu.planning import buckets, planner

pytestmark = pytest.mark.usefixtures("own_context")


def counted(monkeypatch, name):
    calls, function = [], getattr(buckets, name)
    monkeypatch.setattr(buckets, name, lambda *args: calls.append(args) or function(*args))
    return calls


def test_ever_new_shapes_are_taken_on_a_few_plans(monkeypatch):
    plans, x = counted(monkeypatch, "template"), whole((2000, 4))
    y = x.copy()
    wanted = np.cumsum(x[:, :, None] * y[:, None], axis=0)
    with gs.accelerate(), takers() as taken:
        for rows in range(513, 2000):
            assert (x[:rows].T @ y[:rows] == wanted[rows - 1]).all()
    assert taken == [True] * 1487
    assert len(plans) == 2


def test_ever_new_stacks_share_a_plan(monkeypatch):
    plans = counted(monkeypatch, "template")
    for count in range(30, 42):
        check(np.matmul, whole((count, 1, 3, 3)), whole((3, 3, 3)))
    assert len(plans) == 1


def assert_bits_repeat(a, b, monkeypatch):
    """From the template to the hot plan, with any number of threads, and by every way in."""
    monkeypatch.setattr(planner, "calls_until_hot", lambda _: 1)
    hot, results = counted(monkeypatch, "member_candidate"), []
    with gs.Context(), gs.accelerate():
        for threads in (1, 5):
            with gs.options(threads=threads):
                results += [a @ b for _ in range(18)]
    hot = hot.copy()
    results += [gs.matmul(a, b), gs.plan(gs.matmul, a, b)(a, b), gs.gemm(a, b)]
    results.append(gs.matmul(a, b, np.empty_like(results[0])))
    if a.ndim == b.ndim == 2 and a.size > 1 < b.size:
        with gs.accelerate():
            results += [np.dot(a, b), np.inner(a, b.T), np.tensordot(a, b, 1)]
    accuracy_check(gs.matmul, a, b)(results[0])
    for result in results:
        assert_same_bits(result, results[0])
    return len(hot)


@pytest.mark.parametrize(
    ("a", "b"),
    [((70, 300), (300, 90)), ((3, 70_000), (70_000, 3)), ((5, 1, 7, 300), (3, 300, 9))],
    ids=str,
)
def test_a_hot_plan_keeps_the_templates_bits(a, b, monkeypatch):
    assert assert_bits_repeat(noise(a, "float32"), noise(b, "float32"), monkeypatch) == 2


def drawn_factors():
    random = generator()

    def size(most):
        return int(most ** random.random()) + int(random.integers(2))

    dtype = random.choice([*"ffddFDe"])
    stack = [size(6) for _ in range(random.choice([0, 0, 0, 1, 2]))]
    m, n = size(400), size(400)
    k = size(max(2, min(100_000, 4e6 / (m * n * np.prod(stack))))) + random.choice([0, 256])

    def factor(*core):
        shape = [x if random.random() < 0.7 else 1 for x in stack] + list(core)
        layouts = ["rows", "columns"] * 3 + ["padded", "strided", "reversed"]
        return laid_out(noise(shape, dtype), random.choice(layouts))

    a = factor(m, k)
    return (a, a.mT) if random.random() < 0.2 and m < 150 else (a, factor(k, n))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(40))
def test_drawn_products_keep_their_bits(seed, monkeypatch):
    reseed(1000 * seed)
    with tiny_caches() if seed % 3 == 0 else contextlib.nullcontext():
        assert_bits_repeat(*drawn_factors(), monkeypatch)


def test_the_functions_share_templates_too(monkeypatch):
    plans, b, bias = counted(monkeypatch, "template"), whole((300, 90)), whole((90,))
    for rows in range(65, 128):
        a, c = whole((rows, 300)), whole((rows, 90))
        assert (gs.matmul(a, b) == a @ b).all()
        wanted = np.maximum(2 * a @ b + c + bias, 0)
        assert (gs.gemm(a, b, c=c, alpha=2, bias=bias, activation="relu", out=c) == wanted).all()
    assert len(plans) == 2


@pytest.mark.parametrize(
    "dtypes",
    [
        ("float32", "float32", "float64", None),
        (BFLOAT16, "float32", "float32", None),
        (BFLOAT16, "float16", "float16", None),
        (BFLOAT16, "int64", "int8", None),
        ("int16", "uint16", "float32", None),
        ("float32", "float32", "float32", ">f8"),
    ],
    ids=str,
)
def test_a_promoted_result_has_the_same_bits_in_out(dtypes):
    for m, k, n in [(4, 16016, 6), (5, 9001, 5), (9, 1100, 9)]:
        a, b, bias = map(noise, [(m, k), (k, n), (n,)], dtypes)
        new = gs.gemm(a, b, bias=bias, dtype=dtypes[3])
        assert_same_bits(gs.gemm(a, b, bias=bias, dtype=dtypes[3], out=np.empty_like(new)), new)


def test_a_bias_that_widens_the_result_keeps_the_template(monkeypatch):
    plans, b, bias = counted(monkeypatch, "template"), whole((300, 90), "float32"), whole((90,))
    for rows in range(65, 70):
        a = whole((rows, 300), "float32")
        assert_same_bits(gs.gemm(a, b, bias=bias), a @ b + bias)
    assert len(plans) == 1


def test_strides_that_round_up_alike_are_not_taken_for_the_same():
    a, b, memory = whole((70, 300)), whole((300, 90)), whole((70 * 100,))
    c, out = (memory[: 70 * width].reshape(70, width)[:, :90] for width in (95, 100))
    wanted = a @ b + c
    assert (gs.gemm(a, b, c=c, out=out) == wanted).all()


def test_normwise_accuracy_reaches_an_accelerated_product():
    a, b = noise((600, 600), "complex64"), noise((600, 600), "complex64")
    with gs.options(accuracy="normwise"):
        plan = gs.plan(gs.matmul, a, b)
        assert plan.algorithm == "bilinear"
        with gs.accelerate():
            assert_same_bits(a @ b, plan(a, b))


@pytest.mark.parametrize("heat", Heat)
@pytest.mark.parametrize("subscripts", [None, "ij,jk,lk->il"])
def test_a_program_is_data_that_runs_in_another_process(heat, subscripts, tmp_path):
    a, b = whole((70, 300)), whole((300, 90)).astype("float32")
    if subscripts:
        call = Call.from_runtime(_runtime.describe_contraction(subscripts, (a, b, b), None))
    else:
        call = Call.of(Arguments(Function.MATMUL, a, b))
    wanted = a @ b @ b.T if subscripts else a @ b
    path = tmp_path / "program"
    path.write_bytes(pickle.dumps((PLANNERS[call.kind](call, heat), subscripts, a, b, wanted)))
    code = """
import pickle, sys
from gemmsmith import _runtime
from gemmsmith._core.call import Arguments, Function
from gemmsmith._core.settings import own_settings
image, subscripts, a, b, wanted = pickle.load(open(sys.argv[1], "rb"))
settings, arguments = own_settings(lambda *_: image.link()), Arguments(Function.MATMUL, a, b)
if subscripts:
    assert (_runtime.contract(subscripts, (a, b, b), None, settings) == wanted).all()
else:
    assert (_runtime.run(arguments, _runtime.Plan(arguments, settings)) == wanted).all()
"""
    subprocess.run([sys.executable, "-c", code, path], check=True)
