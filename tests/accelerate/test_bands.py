"""Templates for bands of sizes: new shapes need no planning, and repeated ones keep their bits."""

import contextlib

import numpy as np
import pytest
from support.accelerated import check, takers
from support.families import tiny_caches
from support.operands import laid_out, noise, whole
from support.oracle import accuracy_check, assert_same_bits
from support.seeds import generator, reseed

import gemmsmith as gs
from gemmsmith._accelerate import planning
from gemmsmith._cpu.planning import planner

pytestmark = pytest.mark.usefixtures("own_context")


def counted(monkeypatch, name):
    calls, function = [], getattr(planning, name)
    monkeypatch.setattr(planning, name, lambda *args: calls.append(args) or function(*args))
    return calls


def test_ever_new_shapes_are_taken_on_a_few_plans(monkeypatch):
    plans, x = counted(monkeypatch, "_template"), whole((2000, 4))
    y = x.copy()
    wanted = np.cumsum(x[:, :, None] * y[:, None], axis=0)
    with gs.accelerate(), takers() as taken:
        for rows in range(513, 2000):
            assert (x[:rows].T @ y[:rows] == wanted[rows - 1]).all()
    assert taken == [True] * 1487
    assert len(plans) == 2


def test_ever_new_stacks_share_a_plan(monkeypatch):
    plans = counted(monkeypatch, "_template")
    for count in range(30, 42):
        check(np.matmul, whole((count, 1, 3, 3)), whole((3, 3, 3)))
    assert len(plans) == 1


def assert_bits_repeat(a, b, monkeypatch):
    """From the template to the hot plan, and with any number of threads."""
    monkeypatch.setattr(planner, "calls_until_hot", lambda _: 1)
    hot, results = counted(monkeypatch, "_hot_program"), []
    with gs.Context(), gs.accelerate():
        for threads in (1, 5):
            with gs.options(threads=threads):
                results += [a @ b for _ in range(18)]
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
