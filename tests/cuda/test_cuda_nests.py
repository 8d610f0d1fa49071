"""The generated kernel for loop nests: tiny products, contractions and permuted sums."""

import numpy as np
import pytest
from support.operands import BFLOAT16, laid_out, noise, poison, whole
from support.oracle import assert_same, assert_same_bits
from support.seeds import generator

import gemmsmith as gs
from gemmsmith._core.tuning_file import Choice

NEST = ["nest"]
M = 1 << 20


def shapes_of(subscripts, **named):
    sizes = {label: size for labels, size in named.items() for label in labels}
    return [[sizes[x] for x in term] for term in subscripts.partition("->")[0].split(",")]


def by_nest(gpu, subscripts, *operands, **keywords):
    there, named = gpu._put_all(operands, keywords, {})
    plan = gs.plan(gs.einsum, subscripts, *there, algorithm="nest", **named)
    return gpu.get(plan(subscripts, *there, **named)), str(plan)


# Each has several boxes, of which the last is short and ends in the middle of a wide load.
CONTRACTIONS = [
    ("nik,nkj->nij", "float32", {"n": 601, "ijk": 3}),
    ("nik,njk->nij", "float64", {"n": 21, "ijk": 17}),
    ("nk,kj->nj", "float16", {"n": 4099, "kj": 3}),
    ("ij,ij->i", "float32", {"i": 70, "j": 301}),
    ("ij->i", "complex64", {"i": 2000, "j": 3}),
    ("ni,nj->nij", "float64", {"n": 150, "ij": 5}),
    ("nij,njk,nlk->nil", "float64", {"n": 150, "ijkl": 3}),
    ("eqi,eqj,eq->eij", "float64", {"e": 40, "ijq": 8}),
    ("ijkl,akblc->aibjc", "complex128", {"a": 3, "b": 5, "c": 70, "ijkl": 2}),
    ("ia,jb,kc,eabc->eijk", "float32", {"e": 40, "ijk": 5, "abc": 4}),
    ("ik,kj->ij", "int32", {"i": 131, "j": 150, "k": 135}),
]


@pytest.mark.parametrize(("subscripts", "dtype", "sizes"), CONTRACTIONS, ids=str)
def test_a_whole_contraction_is_one_launch(gpu, subscripts, dtype, sizes):
    operands = [whole(shape, dtype) for shape in shapes_of(subscripts, **sizes)]
    result, text = by_nest(gpu, subscripts, *operands)
    assert_same(result, np.einsum(subscripts, *operands))
    assert "Step 1" in text and "Step 2" not in text


def test_more_operands_than_one_launch_takes(gpu):
    subscripts = "nab,nbc,ncd,nde,nef,nfg,ngh->nah"
    operands = [whole((9, 2, 2)) for _ in range(7)]
    result, text = by_nest(gpu, subscripts, *operands)
    assert_same(result, np.einsum(subscripts, *operands, optimize=True))
    assert "Step 2" in text and "cublaslt\n" not in text


@pytest.mark.parametrize(
    ("shape", "axes", "dtype"),
    [
        ((2, 30, 50, 3), (0, 3, 1, 2), "float32"),
        ((700, 3, 3), (0, 2, 1), "float16"),
        ((2,) * 12, range(11, -1, -1), "complex64"),
        ((131, 259), (1, 0), "int8"),
    ],
)
def test_permuted_sums_give_numpys_bits(gpu, shape, axes, dtype):
    a = noise(shape, dtype).transpose(tuple(axes))
    b = noise(a.shape, dtype)
    a.flat[0] = b.flat[0] = np.array(-0.0).astype(dtype)
    there = gpu.put(b), gpu.put(a)
    assert_same_bits(gpu.get(gs.plan(gs.add, *there, algorithm="nest")(*there)), b + a)
    gpu.check(gs.subtract, b, a, out=b, only=NEST)


def test_terms_past_the_end_of_a_sum_are_not_multiplied(gpu):
    """Zeros in their place would turn a broadcast infinity into NaN."""
    a, b = np.ones((5, 203)), np.broadcast_to(np.array([np.inf, 1.0]), (203, 2))
    gpu.check(gs.matmul, a, b, only=NEST)
    gpu.check(gs.matmul, np.broadcast_to(2.0, (5, 203)), np.broadcast_to(3.0, (203, 2)), only=NEST)


def test_intermediate_halves_are_not_rounded(gpu):
    a, b = np.full((4, 2, 2), 256, "float16"), np.full((4, 2, 2), 2.0**-12, "float16")
    result, _ = by_nest(gpu, "nij,njk,nkl->nil", a, a, b, optimize=False)
    assert (result == 64).all()


def unallocated(gpu, shape, dtype="float32"):
    return gpu.cupy.ndarray(shape, dtype, gpu.put(whole(4)).data)


@pytest.mark.parametrize(
    ("subscripts", "sizes"),
    [
        ("nik,nkj->nij", {"n": M, "ijk": 3}),
        ("nk,kj->nj", {"n": M, "kj": 3}),
        ("ij,ij->i", {"i": M, "j": 3}),
        ("ij,ajb->aib", {"a": 4096, "b": 4096, "ij": 2}),
        ("nij,njk,nlk->nil", {"n": M, "ijkl": 3}),
    ],
)
def test_the_planner_takes_it_for_many_tiny_products(pretended, subscripts, sizes):
    operands = [unallocated(pretended, x) for x in shapes_of(subscripts, **sizes)]
    plan = gs.plan(gs.einsum, subscripts, *operands)
    assert plan.algorithm == "nest" and "Step 2" not in str(plan)


def test_the_planner_leaves_large_and_lone_products_to_cublaslt(pretended):
    for shape in ((4096, 4096), (64, 256, 256), (16, 16)):
        x = unallocated(pretended, shape)
        assert gs.plan(gs.matmul, x, x).algorithm == "cublaslt"
        assert gs.plan(gs.einsum, "...ij,...jk->...ik", x, x).algorithm == "cublaslt"


def test_a_new_batch_size_compiles_nothing(pretended):
    from gemmsmith._cuda import driver

    for count in (2, 5, 128, 129, 1000, 4096, M + 1):
        x = unallocated(pretended, (count, 3, 3))
        gs.plan(gs.matmul, x, x, algorithm="nest")
    assert len(driver.device(0)._kernels) == 1


@pytest.mark.parametrize("count", [5, pytest.param(60, marks=pytest.mark.slow)])
def test_random_products_in_every_variant(gpu, monkeypatch, count):
    from gemmsmith._cuda import saved
    from gemmsmith._cuda.algorithms import nest

    random = generator()

    def pick(*options):
        return options[random.integers(len(options))]

    def array(*shape):
        offset = pick(0, 0, 0, 1)
        x = whole(np.prod(shape, dtype=int) + offset, dtype)[offset:].reshape(shape)
        layout = pick(None, None, None, "columns", "padded", "strided", "reversed")
        return laid_out(x, layout) if layout else x

    for _ in range(count):
        choice = Choice("nest", pick(*nest.VARIANTS))
        monkeypatch.setattr(saved, "with_saved_choice", lambda x, _, c=choice: x._replace(choice=c))
        dtype = pick("float32", "float32", "float64", "complex128", "int8", "int64", BFLOAT16)
        m, n, k = (pick(1, 2, 3, 4, 7, 8, 12, 19, 32, 37, 130) for _ in range(3))
        stack = pick((), (3,), (2, 5), (1 + 20_000 // (m * n * k),))
        a, b = array(*stack, m, k), array(*pick(stack, stack, ()), k, n)
        named = {"c": pick(None, array(*stack, m, n)), "bias": pick(None, None, array(n))}
        named |= {"alpha": pick(1, 2), "out": pick(None, array(*stack, m, n))}
        print(choice, dtype, stack, m, n, k)
        with gs.Context():
            gpu.check(gs.gemm, pick(a, gs.conj(a)), b, **named, only=[None])


@pytest.mark.gpu
def test_more_than_2_to_the_31_elements_on_a_gpu():
    cupy = pytest.importorskip("cupy")
    count = 2**31 // 3 + 1000
    points = cupy.ones((count, 3), "int8")
    points[-1] = cupy.asarray([1, 2, 3])
    a = np.arange(9, dtype="int8").reshape(3, 3)
    plan = gs.plan(gs.matmul, points, cupy.asarray(a), algorithm="nest")
    result = plan(points, cupy.asarray(a))
    assert result[-1].tolist() == ([1, 2, 3] @ a).tolist()
    assert bool((result[:-1] == cupy.asarray(a.sum(0), "int8")).all())


def test_boxes_past_2_to_the_31_elements_are_found(pretended, sparse_on_gpu):
    """Only the first and the last block run, or the stand-in would take hours."""
    count, a = 2**32 // 3 + 1000, whole((3, 3), "int8")
    (points, x), (result, out) = sparse_on_gpu((count, 3)), sparse_on_gpu((count, 3))
    points[:7], points[-7:] = whole((2, 7, 3), "int8")
    pretended.stand_in.runs_only_the_ends = True
    gs.plan(gs.matmul, x, pretended.put(a), out, algorithm="nest")(x, pretended.put(a), out)
    for end in (slice(7), slice(-7, None)):
        assert_same(result[end], points[end] @ a)


@pytest.mark.parametrize("subscripts", ["nij,njk->nik", "nij->nji"])
def test_an_axis_along_which_out_stands_still_is_not_summed(gpu, prefer, subscripts):
    prefer("nest")
    operands, host = [np.ones((20, 3, 3))] * (1 + subscripts.count(",")), poison((3, 3))
    out = gpu.put(np.lib.stride_tricks.as_strided(host, (20, 3, 3), (0, 24, 8)))
    gs.einsum(subscripts, *map(gpu.put, operands), out=out)
    assert_same(gpu.get(out), np.einsum(subscripts, *operands))


def test_a_poisoned_out_is_never_read(gpu):
    gpu.check(gs.matmul, whole((300, 2, 2)), whole((300, 2, 2)), out=poison((300, 2, 2)), only=NEST)
