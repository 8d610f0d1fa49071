"""einsum's and tensordot's rules, one at a time. test_any_contraction.py draws random calls."""

import string
from fractions import Fraction

import numpy as np
import opt_einsum
import pytest
from support.operands import BFLOAT16, DTYPES, HALVES, noise, whole
from support.oracle import assert_same

import gemmsmith as gs


def constant(*shape, value=1.0):
    """Takes no memory."""
    return np.broadcast_to(value, shape)


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize(
    ("subscripts", "operands", "wanted"),
    [
        ("i,ji->", [np.ones(2, "f2"), np.eye(2, dtype="f2")], np.float16(2)),
        ("t...i,ti->t...", [np.ones((10, 2)), np.ones((1, 2))], np.full(10, 2.0)),
        ("i,i,j", [np.arange(3), np.arange(3), np.arange(2, dtype="i2")], np.array([0, 5])),
        ("tiijj->ij", [np.ones((2, 3, 3, 4, 4))], np.full((3, 4), 2.0)),
    ],
)
def test_faults_that_other_libraries_have_shipped(subscripts, operands, wanted, optimize):
    assert_same(gs.einsum(subscripts, *operands, optimize=optimize), wanted)


@pytest.mark.parametrize(
    ("subscripts", "shapes"),
    [
        ("ij,jk", [(3, 4), (4, 5)]),
        ("aB,Bc,cA", [(2, 3), (3, 4), (4, 5)]),  # capitals sort first
        (" i j , j -> i ", [(3, 4), (4,)]),
        ("...ij,...jk", [(2, 1, 3, 4), (5, 4, 2)]),
        ("i...j,j...->...i", [(2, 5, 3), (3, 4, 1)]),
        ("...,...", [(1,) * 62 + (2, 3), (1,) * 64]),
        (",i", [(), (3,)]),
        ("i,i->", [(1,), (5,)]),
        ("ij,jk", [(3, 0), (0, 2)]),
        ("ij,jk,k", [(0, 3), (3, 2), (2,)]),
        ("i,j,k->i", [(3,), (0,), (2,)]),
    ],
)
def test_subscripts_mean_what_they_do_in_numpy(subscripts, shapes):
    operands = [whole(shape) for shape in shapes]
    result, wanted = gs.einsum(subscripts, *operands), np.einsum(subscripts, *operands)
    assert type(result) is type(wanted)
    assert_same(result, wanted)


def test_subscripts_as_lists():
    a, b = whole((2, 3, 4)), whole((4, 5))
    assert_same(gs.einsum(a, [..., 7], b, (7, np.int8(51))), a @ b)
    assert_same(gs.einsum(a, range(3), b, np.array([2, 3]), [3, 0, 1]), (a @ b).transpose(2, 0, 1))


@pytest.mark.parametrize(
    ("a", "b", "axes"),
    [
        ((3, 4, 5), (4, 5, 2), 2),
        ((3, 4), (2,), 0),
        ((3, 4, 5), (4, 3, 2), ([1, 0], [0, -2])),
        ((3, 4), (3, 4), (0, 0)),
        ((3, 4), (3, 4), 2),
        ((1,) * 63 + (2,), (1,) * 32 + (3,) + (1,) * 31, ([*range(32)],) * 2),
    ],
)
def test_tensordot(a, b, axes):
    a, b = whole(a), whole(b)
    result = gs.tensordot(a, b, axes)
    assert type(result) is np.ndarray and result.flags.c_contiguous
    assert_same(result, np.tensordot(a, b, axes))


@pytest.mark.parametrize(
    "optimize",
    [False, None, "greedy", "optimal", ("greedy", 10), ["einsum_path", (2,), (0, 2), (0, 1)]],
    ids=str,
)
def test_every_form_of_optimize(optimize):
    a, b, c = whole((3, 4)), whole((4, 5)), whole((5, 2))
    assert_same(gs.einsum("ij,jk,kl", a, b, c, optimize=optimize), a @ b @ c)


def test_a_printed_plan_shows_the_order_of_the_pairs():
    call = gs.einsum, "ij,jk,k", whole((30, 40)), whole((40, 50)), whole(50)
    assert "Step 1: ij,jk->ik" in str(gs.plan(*call, optimize=False))
    assert "->j," in str(gs.plan(*call)).partition("Step 2")[0]


@pytest.mark.parametrize("dtype", ["float64", "longdouble"])
@pytest.mark.parametrize(("order", "layout"), ["CC", "FF", "AF"])
def test_order(order, layout, dtype):
    a = whole((3, 3, 3), dtype).T
    result = gs.einsum("ijk,klm,mno->ijlno", a, a, a, order=order)
    assert result.flags[layout]
    assert_same(result, np.einsum("ijk,klm,mno->ijlno", a, a, a))


def test_dtype_and_casting():
    q, x = np.full(3, 100, np.int8), np.array([1.5, 2.5])
    assert_same(gs.einsum("i,i", q, q), np.int8(48))
    assert_same(gs.einsum("i,i", q, q, dtype="int32"), np.int32(30_000))
    assert gs.einsum("i,i", q, q, out=np.zeros((), np.int64)) == 30_000  # out's type takes part
    assert_same(gs.einsum("i,i", x, x, dtype=int, casting="unsafe"), np.int64(5))
    assert gs.einsum("i,i", x, x, out=np.zeros((), int), casting="unsafe") == 8


@pytest.mark.parametrize(
    "dtype", [pytest.param(x, marks=pytest.mark.slow) for x in DTYPES], ids=str
)
def test_every_dtype(dtype):
    a, b, w = whole((9, 4, 5), dtype), whole((9, 4, 3), dtype), whole((9, 4), dtype)
    wide = np.complex128 if dtype.kind == "c" else np.int64
    for subscripts, operands in [("eqi,eqj,eq->eij", (a, b, w)), ("eqi->q", (a,))]:
        wanted = np.einsum(subscripts, *(x.astype(wide) for x in operands)).astype(dtype)
        assert_same(gs.einsum(subscripts, *operands), wanted)


@pytest.mark.parametrize("dtype", ["float64", "longdouble", "object"])
@pytest.mark.parametrize("optimize", [True, False])
def test_every_pair_has_the_type_of_the_whole(dtype, optimize):
    q, x = np.full((2, 2), 100, np.int8), np.ones((2, 50), int).astype(dtype)
    result = gs.einsum("ij,jk,kl->il", q, q, x, optimize=optimize)
    assert_same(result, np.full((2, 50), 40_000).astype(dtype))


def test_objects():
    third = np.full((1, 2), Fraction(1, 3))
    total = gs.einsum("ij,ij,ij->", third, third, third)
    assert type(total) is Fraction and total == Fraction(2, 27)
    out = np.zeros((3, 2), object)
    assert gs.einsum("ij,ij,kj->ij", third, third, third, out=out) is out
    assert (out == Fraction(1, 27)).all()
    assert gs.tensordot(third, third)[()] == Fraction(2, 9)


@pytest.mark.parametrize("dtype", ["float64", "longdouble"])
@pytest.mark.parametrize("optimize", [True, False])
def test_hundreds_of_operands(dtype, optimize):
    x = np.array([1, -1, 2], dtype)
    assert gs.einsum(",".join("i" * 201), *[x] * 201, optimize=optimize) == 2.0**201


def test_every_letter_at_once():
    letters, step = string.ascii_letters, np.array([[1.0, 1], [0, 1]])
    subscripts = ",".join(letters[i : i + 2] for i in range(51)) + "->aZ"
    assert gs.einsum(subscripts, *[step] * 51).tolist() == [[1, 51], [0, 1]]


def test_one_operand_with_nothing_to_sum_is_a_view():
    a = np.zeros((3, 3))
    gs.einsum("ii->i", a)[...] = 1
    assert_same(a, np.eye(3))
    assert gs.einsum("ij->ji", a).base is a
    assert not gs.einsum("ij->ji", constant(3, 3)).flags.writeable
    assert_same(gs.einsum("ij->ji", gs.conj(a * 1j)), np.conj(a * 1j))


def test_a_view_of_a_packed_matrix_cannot_change_it():
    packed = gs.pack(np.eye(3))
    if (view := gs.einsum("ii->i", packed)).flags.writeable:
        view[...] = 5
    assert_same(np.asarray(packed), np.eye(3))


@pytest.mark.parametrize(
    ("subscripts", "count", "target"),
    [
        ("ij,jk->ik", 2, lambda a: a),
        ("ij,jk,kl->il", 3, lambda a: a.T),
        ("ij->ji", 1, lambda a: a),
        ("ij,ij->i", 2, lambda a: a[::-1, 3]),
        ("ij,ji->", 2, lambda a: a[0, 0, ...]),
    ],
)
@pytest.mark.parametrize("dtype", ["float64", "longdouble"])
def test_an_out_that_is_also_an_input(subscripts, count, target, dtype):
    a = whole((40, 40), dtype)
    wanted = a.copy()
    target(wanted)[...] = np.einsum(subscripts, *[a] * count)
    assert gs.einsum(subscripts, *[a] * count, out=(out := target(a))) is out
    assert_same(a, wanted)


@pytest.mark.parametrize(
    ("subscripts", "keywords", "error", "cause"),
    [
        ("ij,jk->ik", {}, ValueError, "label 'j' has length 2 in operand 1, but 3"),
        ("ii,jk->jk", {}, ValueError, "no diagonal along label 'i'"),
        ("ij,kj->iq", {}, ValueError, "label 'q', which no operand has"),
        ("ij,kj->ii", {}, ValueError, "label 'i' more than once"),
        ("ij,ij->ij", {}, ValueError, "differ along label 'j'"),
        ("ij,kj->i", {}, ValueError, r"the result has shape \(2,\)"),
        ("ij,kjl->ik", {}, ValueError, "operand 1 has 2 dimension.*'kjl'"),
        ("ij->ij", {}, ValueError, "1 operand.*there are 2"),
        ("i1,k1->ik", {}, ValueError, "'1' in"),
        ("...j,kj->k", {}, ValueError, "the output needs one"),
        ("ij,kj->ik", {"order": "Z"}, ValueError, "order must be"),
        ("ij,kj->ik", {"casting": "any"}, ValueError, "casting must be"),
        ("ij,kj->ik", {"dtype": "f4"}, TypeError, "operand 0 from float64 to float32"),
        ("ij,kj->ik", {"optimize": "best"}, TypeError, "optimize must be"),
        ("ij,kj->ik", {"optimize": ["einsum_path", (0, 2)]}, ValueError, r"step \(0, 2\)"),
        ("ij,kj->ik", {"optimize": ["einsum_path", (0,)]}, ValueError, "leaves 2 operands"),
    ],
)
def test_a_mistake_is_named_before_anything_is_written(subscripts, keywords, error, cause):
    a, out = np.ones((2, 3)), np.zeros((2, 2))
    with pytest.raises(error, match=cause):
        gs.einsum(subscripts, a, a, out=out, **keywords)
    assert not out.any()


def test_tensordot_names_the_axes_that_differ():
    with pytest.raises(ValueError, match="axis 1 of a does not match axis 0 of b"):
        gs.tensordot(np.ones((2, 3)), np.ones((1, 3)), 1)


@pytest.mark.parametrize(
    ("call", "kind"),
    [
        (lambda a: gs.einsum("ij,j", a, a), ValueError),
        (lambda a: gs.einsum(a, 0, a, [0, 1]), TypeError),
        (lambda a: gs.tensordot(a, a, ([0], [0, 1])), ValueError),
        (lambda a: gs.tensordot(a, a, (..., 0)), TypeError),
        (lambda a: gs.tensordot(a, a, 3), np.exceptions.AxisError),
    ],
)
def test_a_wrong_notation_raises_a_standard_error(call, kind):
    with pytest.raises(kind) as caught:
        call(np.ones((2, 2)))
    assert caught.type is kind


def test_a_float_is_no_axis_even_after_a_call_with_its_integer():
    a = np.ones((2, 2))
    for call in (lambda x: gs.tensordot(a, a, x)), (lambda x: gs.einsum(a, [0, x], [0])):
        call(1)
        with pytest.raises(TypeError, match=r"must be an integer, not 1\.0"):
            call(1.0)


def test_a_chain_too_long_to_plan_says_so():
    with pytest.raises(ValueError, match="1200 operands make a chain too long"):
        gs.einsum(",".join("i" * 1200), *[np.ones(2)] * 1200, optimize=False)


@pytest.mark.parametrize("n", [300, 2000])
def test_an_intermediate_that_cannot_fit_is_refused_at_once(n):
    operands, out = [*[constant(n, n, n)] * 2, *[constant(n, n)] * 3], np.zeros(())
    with pytest.raises(MemoryError):
        gs.einsum("abc,def,ad,be,cf->", *operands, optimize=False, out=out)
    assert out == 0


@pytest.mark.parametrize("dtype", ["float32", *HALVES], ids=str)
def test_the_error_bound_holds_for_each_pair(dtype):
    operands = noise((5, 300, 6), dtype), noise((5, 300, 7), dtype), noise((5, 300), dtype)
    wide = [x.astype(np.float64) for x in operands]
    exact = np.einsum("eqi,eqj,eq->eij", *wide)
    size = np.einsum("eqi,eqj,eq->eij", *map(abs, wide))
    bound = ((1 + 8) + (300 + 8)) * np.finfo(np.float32).eps * size
    rounding = 2.0**-8 if dtype == BFLOAT16 else np.finfo(dtype).eps / 2
    error = abs(gs.einsum("eqi,eqj,eq->eij", *operands).astype(np.float64) - exact)
    assert (error <= bound + rounding * (abs(exact) + bound)).all()


def test_halves_are_rounded_once_at_the_end():
    large, small = np.full((2, 2), 1024, "f2"), np.full((2, 2), 2.0**-12, "f2")
    assert (gs.einsum("ij,jk,kl", large, large, small, optimize=False) == 1024).all()
    assert gs.einsum("i,i,i", large[0], large[0], small[0], optimize=False) == 512


@pytest.mark.parametrize(
    ("subscripts", "terms"),
    [("ni->", 4e6), ("ni->i", 2e6), ("ni,ni->i", 2e6), ("ni,nj,nj,ni->", 8e6)],
)
def test_long_float32_sums_do_not_drift(subscripts, terms):
    tenths, ones = np.full((2_000_000, 2), 0.1, "f4"), np.ones((2_000_000, 2), "f4")
    result = gs.einsum(subscripts, tenths, *[ones] * subscripts.count(","))
    np.testing.assert_allclose(result, terms / 10, rtol=1e-5)


@pytest.mark.parametrize("subscripts", ["ijk,kjl->il", "ijk,ijk->i", "ijk,ijl,ij->ikl", "ijk->j"])
def test_nan_and_infinity_go_where_they_should(subscripts):
    terms = subscripts.partition("->")[0].split(",")
    operands = [1 + abs(whole((9,) * len(term))) for term in terms]
    operands[0][1, 2, 3], operands[0][4, 5, 6], operands[-1][8, 8] = np.nan, np.inf, -np.inf
    operands[-1][6, 5] *= len(terms) == 1  # zero times infinity
    with np.errstate(invalid="ignore"):
        wanted = np.einsum(subscripts, *operands)
    assert_same(gs.einsum(subscripts, *operands, out=np.full_like(wanted, np.nan)), wanted)


def test_a_real_operand_brings_no_zero_times_infinity():
    z = np.array([complex(np.inf, 1), 1])
    assert gs.einsum("i,i->i", np.ones(2), z)[0] == z[0]
    assert gs.einsum("i->", z) == z[0]


def test_lists_views_and_packed_matrices():
    a, b = whole((3, 4), "complex128"), whole((3, 2), "complex128")
    assert_same(gs.einsum("ij,jk", gs.adjoint(a), gs.pack(b)), a.conj().T @ b)
    assert_same(gs.tensordot(gs.pack(a), b.tolist(), (0, 0)), a.T @ b)
    assert_same(gs.einsum("ji,jk", a.view(np.recarray), b), a.T @ b)


@pytest.mark.parametrize("name", ["float32", "bfloat16", "complex64"])
def test_tensors_give_tensors(name):
    torch = pytest.importorskip("torch")
    a = torch.arange(9).reshape(3, 3).to(getattr(torch, name))
    a = (a * 1j).conj() if a.is_complex() else a
    for subscripts in "ij,jk->ik", "ij,ij->", "ii->i", "ij->ji":
        operands = [a] * (1 + subscripts.count(","))
        assert torch.equal(gs.einsum(subscripts, *operands), torch.einsum(subscripts, *operands))
    assert torch.equal(gs.tensordot(a, a), torch.tensordot(a, a))
    out = torch.zeros(3, 3, dtype=a.dtype)
    assert gs.einsum("ij,jk", a, a, out=out) is out and torch.equal(out, a @ a)
    with pytest.raises(TypeError, match="convert one"):
        gs.einsum("ij,jk", a, torch.ones(3, 3, dtype=torch.float64))
    with pytest.raises(TypeError, match="detach"):
        gs.einsum("ij,jk", a, torch.ones(3, 3, dtype=a.dtype, requires_grad=True))


def test_labels_units_and_masks_are_not_dropped_in_silence():
    pd, xr, units = map(pytest.importorskip, ["pandas", "xarray", "astropy.units"])

    v = np.array([1.0, 2.0])
    same, other = pd.Series(v, ["x", "y"]), pd.Series(v, ["y", "x"])
    assert_same(gs.einsum("i,i->i", same, same), v * v)
    assert gs.einsum("i,i", same, other) == np.einsum("i,i", same, other)
    with pytest.raises(ValueError, match="different labels"):
        gs.plan(gs.einsum, "i,i", same, other)
    x, y = xr.DataArray(v, dims="x"), xr.DataArray(v, dims="y")
    assert type(gs.tensordot(x, y, 1)) is np.ndarray
    assert gs.einsum("i,i", v * units.m, v * units.s) == 5 * units.m * units.s
    assert gs.tensordot(v * units.m, v, 1) == 5 * units.m
    with pytest.raises(TypeError, match="mask"):
        gs.einsum("i,i", np.ma.array(v), v)


def test_as_a_backend_of_opt_einsum():
    subscripts = "abc,cd,dbe,ee,\N{GREEK SMALL LETTER ALPHA}a->ea"
    operands = [whole((4,) * len(term)) for term in subscripts[:-4].split(",")]
    wanted = opt_einsum.contract(subscripts, *operands)
    out = np.empty_like(wanted)
    with gs.Context() as context:
        assert_same(opt_einsum.contract(subscripts, *operands, backend="gemmsmith"), wanted)
        opt_einsum.contract(subscripts, *operands, out=out, backend="gemmsmith")
        expression = opt_einsum.contract_expression("ij,jk,kl->li", *[(4, 4)] * 3)
        a = operands[1]
        assert_same(expression(a, a, a, backend="gemmsmith"), (a @ a @ a).T)
    assert_same(out, wanted)
    assert context.cache_info().misses > 0


@pytest.mark.parametrize("optimize", [False, True, "optimal", ["einsum_path", (1, 2), (0, 1)]])
@pytest.mark.parametrize("dtypes", ["hHf", "fhH", "Hfh", "bBe", "hHF"])
def test_the_operands_are_promoted_all_at_once(dtypes, optimize):
    """In pairs, int16 and uint16 would give int32, and then float64."""
    operands = [np.full((2, 2), 3, x) for x in dtypes]
    actual = gs.einsum("ij,jk,kl->il", *operands, optimize=optimize)
    assert_same(actual, np.full((2, 2), 108, np.result_type(*operands)))


def test_out_and_gemms_addends_are_promoted_with_the_rest():
    a, b, out = (np.full((2, 2), 3, x) for x in "hHf")
    assert_same(gs.gemm(a, b, c=out), np.full((2, 2), 21, np.float32))
    assert_same(gs.einsum("ij,jk", a, b, out=out), np.full((2, 2), 18, np.float32))


@pytest.mark.parametrize("subscripts", ["ij->ji", "ii->i", "ij", "...->..."])
@pytest.mark.parametrize("casting", ["safe", "no"])
@pytest.mark.parametrize("dtype", ["float32", "int8", "complex128", "U3"])
@pytest.mark.parametrize("stored", ["<f8", ">f8"])
def test_a_view_ignores_dtype(subscripts, casting, dtype, stored):
    x = np.arange(9).reshape(3, 3).astype(stored)
    view = gs.einsum(subscripts, x, dtype=dtype, casting=casting)
    assert view.dtype == x.dtype and np.shares_memory(view, x)
    assert (view == np.einsum(subscripts, x)).all()


def test_frames_whose_labels_disagree_are_promoted_all_at_once_too():
    pandas = pytest.importorskip("pandas")
    frames = [pandas.DataFrame(np.full((2, 2), 3, x), columns=[*"xy"]) for x in "hHf"]
    assert_same(gs.einsum("ij,jk,kl->il", *frames), np.full((2, 2), 108, np.float32))
