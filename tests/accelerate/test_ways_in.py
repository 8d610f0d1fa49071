"""Every way into NumPy's products gives NumPy's outcome under `gs.accelerate`."""

import operator

import numpy as np
import pytest
from numpy import dot, einsum, tensordot  # before any switch
from support.accelerated import assert_alike, check, compare, takers
from support.operands import LAYOUTS, laid_out, noise, poison, whole
from support.seeds import generator, reseed

import gemmsmith as gs
from gemmsmith._tools.report.recording import recording
from gemmsmith._tools.report.tallies import tallies_of

pytestmark = pytest.mark.usefixtures("own_context")

UFUNCS = [getattr(np, x) for x in ("matmul", "vecdot", "matvec", "vecmat") if hasattr(np, x)]
PRODUCTS = [dot, np.ndarray.dot, np.inner, np.vdot, *UFUNCS]


@pytest.mark.parametrize("function", PRODUCTS, ids=lambda x: x.__name__)
@pytest.mark.parametrize("dtype", ["float64", "complex64"])
def test_each_is_taken_and_given_back(function, dtype):
    a, b = whole((30, 30), dtype), whole((30, 30), dtype)
    check(function, a, b)
    with takers() as taken:
        function(a, b)
    assert taken == []


@pytest.mark.parametrize("ufunc", UFUNCS, ids=lambda x: x.__name__)
def test_a_ufunc_with_keywords_is_taken_in_its_loop(ufunc):
    a, b = whole((130, 130), "complex64"), whole((130, 130), "complex64")
    check(lambda: ufunc(a, b.T, casting="safe"))


@pytest.mark.parametrize(
    "function",
    [
        lambda a: np.cov(a[:, :2].T, ddof=0, bias=True).round(9),
        lambda a: np.linalg.multi_dot([a, a, a[:, :3]]),
        lambda a: dot(a, a, poison(a.shape)),
        lambda a: a.dot(a, out=poison(a.shape)),
        lambda a: a.dot(a[0], None),
        lambda a: dot(a[0], a.reshape(4, 32, 8), out=poison((4, 8))),
        lambda a: np.inner(a.reshape(2, 16, 32)[:, ::2], a.reshape(4, 8, 32)),
        lambda a: np.vdot(a.reshape(4, 256), a),
        lambda a: np.vdot(a.T, a.T),
        lambda a: tensordot(a, a),
        lambda a: tensordot(a, a, (np.int64(0), range(1))),
        lambda a: einsum("ij,ij", a, a),
        lambda a: einsum("ij,ij", a, a, optimize=True),
        lambda a: einsum(" i j, ...j -> ...i", a, a, dtype=np.float64, casting="unsafe", order="C"),
        lambda a: einsum(a, [0, 1], a.T, [..., 1], [0, ...]),
        lambda a: einsum("ij,jk", a, a, out=poison(a.shape).T),
        lambda a: einsum("ij,jk,kl->li", a, a, a, out=poison(a.shape), optimize=True),
        lambda a: einsum("ii,ij->j", a, a),
    ],
)
def test_other_spellings_are_taken(function):
    check(function, whole((32, 32)))


def test_dot_of_two_stacks_is_taken_until_numpy_deprecates_it():
    def function(a):
        return dot(a.reshape(2, 16, 32), a.reshape(4, 32, 8), out=poison((2, 16, 4, 8)))

    check(function, whole((32, 32)), is_ours=np.lib.NumpyVersion(np.__version__) < "2.6.0")


@pytest.mark.parametrize(
    "function",
    [
        lambda a: dot(a, 2.0),
        lambda a: dot(np.array(2.0), a),
        lambda a: np.inner(a, np.array(2.0)),
        lambda a: dot(a=a, b=a),
        lambda a: dot(a),
        lambda a: a.dot(),
        lambda a: a.dot(a, a, a),
        lambda a: a.dot(a, output=a),
        lambda a: dot(x := a.copy(), a, out=x),
        lambda a: dot(a, a, out=poison(a.shape).T),
        lambda a: dot(a, a, out=poison(a.shape, "float32")),
        lambda a: dot(a, a, out=poison(a.size)),
        lambda a: dot(a, a, out=np.broadcast_to(a.copy(), a.shape)),
        lambda a: dot(a[0], a[0], out=np.zeros(())),
        lambda a: dot(a.view(np.matrix), a),
        lambda a: dot(a[:, :0], a[:0]),
        lambda a: dot(a.astype(object), a),
        lambda a: np.vdot(a, a.T),
        lambda a: np.vdot(a, a[1:]),
        lambda a: np.inner(a, a[:, 1:]),
        lambda a: np.vecdot(a, a[1:]),
        lambda a: tensordot(a, a, ([0, 0], [0, 1])),
        lambda a: tensordot(a, a, ([0, 1], [1, 1])),
        lambda a: tensordot(a, a[:1], (0, 0)),
        lambda a: tensordot(a, a, 3),
        lambda a: tensordot(a, a, (2, 0)),
        lambda a: einsum("ij,jk->iik", a, a),
        lambda a: einsum("ij,jk->iz", a, a),
        lambda a: einsum("i...,i->i", a, a[0]),
        lambda a: einsum("ij,jk,", a, a),
        lambda a: einsum("ij,j.k", a, a),
        lambda a: einsum("ij,jk\0", a, a[1:]),
        lambda a: einsum("ij,ij->ij", a, a),
        lambda a: einsum("ij->ji", a),
        lambda a: einsum("ij,jk", a, a, dtype="float32"),
        lambda a: einsum("ij,jk", a, a, colour=1),
        lambda a: einsum("ij,jk", x := a.copy(), a, out=x),
        lambda a: einsum("ij,jk", a, a, out=poison(a.shape, "complex128")),
    ],
)
def test_what_is_left_has_numpys_outcome(function):
    assert not any(compare(function, whole((32, 32))))


@pytest.mark.parametrize(
    "contract",
    [
        lambda a, b: tensordot(a, b, ([1, 3], [2, 0])),
        lambda a, b: einsum("imae,ebmj->ijab", a, b, optimize=True),
        lambda a, b: einsum("imae,ebmj->ijab", a, b),
    ],
)
def test_a_contraction_arrives_whole_and_repeats_its_bits(contract):
    """Its operands are copied by NumPy at first, and later by a kernel."""
    a, b = whole((9, 10, 30, 31)), whole((31, 5, 10, 6))
    assert compare(contract, a, b) == [True]
    a, b = noise(a.shape), noise(b.shape)
    with gs.accelerate():
        assert len({contract(a, b).tobytes() for _ in range(20)}) == 1


def test_a_long_contraction_is_planned_whole():
    x, s = whole((3000, 40)), whole((40, 40))
    check(lambda: einsum("ij,jk,ik->i", x, s, x))
    check(lambda: einsum("ij,jk,ik->i", x[:9], s, x[:9]), is_ours=False)


@pytest.mark.slow
def test_a_long_pair_is_planned_whole():
    a, b = whole((30, 28, 31, 29), "float32"), whole((29, 27, 28, 30), "float32")
    for contract in (
        lambda: tensordot(a, b, ([1, 3], [2, 0])),
        lambda: einsum("imae,ebmj->ijab", a, b, optimize=True),
    ):
        with recording() as recorder:
            assert_alike(gs.accelerate()(contract)(), contract())
        assert [x.algorithm for x in tallies_of(recorder)] == ["contraction"]


@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize("dtypes", ["hHf", "fhH", "bBe", "hHF", "iIf"])
def test_the_dtype_of_several_operands_is_numpys(dtypes, optimize):
    """With `optimize`, NumPy promotes pair by pair, and otherwise all at once."""
    operands = [np.eye(50, dtype=x) for x in dtypes]
    check(lambda: einsum("ij,jk,kl->il", *operands, optimize=optimize))


def test_array_function_overrides_still_get_the_call():
    class Overriding(np.ndarray):
        def __array_function__(self, function, *_):
            return function.__name__

    a = whole((40, 40))
    b = a.view(Overriding)
    with gs.accelerate():
        names = dot(a, b), np.vdot(b, a), tensordot(a, b), einsum("ij,jk", a, b, optimize=True)
    assert names == ("dot", "vdot", "tensordot", "einsum")


class Draw:
    """Operands for one call: mostly fitting, in any layout and order of axes."""

    def __init__(self, dtypes):
        self.random = generator()
        self.dtypes = [self.choice(dtypes)] * 5 + [self.choice(dtypes)]

    def choice(self, options):
        return options[self.random.integers(len(options))]

    def sizes(self, most):
        return [self.choice([1, 2, 3, 5, 8, 13]) for _ in range(self.random.integers(most + 1))]

    def array(self, shape, may_broadcast=0):
        shape = [
            1 if i < may_broadcast and self.choice(range(4)) == 0 else x
            for i, x in enumerate(shape)
        ]
        if shape and self.choice(range(40)) == 0:
            shape[-1] = self.choice([0, shape[-1] + 1])
        order = (
            self.random.permutation(len(shape)) if self.choice(range(3)) == 0 else range(len(shape))
        )
        x = whole([shape[i] for i in order], self.choice(self.dtypes))
        return laid_out(x, self.choice(["rows"] * 8 + LAYOUTS)).transpose(
            np.argsort(order).astype(int)
        )


def drawn_dot(draw):
    k, function = draw.choice([1, 4, 19, 300]), draw.choice([dot, np.ndarray.dot, np.inner])
    b = [*draw.sizes(2), k]
    if function is not np.inner and len(b) > 1:
        b[-2:] = b[:-3:-1]
    return function, draw.array([*draw.sizes(3), k]), draw.array(b)


def drawn_vdot(draw):
    shape = draw.sizes(3)
    return np.vdot, draw.array(shape), draw.array(shape)


def drawn_ufunc(draw):
    ufunc, stack, k = draw.choice(UFUNCS), draw.sizes(3), draw.choice([1, 4, 19, 60])
    m = [draw.choice([1, 3, 17])] * (ufunc.__name__ in ("matmul", "matvec"))
    n = [draw.choice([1, 3, 17])] * (ufunc.__name__ in ("matmul", "vecmat"))
    keywords = draw.choice([{}, {}, {"casting": "safe"}])
    a, b = draw.array([*stack, *m, k], len(stack)), draw.array([*stack, k, *n], len(stack))
    return (lambda a, b: ufunc(a, b, **keywords)), a, b


def drawn_sum(draw):
    shape = [*draw.sizes(1), draw.choice([33, 70]), draw.choice([32, 45])]
    function = draw.choice([operator.add, operator.sub, operator.iadd, operator.isub])

    def repeated(a, b):
        """Until a sum of many axes has earned its plan."""
        return [function(a.copy("K"), b) for _ in range(2 + 2**20 // max(a.size, 1024))][-1]

    return repeated, draw.array(shape), draw.array(shape, len(shape))


def drawn_tensordot(draw):
    a, b, summed = draw.sizes(3), draw.sizes(2), draw.sizes(3)
    orders = [draw.random.permutation(len(x) + len(summed)) for x in (a, b)]
    axes = [
        [int(np.argsort(x)[i]) - draw.choice([0, len(x)]) for i in range(len(summed))]
        for x in orders
    ]
    shapes = [[(summed + own)[i] for i in order] for own, order in zip((a, b), orders, strict=True)]
    if draw.choice(range(4)) == 0:
        axes, shapes = len(summed), [a + summed, summed + b]
    return (lambda a, b: tensordot(a, b, axes=axes)), *map(draw.array, shapes)


def drawn_einsum(draw):
    letters = "aBcdEf"
    sizes, stack = {x: draw.choice([1, 2, 3, 5, 8]) for x in letters}, draw.sizes(1)
    count, dots = draw.choice([2, 2, 2, 3]), draw.choice(["", "", "..."])
    terms = [
        "".join(
            draw.random.choice([*letters], draw.choice([1, 2, 3, 4, 5]), draw.choice(range(8)) == 0)
        )
        for _ in range(count)
    ]
    once = [x for x in letters if sum(x in term for term in terms) == 1]
    kept = [
        x
        for x in letters
        if x in "".join(terms) and draw.choice(range(8)) < (7 if x in once else 2)
    ]
    output = draw.choice(["", *["->" + dots + "".join(draw.random.permutation(kept))] * 3])
    subscripts = ",".join(term + dots for term in terms) + output
    operands = [
        draw.array([sizes[x] for x in term] + stack * bool(dots), draw.choice([0, 0, 9]))
        for term in terms
    ]
    keywords = draw.choice([{}, {}, {"optimize": True}, {"optimize": True}, {"order": "F"}])
    return (lambda *operands: einsum(subscripts, *operands, **keywords)), *operands


KINDS = [drawn_tensordot, drawn_einsum, drawn_dot, drawn_vdot, drawn_ufunc, drawn_sum]


@pytest.mark.parametrize("kind", KINDS, ids=lambda x: x.__name__)
@pytest.mark.parametrize(
    ("dtypes", "count"),
    [("d", 12), pytest.param("fdDFil?B", 60, marks=pytest.mark.slow)],
)
def test_drawn_calls_have_numpys_outcome(kind, dtypes, count):
    taken = []
    for seed in range(count):
        reseed(1000 * seed)
        taken += compare(*kind(Draw(dtypes)))
    assert any(taken)
