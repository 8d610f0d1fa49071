"""What contractions do not spend: calls into Python, copies, and memory that grows with a label."""

from pathlib import Path

import numpy as np
from support.families import tiny_caches
from support.marks import linux_only, sweep
from support.operands import laid_out, noise, whole
from support.oracle import assert_same, assert_same_bits
from support.processes import isolated, memory, python_functions_run_by

import gemmsmith as gs

# Steps that share the label n, which is free in some and summed in the rest.
CHAINS = ["nij,njk,nlk->nil", "ni,ij,nj->n", "nqi,nqj,nq->nij", "nk,ni,nj->kij", "ni,nj,n->ij"]


def operands_of(subscripts, n, make):
    terms = subscripts.partition("->")[0].split(",")
    return [make([n if label == "n" else 3 for label in term]) for term in terms]


def test_a_repeated_call_does_not_enter_python(own_context):
    a, v, out = whole((4, 4)), whole(4), np.empty((4, 4))
    chain = "ij,jk,kl->il", a, a, a
    for function, args, keywords in [
        (gs.einsum, ("ij,jk", a, a), {}),
        (gs.einsum, ("i,ij,j", v, a, v), {}),
        (gs.einsum, ("ii", a), {}),
        (gs.einsum, ("ii->i", a), {}),
        (gs.einsum, chain, {"out": out, "dtype": "f8", "optimize": ["einsum_path", (0, 1, 2)]}),
        (gs.einsum, (a, [0, 1], v, [1]), {}),
        (gs.tensordot, (a, a), {"axes": ([0], [1])}),
        (gs.plan(gs.einsum, *chain), chain, {}),
    ]:
        assert python_functions_run_by(function, *args, **keywords)
        assert python_functions_run_by(function, *args, **keywords) == []


@sweep("subscripts", CHAINS, quick=[CHAINS[1], CHAINS[3]])
def test_the_last_slice_may_be_short(subscripts):
    with tiny_caches():
        for n in 4999, 5009:
            operands = operands_of(subscripts, n, whole)
            assert_same(gs.einsum(subscripts, *operands), np.einsum(subscripts, *operands))


def test_a_block_of_k_that_alone_fills_the_cache():
    operands = whole((1501, 5), "u1"), whole((1501, 2), "f4"), whole((1501, 1), "u1")
    with tiny_caches():
        result = gs.einsum("nk,ni,nj->kij", *operands, dtype=complex, optimize=False)
    assert_same(result, np.einsum("nk,ni,nj->kij", *operands, dtype=complex))


@sweep(
    ("dtype", "layout"),
    ["int64", "complex64", "float16", "bool"],
    ["rows", "swapped", "reversed"],
    quick=[("complex64", "swapped")],
)
def test_a_small_factor_is_copied_if_its_labels_lie_in_another_order(dtype, layout):
    small, large = laid_out(whole((5, 64, 40), dtype), layout), whole((50, 5, 40, 64), dtype)
    call = "lki,jlik->jik", gs.conj(small) if dtype == "complex64" else small, large
    plan = gs.plan(gs.einsum, *call)
    assert "first reordered" in str(plan)
    assert_same(plan(*call), np.einsum(call[0], np.asarray(call[1]), large))
    assert "first reordered" not in str(gs.plan(gs.einsum, "lik,jlik->jik", large[0], large))


def test_rounds_that_let_ctrl_c_in_change_no_bit(monkeypatch):
    operands, results = operands_of(CHAINS[3], 200_003, noise), []
    for longest in 10**12, 1:
        monkeypatch.setattr("gemmsmith._cpu.schedule.chains.LONGEST_TASK_CYCLES", longest)
        with tiny_caches(), gs.options(threads=3):
            results.append(gs.einsum(CHAINS[3], *operands))
    assert_same_bits(*results)


def scratch_of(subscripts, *operands):
    """The result, and the peak memory beyond it. Compiling takes memory too, so it comes first."""
    with gs.options(threads=1):
        plan = gs.plan(gs.einsum, subscripts, *operands)
    Path("/proc/self/clear_refs").write_text("5")  # restarts the high-water mark
    before = memory("VmRSS")
    with gs.options(threads=1):
        result = plan(subscripts, *operands)
    return result, memory("VmHWM") - before - result.nbytes


@linux_only
@sweep("subscripts", CHAINS, quick=[CHAINS[1], CHAINS[3]])
@isolated
def test_peak_memory_does_not_follow_a_shared_label(subscripts):
    def ones(shape):
        return np.ones(shape, np.float32)

    scratch = []
    for n in 300_007, 3_000_073:
        result, peak = scratch_of(subscripts, *operands_of(subscripts, n, ones))
        each = np.einsum(subscripts, *operands_of(subscripts, 1, ones)).flat[0]
        assert (result == each * (1 if "n" in subscripts.partition(">")[2] else n)).all()
        scratch.append(peak)
        del result
    # The smallest whole intermediate would take 34 MiB.
    assert scratch[1] < max(scratch[0], 0) + (8 << 20), scratch


@linux_only
@isolated
def test_no_large_operand_is_copied_whole():
    large = np.ones((72,) * 4, np.float32)  # 103 MiB
    small = np.ones((72, 72, 2), np.float32)
    for subscripts, operands in {
        "aebd,dec->cba": (large, small),
        "abcd,dcba->": (large, large),
        "abcd,cbad->bd": (large, large),
        "abcd,cae->ebd": (large, small.astype(np.float64)),
        "abcd->db": (large,),
    }.items():
        assert scratch_of(subscripts, *operands)[1] < 64 << 20, subscripts
