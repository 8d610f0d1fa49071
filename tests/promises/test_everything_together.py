"""Draws every argument of a call together, because some faults need several at once.

To add a function, write a drawer for its operands and list it in DRAWERS with its keywords. To add
a keyword, list it there and give it an entry in KEYWORDS. support.oracle must know both.
"""

import contextlib
import random

import numpy as np
import pytest
from support.algorithms import algorithms_for, cold_plan
from support.families import MIXED_TILES, every_scheme, tiny_caches
from support.operands import BLAS_TYPES, DTYPES, LAYOUTS, full_scale, laid_out, poison, whole
from support.oracle import SMOOTH_ACTIVATIONS, assert_same, expected, result_type

import gemmsmith as gs

ADDENDS = ("c", "bias")
QUICK_SEEDS = range(48, 54)
EQUATIONS = [
    *("ij,jk->ik", "ikj,jlk->li", "ij,ij->i", "i,j->ji", "ij,ji->ij", "iij->i"),
    *("ij,jk,kl->il", "qi,qj,q->ij", "qi,ij,qj->q", "ij,k,k,jl->"),
]


class Draw(random.Random):
    """One call, as it is being drawn."""

    def __init__(self, function, seed):
        super().__init__(f"{function.__name__} {seed}")
        self.function, self.args, self.kwargs = function, [], {}
        self.dtype = self.choice(self.choice([BLAS_TYPES, DTYPES]))
        self.mixes = self.chance(0.25)
        self.stack = self.choice([(), (), (), (), (3,), (2, 1), (2, 3), (0,)])
        self.shape = ()  # the result's

    def chance(self, probability):
        return self.random() < probability

    def size(self):
        if self.chance(0.03):
            return 0
        large = self.randint(60, 130) if self.stack else self.randint(200, 420)
        return self.choice([1, self.randint(2, 9), self.randint(10, 50), large, large, large])

    def array(self, shape, dtype=None):
        if dtype is None:
            dtype = self.choice(DTYPES) if self.mixes else self.dtype
        return self.laid_out(whole(shape, dtype))

    def laid_out(self, x):
        return laid_out(x, self.choice(["rows", self.choice(LAYOUTS)]))

    def broadcast(self, shape):
        """A shape that broadcasts to the given one."""
        if self.chance(0.7):
            return shape
        return tuple(self.choice([1, x]) for x in shape[self.randint(0, len(shape)) :])

    @property
    def result_dtype(self):
        return result_type(*self.args, **self.kwargs)

    def __str__(self):
        def brief(x):
            if isinstance(x, np.ndarray):
                return f"{x.dtype.str}{x.shape}{x.strides}@{x.ctypes.data:x}"
            return repr(x)

        named = (f"{name}={brief(x)}" for name, x in self.kwargs.items())
        return f"{self.function.__name__}({', '.join([*map(brief, self.args), *named])})"


def product(draw):
    m, n, k = draw.size(), draw.size(), draw.size()
    if draw.chance(0.3):
        m = n = k  # so that `out` can be a factor
    a, b = draw.array((*draw.stack, m, k)), draw.array((*draw.broadcast(draw.stack), k, n))
    if draw.chance(0.15):
        b = a.mT
    elif not draw.stack and draw.chance(0.15):
        a, b = draw.choice([(draw.array((k,)), b), (a, draw.array((k,)))])
    draw.args, draw.shape = [a, b], np.matmul(np.zeros(a.shape), np.zeros(b.shape)).shape


def gram(draw):
    k, n = draw.size(), draw.size()
    draw.args, draw.shape = [draw.array((*draw.stack, k, n))], (*draw.stack, n, n)


def terms(draw):
    m = draw.size()
    draw.shape = (*draw.stack, m, draw.choice([m, draw.size()]))
    draw.args = [draw.array(draw.shape), draw.array(draw.broadcast(draw.shape))]
    draw.shuffle(draw.args)
    if draw.function is gs.geam and draw.chance(0.2):
        draw.args = [draw.array(draw.shape)]


def contraction(draw):
    equation = draw.choice(EQUATIONS)
    sizes = {x: draw.choice([1, 2, 3, 8, 17, draw.size() // 8]) for x in "ijklq"}
    if draw.chance(0.4):
        sizes = dict.fromkeys(sizes, sizes["i"])  # so that `out` can be an operand
    terms = equation.partition("->")[0].split(",")
    shapes = [(*draw.broadcast(draw.stack), *map(sizes.get, term)) for term in terms]
    subscripts = "..." + equation.replace(",", ",...").replace("->", "->...")
    draw.args = [subscripts, *map(draw.array, shapes)]
    draw.shape = np.einsum(subscripts, *map(np.zeros, shapes)).shape


def paired_axes(draw):
    k = [draw.choice([1, 3, 16, draw.size() // 8]) for _ in range(draw.randint(0, 2))]
    a, b = draw.array((*k, *draw.stack, draw.size() // 2)), draw.array((*k, draw.size() // 2))
    axes = draw.kwargs["axes"] = [draw.sample(range(x.ndim), len(k)) for x in (a, b)]
    draw.args = [np.moveaxis(x, range(len(k)), to) for x, to in zip((a, b), axes, strict=True)]


def addend(draw):
    if draw.function is gs.gram and draw.chance(0.6):
        lower = np.tril(draw.array(draw.shape), -1)
        return draw.laid_out(lower + lower.conj().mT)
    return draw.array(draw.broadcast(draw.shape))


def weights(draw):
    dtype = draw.choice([x for x in DTYPES if x.kind != "c"]) if draw.mixes else draw.dtype
    return draw.array(draw.args[0].shape[:-1], np.empty(0, dtype).real.dtype)


def wider_dtype(draw):
    return np.dtype("complex128" if draw.result_dtype.kind == "c" else "float64")


def scalar(draw):
    others = {"b": [1], "i": [-1, 2, -3], "u": [2, 3], "c": [-1, 2, 0.5, 1 - 2j]}
    other = draw.choice(others.get(draw.result_dtype.kind, [-1, 2, 0.5]))
    return draw.choice([0, 1, other, other])


def activation(draw):
    return (
        draw.choice(["relu"] * 3 + SMOOTH_ACTIVATIONS) if draw.result_dtype.kind in "fV" else None
    )


def out(draw):
    """Fresh, or an input, or an input seen another way."""
    dtype, inputs = draw.result_dtype, [*draw.args, *map(draw.kwargs.get, ADDENDS)]
    fitting = [x for x in inputs if isinstance(x, np.ndarray)]
    fitting = [x for x in fitting if (x.shape, x.dtype) == (draw.shape, dtype)]
    if not fitting or draw.chance(0.2):
        return draw.laid_out(poison(draw.shape, wider_dtype(draw) if draw.chance(0.2) else dtype))
    x = draw.choice([fitting[-1], draw.choice(fitting)])
    is_square = x.ndim > 1 and x.shape[-1] == x.shape[-2]
    return draw.choice([x, x, x, x.mT if is_square else x, x[::-1] if x.ndim else x])


# How often each keyword is given, and its drawer. Later ones may depend on earlier ones.
KEYWORDS = {
    "weights": (0.5, weights),
    "bias": (0.3, addend),
    "c": (0.8, addend),
    "dtype": (0.1, wider_dtype),
    "alpha": (0.9, scalar),
    "beta": (0.9, scalar),
    "activation": (0.3, activation),
    "out": (0.75, out),
    "order": (0.3, lambda draw: draw.choice("KACF")),
    "casting": (0.2, lambda draw: draw.choice(["same_kind", "unsafe"])),
    "optimize": (0.3, lambda draw: draw.choice([False, "greedy", "optimal"])),
    "axes": (0.3, lambda draw: [] if draw.args[0].ndim > 1 < draw.args[1].ndim else None),
}
DRAWERS = {
    gs.matmul: (product, {"dtype", "out", "order", "casting", "axes"}),
    gs.gemm: (product, {"c", "bias", "dtype", "alpha", "beta", "activation", "out"}),
    gs.gram: (gram, {"weights", "c", "dtype", "alpha", "beta", "out"}),
    gs.geam: (terms, {"dtype", "alpha", "beta", "out"}),
    gs.add: (terms, {"out"}),
    gs.subtract: (terms, {"out"}),
    gs.einsum: (contraction, {"dtype", "out", "order", "casting", "optimize"}),
    gs.tensordot: (paired_axes, set()),
}


def drawn(function, seed):
    draw, (operands, keywords) = Draw(function, seed), DRAWERS[function]
    operands(draw)
    if function is gs.subtract and draw.result_dtype.kind == "b":
        draw.args[0] = draw.args[0].astype("int8")
    for name, (probability, drawer) in KEYWORDS.items():
        if name in keywords and draw.chance(probability) and (x := drawer(draw)) is not None:
            draw.kwargs[name] = x
    if draw.chance(0.2):
        place = draw.randrange(function is gs.einsum, len(draw.args))
        draw.args[place] = gs.conj(draw.args[place])
    elif operands not in (gram, terms) and draw.args[-1].ndim == 2 and draw.chance(0.25):
        draw.args[-1] = packed(draw) if operands is product else gs.pack(draw.args[-1])
    return draw


def packed(draw):
    a, b = draw.args
    if draw.result_dtype not in ("float32", "float64") or b.dtype.kind != "f" or draw.chance(0.4):
        return gs.pack(b)
    if activations := a.dtype.kind == "f" and draw.chance(0.5):
        a[..., :1], a[..., 1:2] = 127, -127
    return gs.quantize(full_scale(b), activations=activations)


def with_axes_moved(draw, wanted):
    """Moves the matrices out of the last two axes, and says where they went."""
    arrays = [*map(np.asarray, draw.args), wanted]
    axes = draw.kwargs["axes"] = [tuple(draw.sample(range(x.ndim), 2)) for x in arrays]
    *draw.args, wanted = (np.moveaxis(x, (-2, -1), to) for x, to in zip(arrays, axes, strict=True))
    if "out" in draw.kwargs:
        draw.kwargs["out"] = np.moveaxis(draw.kwargs["out"], (-2, -1), axes[2])
    return wanted


def runner(draw):
    """The function itself, or one algorithm with general kernels (cold) or with its own (hot)."""
    planner = draw.choice([None, None, cold_plan, gs.plan])
    if planner is None:
        return draw.function
    if draw.function in (gs.einsum, gs.tensordot):  # which have no cold plans
        planner = gs.plan
    name = draw.choice(algorithms_for(draw.function, *draw.args, **draw.kwargs))
    print("by", planner.__name__, name)
    return planner(draw.function, *draw.args, algorithm=name, **draw.kwargs)


def check(function, seed):
    draw = drawn(function, seed)
    wanted = expected(function, *draw.args, **draw.kwargs)
    if function is gs.matmul and "axes" in draw.kwargs:
        wanted = with_axes_moved(draw, wanted)
    out = draw.kwargs.get("out")
    before = None if out is None else out.copy()
    caches = tiny_caches() if draw.chance(0.6) else contextlib.nullcontext()
    threads = draw.choice([1, 2, 3, 8])
    accuracy = random.Random(seed).choice(["elementwise", "normwise"])
    tile = (None, *MIXED_TILES)[seed % 3]
    schemes = every_scheme(tile) if accuracy == "normwise" else contextlib.nullcontext()
    with caches, schemes, gs.options(threads=threads, accuracy=accuracy):
        print(f"seed {seed}, {gs.num_threads()} threads: {draw}")  # pytest shows it after a failure
        run = runner(draw)
        for _ in ("planned", "cached"):
            if out is not None:
                np.copyto(out, before)
            result = run(*draw.args, **draw.kwargs)
            assert out is None or result is out
            if draw.kwargs.get("activation") in SMOOTH_ACTIVATIONS:
                tolerance = {2: 2e-2, 4: 1e-5, 8: 1e-12}[draw.result_dtype.itemsize]
                pair = (np.asarray(x).astype(float) for x in (result, wanted))
                np.testing.assert_allclose(*pair, rtol=tolerance, atol=tolerance)
            else:
                assert_same(result, wanted)


@pytest.mark.parametrize("seed", QUICK_SEEDS)
@pytest.mark.parametrize("function", DRAWERS, ids=lambda function: function.__name__)
def test_a_few_calls(function, seed):
    check(function, seed)


@pytest.mark.slow
@pytest.mark.parametrize("seed", [x for x in range(150) if x not in QUICK_SEEDS])
@pytest.mark.parametrize("function", DRAWERS, ids=lambda function: function.__name__)
def test_many_calls(function, seed):
    check(function, seed)
