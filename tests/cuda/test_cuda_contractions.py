"""einsum and tensordot on a GPU."""

import numpy as np
import pytest
from promises.test_any_contraction import draw_equation, exact, pick
from support.algorithms import algorithms_for
from support.operands import laid_out, noise, poison, whole
from support.oracle import assert_same

import gemmsmith as gs

LT = "cublasLtMatmul"


def operands_for(subscripts, dtype="float64", **sizes):
    terms = subscripts.partition("->")[0].split(",")
    return [whole([sizes.get(x, 2 + ord(x) % 5) for x in term], dtype) for term in terms]


def check(gpu, subscripts, *operands, **keywords):
    """By the function and by each algorithm."""
    dtype = np.dtype(keywords.get("dtype") or np.result_type(*(x.dtype for x in operands)))
    wanted, out = exact(subscripts, operands, dtype), keywords.get("out")
    there, named = gpu._put_all(operands, keywords, {})
    for name in [None, *algorithms_for(gs.einsum, subscripts, *there, **named)]:
        there, named = gpu._put_all(operands, keywords, {})
        run = gs.plan(gs.einsum, subscripts, *there, algorithm=name, **named) if name else gs.einsum
        print(run)
        result = run(subscripts, *there, **named)
        assert out is None or result is named["out"]
        assert_same(gpu.get(result), wanted if out is None else wanted.astype(out.dtype))


def launched(gpu, subscripts, *operands, **keywords):
    gpu.stand_in.launches.clear()
    there, named = gpu._put_all(operands, keywords, {})
    result = gs.einsum(subscripts, *there, **named)
    assert_same(gpu.get(result), np.einsum(subscripts, *operands))
    return [name for name, _ in gpu.stand_in.launches]


@pytest.mark.parametrize(
    "subscripts",
    [
        *("ij,jk->ik", "bij,bkj->bki", "abcd,dbe->eca", "i,i->", "ij,ij->i"),
        *("i,j->ij", "ij,ji->ij", "ij->i", "ijk->j", "ii->", "iij,jk->k"),
        *("ki,k,kj->ij", "ij,jk,kl->il", "ab,bc,cd,de,ef,fg,ga->"),
    ],
)
def test_values(any_gpu, subscripts):
    check(any_gpu, subscripts, *operands_for(subscripts))


def test_conjugates_and_other_types(gpu):
    a, b = whole((4, 5), "complex64"), whole((4, 5), "complex64")
    for subscripts in ("ij,kj->ik", "ij,ij->ij"):
        check(gpu, subscripts, a, gs.conj(b))
    check(gpu, "ij->ji", gs.conj(a))
    x, y = noise((3, 4, 5), "int8"), noise((5, 3, 6), "int8")
    check(gpu, "abc,cad->bd", x, y, dtype="int32")
    check(gpu, "ij,kj->ik", a.real, b, out=poison((4, 4), "complex128"))


def test_tensordot(any_gpu):
    a, b = whole((3, 4, 5)), whole((5, 4, 2))
    x, y, axes = any_gpu.put(a), any_gpu.put(b), ([1, 2], [1, 0])
    plan = gs.plan(gs.tensordot, x, y, axes)
    for result in (gs.tensordot(x, y, axes), plan(x, y), plan(x, y, axes)):
        assert_same(any_gpu.get(result), np.tensordot(a, b, axes))
    assert any_gpu.get(gs.tensordot(x, y, 1)).flags.c_contiguous


def test_nothing_to_sum_gives_a_view(any_gpu):
    a = whole((4, 4, 3))
    x = any_gpu.put(a)[1:, 1:]
    view = gs.einsum("iij->ji", x)
    gs.add(x, x, x)
    assert_same(any_gpu.get(view), 2 * np.einsum("iij->ji", a[1:, 1:]))


def test_empty_axes_and_numbers(gpu):
    check(gpu, "ij,jk->ik", whole((3, 0)), whole((0, 4)), out=poison((3, 4)))
    check(gpu, "ij,jk->ik", whole((0, 3)), whole((3, 4)))
    a = whole(3)
    assert_same(gpu.get(gs.einsum(",i->i", 2.5, gpu.put(a))), 2.5 * a)


def test_out_may_overlap_an_operand_or_be_wider(any_gpu):
    a, b = whole((6, 6)), whole((6, 6))
    check(any_gpu, "ij,jk,kl->li", a, b, a, out=a)
    check(any_gpu, "ij->ji", a, out=a)
    out = any_gpu.put(poison((3, 6)))
    gs.einsum("ij,jk->ik", any_gpu.put(a[:1]), any_gpu.put(b), out=out)
    assert_same(any_gpu.get(out), np.broadcast_to(a[:1] @ b, (3, 6)))


def test_what_strides_can_describe_is_not_copied(pretended, prefer):
    prefer("cublaslt")
    for subscripts in ("abk,kc->abc", "bik,bjk->bij", "akb,kc->abc", "aklb,klc->cab", "ij,j->i"):
        assert launched(pretended, subscripts, *operands_for(subscripts)) == [LT], subscripts
    assert launched(pretended, "ij,ij->ij", whole((3, 4)), whole((3, 4))) == ["in_order"]


def test_of_two_factors_that_disagree_the_smaller_is_copied(pretended, prefer):
    prefer("cublaslt")
    large, small = (pretended.put(whole(shape)) for shape in ((50, 6, 7), (7, 6, 2)))
    pretended.stand_in.memory.limit = 50 * 6 * 7 * 8 // 2
    for args in (("akl,lkb->ab", large, small), ("lkb,akl->ab", small, large)):
        pretended.stand_in.launches.clear()
        gs.einsum(*args)
        assert [name for name, _ in pretended.stand_in.launches] == ["in_order", LT]


def test_attention_reads_its_heads_in_place(pretended):
    x = pretended.cupy.ndarray((4, 1024, 16, 64), "f", pretended.put(whole(4)).data)
    text = str(gs.plan(gs.einsum, "bqhd,bkhd->bhqk", x, x))
    assert "takes 4 launches" in text and "cop" not in text


def test_a_weighted_gram_is_one_pass_over_its_operand(pretended, prefer):
    prefer("dot")
    x, w = pretended.put(whole((9000, 3))), pretended.put(whole(9000))
    plan = gs.plan(gs.einsum, "ki,k,kj->ij", x, w, x)
    assert repr(plan) == "<gemmsmith.Plan for einsum: dot, sm_90>"
    assert "read once" in str(plan) and "Step 2" not in str(plan)
    a, b = whole((9000, 3)), whole((9000, 3))
    for other in (a, b):  # the plan for one array must not serve two
        check(pretended, "ki,kj->ij", a, other)


def test_a_refusal_in_a_later_step_runs_the_chain_again(pretended, prefer):
    prefer("cublaslt")
    statuses = iter([0, 15])
    pretended.stand_in.blas.launch_status = lambda choice: next(statuses, 0)
    a = whole((4, 4))
    steps = launched(pretended, "ij,jk,kl->il", a, whole((4, 4)), a, out=a)
    assert steps == [LT, LT, LT, "in_order"]


@pytest.mark.parametrize("refused_step", [None, 5])
def test_a_long_chain_holds_two_intermediate_results_at_a_time(pretended, prefer, refused_step):
    prefer("cublaslt")
    # By the fifth step, the room of the first results has been written again.
    statuses = iter([0] * (refused_step - 1) + [15] if refused_step else [])
    pretended.stand_in.blas.launch_status = lambda choice: next(statuses, 0)
    tall, squares = whole((512, 4)), [whole((4, 4)) for _ in range(6)]
    out, *operands = map(pretended.put, (poison((512, 4)), tall, *squares))
    pretended.stand_in.memory.limit = 2.5 * tall.nbytes
    gs.einsum("ab,bc,cd,de,ef,fg,gh->ah", *operands, out=out, optimize=False)
    assert next(statuses, None) is None
    assert_same(pretended.get(out), np.linalg.multi_dot([tall, *squares]))


def test_plans_are_cached_and_tensors_versioned(torch_gpu, context):
    x, out = torch_gpu.put(whole((4, 4))), torch_gpu.put(whole((4, 4)))
    before = out._version
    for _ in range(3):
        gs.einsum("ij,jk->ik", x, x, out=out)
    assert context.cache_info() == (2, 1, 1024, 1) and out._version == before + 3
    half = torch_gpu.put(whole((4, 4), "float16"))
    with pytest.raises(TypeError, match=r"the tensors are torch.float16 and torch.float64"):
        gs.einsum("ij,jk", x, half)
    assert gs.einsum("ij,jk", x, half, dtype=torch_gpu.torch.float64).dtype == x.dtype


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda x: gs.einsum("ij,jk", x, np.eye(3)), TypeError, "operand 1 is on cpu"),
        (lambda x: gs.einsum("ij->i", x, out=np.ones(3)), TypeError, "out is on cpu"),
        (lambda x: gs.einsum("ij,jk", x, x[:2]), ValueError, "'j' has length 2"),
        (
            lambda x: gs.einsum("ii", x, dtype="i4", casting="unsafe"),
            TypeError,
            "on a GPU, float64",
        ),
        (lambda x: gs.einsum("ii", x, dtype=np.longdouble), TypeError, "a GPU cannot compute in"),
        (lambda x: gs.plan(gs.einsum, "ii", x)("ii", x[:2, :2]), ValueError, "was planned as"),
        (lambda x: gs.plan(gs.einsum, "ii", x)("ii", np.eye(3)), ValueError, "are on the CPU"),
        (lambda x: gs.plan(gs.einsum, "ii", np.eye(3))("ii", x), ValueError, "not for a GPU"),
    ],
)
def test_bad_calls_say_why(any_gpu, call, kind, message):
    with pytest.raises(kind, match=message):
        call(any_gpu.put(whole((3, 3))))


@pytest.mark.parametrize(
    "seed", [pytest.param(x, marks=[pytest.mark.slow] * (x >= 3)) for x in range(20)]
)
def test_random_contractions(gpu, seed):
    rng = np.random.default_rng(seed)
    inputs, output, sizes = draw_equation(rng)
    sizes = {label: min(size, 2 + size % 7) for label, size in sizes.items()}
    dtype = np.dtype(pick(rng, ["float64", "float64", "complex128", "int32"]))

    def scattered(x):
        axes = rng.permutation(x.ndim)
        layout = pick(rng, ["rows"] * 5 + ["padded", "strided", "reversed"])
        return laid_out(x.transpose(axes), layout).transpose(np.argsort(axes))

    def operand(own):
        stretched = {x for x in own if rng.random() < 0.05}
        kind = np.empty(0, dtype).real.dtype if rng.random() < 0.3 else dtype
        x = scattered(whole([1 if x in stretched else sizes[x] for x in own], kind))
        return gs.conj(x) if kind.kind == "c" and rng.random() < 0.3 else x

    subscripts = f"{','.join(map(''.join, inputs))}->{''.join(output)}"
    operands = list(map(operand, inputs))
    keywords = {"dtype": dtype, "order": pick(rng, "KKCF"), "optimize": pick(rng, [True, False])}
    if len(operands) == 1 or rng.random() < 0.4:
        keywords["out"] = scattered(poison(exact(subscripts, operands, dtype).shape, dtype))
    check(gpu, subscripts, *operands, **keywords)
