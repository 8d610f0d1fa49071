"""Every way into NumPy's products gives NumPy's outcome under `gs.accelerate`."""

import operator

import numpy as np
import pytest
from numpy import dot, einsum, tensordot  # before any switch
from support.accelerated import check, compare, takers
from support.operands import LAYOUTS, laid_out, poison, whole
from support.seeds import generator, reseed

import gemmsmith as gs

pytestmark = pytest.mark.usefixtures("own_context")

UFUNCS = [getattr(np, x) for x in ("matmul", "vecdot", "matvec", "vecmat") if hasattr(np, x)]
PRODUCTS = [dot, np.ndarray.dot, np.inner, np.vdot, *UFUNCS]


@pytest.mark.parametrize("function", PRODUCTS, ids=lambda x: x.__qualname__)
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
        lambda a: dot(a.reshape(2, 16, 32), a.reshape(4, 32, 8), out=poison((2, 16, 4, 8))),
        lambda a: np.inner(a.reshape(2, 16, 32)[:, ::2], a.reshape(4, 8, 32)),
        lambda a: np.vdot(a.reshape(4, 256), a),
        lambda a: np.vdot(a.T, a.T),
    ],
)
def test_other_spellings_are_taken(function):
    check(function, whole((32, 32)))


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
    ],
)
def test_what_is_left_has_numpys_outcome(function):
    assert not any(compare(function, whole((32, 32))))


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


KINDS = [drawn_dot, drawn_vdot, drawn_ufunc, drawn_sum]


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
