"""Draws the function, dtype, sizes, strides, broadcasting, family and spectra together."""

import numpy as np
import pytest
from support.accelerated import outcome, takers
from support.factorizations import (
    EPS,
    backward_errors,
    every_stack_taken,
    hard_matrix,
    hermitian,
    norms,
)
from support.families import FAMILIES, family_in_force
from support.operands import LAYOUTS, laid_out, noise
from support.oracle import assert_same_bits
from support.seeds import generator, reseed

import gemmsmith as gs

KEYWORDS = {
    "inv": {},
    "solve": {},
    "det": {},
    "slogdet": {},
    "cholesky": {"upper": [False, True]},
    "qr": {"mode": ["reduced", "complete"]},
    "eigh": {"UPLO": ["L", "U"]},
    "eigvalsh": {"UPLO": ["L", "U"]},
    "svd": {"full_matrices": [False, True]},
    "svdvals": {},
}
STRIDED = [x for x in LAYOUTS if x != "swapped"]


def drawn_call(name):
    random = generator()

    def pick(options):
        return options[random.integers(len(options))]

    keywords = {key: pick(options) for key, options in KEYWORDS[name].items()}
    dtype = np.dtype(pick("dddDDfF"))
    rows = cols = pick([1, 2, 2, 3, 3, 4, 5, 6, 8, 11, 16, 24])
    if name in ("qr", "svd", "svdvals"):
        rows = pick([rows, 1, 2, 3, 7, 20])
    stack = pick([(1,), (5,), (19,), (37,), (6, 3), (2, 1, 9)])
    is_hermitian = name in ("cholesky", "eigh", "eigvalsh")
    scales = [1] * 6 + ([1e-295, 1e-150, 1e-130, 1e130, 1e150, 1e295] if dtype.char in "dD" else [])
    a = np.empty((*stack, rows, cols), dtype)
    for place in np.ndindex(stack):
        x = hard_matrix(rows, cols, dtype.kind == "c", is_hermitian)
        if name in ("inv", "solve", "cholesky") and np.linalg.cond(x) > 0.01 / np.finfo(dtype).eps:
            x = x + (1 + np.abs(x).sum()) * np.eye(rows)  # or nearly every stack would fail
        a[place] = x * pick(scales)
    if is_hermitian:  # the other triangle must not be read
        is_upper = keywords.get("upper") or keywords.get("UPLO") == "U"
        a[..., np.tri(rows, k=-1, dtype=bool).T ^ (is_upper & ~np.eye(rows, dtype=bool))] = np.nan
    a = laid_out(a, pick(STRIDED))
    if len(stack) > 1 and random.random() < 0.4:
        a = a.swapaxes(0, -3)
    if name != "solve":
        return [a], keywords
    lead = a.shape[:-2]
    shape = pick(
        [(rows,), (rows, 2), (*lead, rows, 1), (*lead, rows, 5), (3, *lead[:-1], 1, rows, 2)]
    )
    return [a, laid_out(noise(shape, pick([dtype, "d", "D", "i4"])) / 1, pick(STRIDED))], keywords


def parts(result):
    return list(result) if isinstance(result, tuple) else [result]


def assert_as_accurate(name, operands, keywords, ours, theirs):
    a = operands[0]
    side = max(a.shape[-2:])
    eps = max(EPS, np.finfo(parts(ours)[0].dtype).eps)
    if name in ("eigvalsh", "svdvals"):
        whole = hermitian(a, keywords["UPLO"] == "U") if keywords else a
        assert (np.abs(ours - theirs).max(-1) <= 8 * side * eps * side * norms(whole)).all()
    elif name in ("det", "slogdet"):
        slack = 8 * side * (eps + EPS * np.linalg.cond(a.astype("D")))
        for x, y in zip(parts(ours), parts(theirs), strict=True):
            size = np.abs(y) * (1 + np.abs(np.log(np.abs(y)))) if name == "det" else 1 + np.abs(y)
            assert ((x == y) | (np.abs(x - y) <= slack * size) | np.isnan(x) & np.isnan(y)).all()
    else:
        errors, peers = (backward_errors(name, operands, keywords, x) for x in (ours, theirs))
        assert (errors <= np.maximum(4 * peers, (4 * side + 8) * eps)).all(), errors.max() / eps
    if name == "qr":
        signs = (np.signbit(np.diagonal(x.R, 0, -2, -1).real) for x in (ours, theirs))
        assert ((next(signs) == next(signs)) | (np.diagonal(theirs.R, 0, -2, -1) == 0)).all()


def check_drawn_call(name, seed):
    reseed(10_000 * seed + 500 * list(KEYWORDS).index(name))
    (operands, keywords), random = drawn_call(name), generator()
    before = [x.copy() for x in operands]

    def call(*given):
        return getattr(np.linalg, name)(*given, **keywords)

    theirs, their_warnings = outcome(call, *operands)
    with family_in_force(random.choice(FAMILIES)), every_stack_taken():
        with takers() as taken:
            ours, our_warnings = outcome(call, *operands)
        assert (taken and all(taken)) or isinstance(theirs, Exception)
        assert type(ours) is type(theirs) and our_warnings == their_warnings
        if isinstance(theirs, Exception):
            assert str(ours) == str(theirs)
            return
        # Alone, and with other neighbours at another place, a matrix keeps its bits.
        lead = parts(ours)[0].shape[: max(2, *(x.ndim for x in operands)) - 2]
        picks = tuple(random.integers(size, size=43) for size in lead)
        for chosen in picks, tuple(x[:1] for x in picks):
            with gs.options(threads=3), np.errstate(all="ignore"):
                again = call(
                    *(
                        np.broadcast_to(x, lead + x.shape[-2:])[chosen] if x.ndim > 1 else x
                        for x in operands
                    )
                )
            for x, y in zip(parts(again), parts(ours), strict=True):
                assert_same_bits(x, y[chosen])
    for x, y in zip(operands, before, strict=True):
        assert_same_bits(x, y)
    for x, y in zip(parts(ours), parts(theirs), strict=True):
        assert (x.dtype, x.shape, x.squeeze().strides) == (y.dtype, y.shape, y.squeeze().strides)
    with np.errstate(all="ignore"):
        assert_as_accurate(name, operands, keywords, ours, theirs)


@pytest.mark.parametrize("name", KEYWORDS)
@pytest.mark.parametrize("seed", range(2))
def test_a_few(name, seed):
    check_drawn_call(name, seed)


@pytest.mark.slow
@pytest.mark.parametrize("name", KEYWORDS)
@pytest.mark.parametrize("seed", range(2, 22))
def test_many(name, seed):
    check_drawn_call(name, seed)
