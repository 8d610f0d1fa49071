"""Draws a tall matrix's condition, rank, design, dtype and layout, with the call's arguments."""

import contextlib

import numpy as np
import pytest
import scipy.linalg
from support.accelerated import outcome, takers
from support.factorizations import (
    adjoint,
    departure_from_unitary,
    every_tall_matrix_taken,
    product,
    unitary,
)
from support.families import FAMILIES, family_in_force
from support.operands import LAYOUTS, laid_out, noise
from support.oracle import assert_same_bits
from support.seeds import generator, reseed

import gemmsmith as gs

DESIGNS = [
    *["plain"] * 3,
    *["graded"] * 3,
    *("scaled", "one-hot", "dummies", "centred dummies", "centred", "collinear", "triangular"),
    *("zero column", "extreme", "not finite"),
]


def pick(options):
    return options[generator().integers(len(options))]


def drawn_matrix(design, rows, cols, dtype):
    random, is_complex = generator(), np.dtype(dtype).kind == "c"
    a, some = noise((rows, cols), "D" if is_complex else "d"), 1 + cols // 2
    if design == "graded":
        a = a * np.geomspace(1, 10 ** -random.uniform(0, 18), cols)
        a = a @ unitary(random, cols, cols, is_complex)
    elif design == "scaled":
        a *= 10 ** random.uniform(-6, 6, cols)
    elif "dummies" in design or design == "one-hot":
        groups = pick([random.integers(some, size=rows), np.arange(rows) % some])
        a[:, :some] = groups[:, None] == np.arange(some)
        a[:, 0] = a[:, 0] if design == "one-hot" else 1
        a[:, 1:some] -= a[:, 1:some].mean(0) * (design == "centred dummies")
    elif design == "centred":
        a -= a.mean(0)
        a[:, 0] = 1
    elif design == "collinear":
        a[:, -1] = a[:, :some].sum(1)
    elif design == "triangular":
        a[:, :some] = np.triu(a[:, :some].real)
    elif design == "zero column":
        a[:, random.integers(cols)] = 0
    elif design == "extreme" and dtype in "dD":
        a *= pick([1e-300, 1e-150, 1e-25, 1e80, 1e160, 1e300])
    elif design == "not finite":
        a[random.integers(rows), random.integers(cols)] = np.nan
    return laid_out(a.astype(dtype), pick([x for x in LAYOUTS if x != "swapped"]))


def drawn_call(name):
    """A function of no arguments, its matrix, and the right-hand side."""
    cols, dtype = pick([1, 2, 3, 4, 5, 7, 12, 30]), pick("ddddDfF")
    a = drawn_matrix(pick(DESIGNS), cols * pick([3, 50, 200]) + pick([0, 1, 700]), cols, dtype)
    module, b = pick([np.linalg, scipy.linalg]), None
    if name == "qr":
        keywords = {"mode": pick(["r", *["reduced" if module is np.linalg else "economic"] * 2])}
    elif name == "lstsq":
        b = noise((len(a), *pick([(), (), (1,), (3,)])), pick([dtype, dtype, "d", "D"]))
        b = b if b.ndim > 1 else b * pick([0, 1e-9, 1]) + a[:, 0]
        keywords = {"rcond" if module is np.linalg else "cond": pick([None, None, -1, 1e-6, 0.3])}
    else:
        a, keywords = pick([a, a, a.T]), {"full_matrices": False, "compute_uv": name == "svd"}
        if module is scipy.linalg:
            keywords["lapack_driver"] = pick(["gesdd", "gesvd"])
    function = getattr(module, name.removesuffix("vals"))
    print(module.__name__, a.shape, a.dtype, keywords)
    return lambda: function(*([a] if b is None else [a, b]), **keywords), a, b


def parts(result):
    return [np.asarray(x) for x in (result if isinstance(result, tuple) else [result])]


def assert_close(x, y, tolerance):
    assert np.abs(x - y).max(initial=0) <= tolerance


def assert_like_lapack(name, a, b, ours, theirs):
    eps, wide = np.finfo(ours[0].dtype).eps, a.astype("D")
    eps = max(eps, np.finfo(a.dtype).eps) if name == "lstsq" and b.dtype == a.dtype else eps
    s = np.linalg.svdvals(wide)
    slack = (20 + 2 * min(a.shape)) * eps
    if name == "svdvals":
        assert_close(ours[0], theirs[0], slack * s[0])
    elif name == "lstsq":
        (x, residues, rank, values), (their_x, their_residues, their_rank, their_values) = (
            ours,
            theirs,
        )
        assert rank == their_rank
        assert_close(values, their_values, slack * s[0])
        condition, size = s[0] / s[rank - 1], np.linalg.norm(b)
        gap = s[0] / (s[rank - 1] - (s[rank] if rank < len(s) else 0))
        residual = np.linalg.norm(wide @ their_x - b)
        bound = gap * (np.linalg.norm(their_x) + (condition * residual + size) / s[0])
        assert_close(x, their_x, slack * bound)
        known = ~np.isnan(their_residues)  # SciPy 1.18 gives NaN where the rank is deficient
        assert (np.isnan(residues) != known).all()
        tolerance = slack * size * (size + condition * residual)
        assert_close(residues[known], their_residues[known], tolerance)
    elif name == "qr":
        r, their_r = (x[-1][: len(s)] for x in (ours, theirs))
        assert (np.sign(r.diagonal().real) == np.sign(their_r.diagonal().real)).all()
        sizes = np.linalg.norm(wide / s[0], axis=0) * s[0]
        assert_close(r / sizes, their_r / sizes, slack * np.linalg.cond(wide / sizes))
        if len(ours) == 2:
            assert departure_from_unitary(ours[0]) < slack
            assert np.linalg.norm((product(*ours) - a) / sizes, axis=0).max() < slack
    else:
        u, values, vh = ours
        assert departure_from_unitary(u) < slack and departure_from_unitary(adjoint(vh)) < slack
        assert np.linalg.norm((product(u * values, vh) - a) / s[0]) < slack * len(s) ** 0.5
        assert_close((theirs[0].conj() * u).sum(0), 1, 0.1)  # LAPACK's signs and phases


def is_taken_and_right(name, seed):
    reseed(1000 * seed)
    call, a, b = drawn_call(name)
    before = a.copy()
    theirs, their_warnings = outcome(call)
    with contextlib.ExitStack() as stack:
        stack.enter_context(family_in_force(pick(FAMILIES)))
        stack.enter_context(every_tall_matrix_taken())
        taken = stack.enter_context(takers("tall"))
        ours, our_warnings = outcome(call)
        with gs.options(threads=3):
            again, _ = outcome(call)
    assert type(ours) is type(theirs) and our_warnings == their_warnings
    assert_same_bits(a.copy(), before)
    if isinstance(theirs, Exception):
        assert str(ours) == str(theirs)
        return False
    for x, y, z in zip(parts(ours), parts(theirs), parts(again), strict=True):
        assert (x.dtype, x.shape) == (y.dtype, y.shape)
        assert name == "lstsq" or x.squeeze().strides == y.squeeze().strides
        assert_same_bits(x, z)
    if taken[-1]:
        with np.errstate(all="ignore"):
            assert_like_lapack(name, a, b, parts(ours), parts(theirs))
    return taken[-1]


NAMES = ["qr", "svd", "svdvals", "lstsq"]


@pytest.mark.parametrize("name", NAMES)
def test_a_few(name):
    assert sum(is_taken_and_right(name, seed) for seed in range(12)) >= 2


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("first", range(100, 400, 100))
def test_many(name, first):
    assert sum(is_taken_and_right(name, seed) for seed in range(first, first + 100)) >= 20
