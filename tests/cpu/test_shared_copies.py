"""Factors that are packed once for all threads give the bits of one thread's own copies."""

import numpy as np
import pytest
from support.operands import DTYPES, LAYOUTS, laid_out, noise
from support.oracle import assert_same_bits
from support.seeds import generator, reseed

import gemmsmith as gs
from gemmsmith._cpu.schedule import shared_copies

SHARED = "once, for all threads"


@pytest.fixture
def shared_steps(monkeypatch):
    """Shares wherever it may, in the shortest rounds. The list gets each plan's number of steps."""
    counts, scheduled = [], shared_copies.scheduled

    def counting(*args):
        schedules, size = scheduled(*args)
        counts.append(len(schedules))
        return schedules, size

    monkeypatch.setattr(shared_copies, "scheduled", counting)
    monkeypatch.setattr(shared_copies, "repacking_share", lambda *_: 1)
    monkeypatch.setattr(shared_copies, "max_round_depth", lambda _, x, *__: x.blocking.kc)
    return counts


def drawn_call():
    random = generator()
    dtype = DTYPES[random.integers(len(DTYPES) - 1)]
    m, n = random.integers(70, 330, 2)
    k = random.choice([40, 300, 1100, 6000]) + random.integers(9)

    def drawn(*shape):
        return laid_out(noise(shape, dtype), random.choice(LAYOUTS[:6]))

    match random.integers(5):
        case 0:
            return gs.gram, [drawn(k, n)], {}
        case 1:
            return gs.gram, [drawn(k, n)], {"weights": noise(k, dtype).real}
        case 2:
            return gs.gemm, [drawn(m, k), drawn(k, n)], {"c": drawn(m, n), "bias": noise(n, dtype)}
        case 3:
            return gs.matmul, [drawn(m, k), gs.pack(drawn(k, n))], {}
    return gs.matmul, [drawn(m, k), drawn(k, n)], {}


@pytest.mark.parametrize("count", [8, pytest.param(120, marks=pytest.mark.slow)])
def test_drawn_products_keep_their_bits(count, shared_steps):
    for seed in range(count):
        reseed(seed)
        function, args, kwargs = drawn_call()
        with gs.options(threads=1):
            alone = function(*args, **kwargs)
        with gs.options(threads=(3, 13)[seed % 2]):
            assert_same_bits(function(*args, **kwargs), alone)
            assert_same_bits(gs.plan(function, *args, **kwargs)(*args, **kwargs), alone)
    assert 3 in shared_steps


def test_a_template_with_shared_copies_serves_its_whole_bucket(shared_steps):
    for size in range(260, 380, 17):
        a, b = noise((2 * size + 1, size)).T, noise((2 * size + 1, size + 3))
        with gs.options(threads=1):
            alone = gs.matmul(a, b)
        with gs.options(threads=7):
            assert_same_bits(gs.matmul(a, b), alone)
    assert 0 < len(shared_steps) < 8


def test_partial_sums_that_wait_in_a_threads_scratch(shared_steps):
    a, b, c = noise((1300, 300)).T, noise((1300, 310)), noise((300, 310))
    with gs.options(threads=1):
        alone = gs.gemm(a, b, c=c)
    with gs.options(threads=11):
        assert_same_bits(gs.gemm(a, b, c=c, out=c), alone)
    assert shared_steps


@pytest.mark.parametrize("activations", [False, True])
def test_a_quantized_factor(activations, shared_steps):
    a, b = noise((700, 400), "f4").T, gs.quantize(noise((700, 900), "f4"), activations=activations)
    with gs.options(threads=1):
        alone = gs.matmul(a, b)
    with gs.options(threads=9):
        assert_same_bits(gs.matmul(a, b), alone)
    assert shared_steps


def test_a_gram_product_shares_among_many_threads_but_not_two():
    x = np.zeros((2048, 1024))
    for threads in 2, 64:
        with gs.options(threads=threads):
            assert (SHARED in " ".join(str(gs.plan(gs.gram, x)).split())) == (threads == 64)
