"""Seeded random contractions: subscripts, sizes, layouts, dtypes, `out`, threads and algorithms."""

import contextlib
import string
from unittest import mock

import numpy as np
import pytest
from support.families import BEST, FAMILIES, family_in_force, tiny_caches
from support.guards import Guarded
from support.marks import sweep
from support.operands import BFLOAT16, DTYPES, laid_out, noise, poison, whole
from support.oracle import assert_same, assert_same_bits

import gemmsmith as gs
from gemmsmith._cpu.planning.chains import planner
from gemmsmith._cpu.planning.chains.options import options_for

LENGTHS = [1, 2, 2, 3, 3, 4, 5, 8, 8, 12, 16, 17, 33, 48, 70, 300, 2000]
MAX_TERMS, MAX_ELEMENTS = 1_500_000, 150_000
seeds = pytest.mark.parametrize(
    "seed", [pytest.param(x, marks=[pytest.mark.slow] * (x >= 8)) for x in range(120)]
)


def pick(rng, items):
    return items[rng.integers(len(items))]


def draw_equation(rng):
    """Each operand's labels, the result's, and the labels' lengths."""
    while True:
        labels = list(rng.choice(list(string.ascii_letters), rng.integers(1, 8), replace=False))
        sizes = {x: pick(rng, LENGTHS) * (rng.random() > 0.005) for x in labels}
        inputs = [
            list(rng.choice(labels, rng.integers(min(len(labels), 5) + 1), replace=False))
            for _ in range(pick(rng, [1, 2, 2, 2, 2, 3, 3, 3, 4, 5]))
        ]
        for own in inputs:
            own += own[:1] * (rng.random() < 0.1)  # a diagonal
        used = list(dict.fromkeys(x for own in inputs for x in own))
        output = [x for x in rng.permutation(used) if rng.random() < 0.6]
        volumes = [np.prod([float(sizes[x]) for x in own]) for own in (used, output, *inputs)]
        is_trivial = volumes[0] < 2000 and rng.random() < 0.9
        if volumes[0] <= MAX_TERMS and max(volumes[1:]) <= MAX_ELEMENTS and not is_trivial:
            return inputs, output, sizes


def scattered(rng, x, is_writable=False):
    """The same values with the axes stored in any order, next to an inaccessible page."""
    axes = rng.permutation(x.ndim)
    layout = pick(rng, ["rows"] * 8 + ["padded", "strided", "reversed", "unaligned", "swapped"])
    x = laid_out(x.transpose(axes), layout).transpose(np.argsort(axes))
    return Guarded(x, pick(rng, ["low", "high"]), is_writable).array if x.size else x


def draw_call(rng, values, dtypes):
    inputs, output, sizes = draw_equation(rng)
    dtype = pick(rng, dtypes)

    def operand(own):
        stretched = {x for x in own if rng.random() < 0.04}
        kind = np.dtype("int8") if dtype.kind in "fc" and rng.random() < 0.1 else dtype
        kind = np.empty(0, kind).real.dtype if rng.random() < 0.2 else kind
        x = scattered(rng, values([1 if x in stretched else sizes[x] for x in own], kind))
        return gs.conj(x) if kind.kind == "c" and rng.random() < 0.3 else x

    subscripts = f"{','.join(map(''.join, inputs))}->{''.join(output)}"
    keywords = {"order": pick(rng, "KKKCF"), "optimize": pick(rng, [True, True, False])}
    return subscripts, [operand(own) for own in inputs], {**keywords, "dtype": dtype}


def exact(subscripts, operands, dtype):
    wide = {"c": np.complex128, "f": np.float64, "V": np.float64}.get(dtype.kind, np.int64)
    total = np.einsum(subscripts, *(np.asarray(x).astype(wide) for x in operands))
    with np.errstate(all="ignore"):
        return np.asarray(total).astype(dtype)


def copies_first(link, request):
    return sorted(options_for(link, request), key=lambda option: not option.copy)


@contextlib.contextmanager
def surroundings(rng):
    with contextlib.ExitStack() as stack:
        if rng.random() < 0.3:
            stack.enter_context(family_in_force(pick(rng, FAMILIES)))
        stack.enter_context(tiny_caches() if rng.random() < 0.7 else gs.Context())
        if rng.random() < 0.4:
            stack.enter_context(mock.patch.object(planner, "options_for", copies_first))
        yield


def runners(rng, *args, **keywords):
    """The function, whose kernels serve any size, and one algorithm with the sizes compiled in."""
    with pytest.raises(ValueError, match="these do: ") as refusal:
        gs.plan(gs.einsum, *args, algorithm="?", **keywords)
    algorithm = pick(rng, str(refusal.value).split("these do: ")[1].split(", "))
    return gs.einsum, gs.plan(gs.einsum, *args, algorithm=algorithm, **keywords)


@seeds
def test_the_values_are_exact(seed):
    rng = np.random.default_rng(seed)
    subscripts, operands, keywords = draw_call(rng, whole, DTYPES)
    print(subscripts, [(x.shape, x.dtype) for x in operands], keywords)
    wanted = exact(subscripts, operands, keywords["dtype"])
    if len(operands) == 1 or rng.random() < 0.4:  # one operand alone may give a view
        keywords["out"] = scattered(rng, poison(wanted.shape, wanted.dtype), is_writable=True)
    with surroundings(rng), gs.options(threads=pick(rng, [1, 2, 5])):
        for run in runners(rng, subscripts, *operands, **keywords):
            print(run)
            if "out" in keywords:
                keywords["out"][...] = poison(wanted.shape, wanted.dtype)
            result = run(subscripts, *operands, **keywords)
            assert result is keywords.get("out", result)
            assert_same(np.asarray(result).astype(wanted.dtype), wanted)
            if "out" not in keywords:
                assert result.dtype == wanted.dtype
                assert keywords["order"] == "K" or result.flags[keywords["order"]]


@pytest.mark.parametrize(
    "seed", [pytest.param(x, marks=[pytest.mark.slow] * (x >= 1003)) for x in range(1000, 1030)]
)
def test_the_bits_follow_neither_threads_nor_compiled_sizes(seed):
    rng = np.random.default_rng(seed)
    dtypes = [np.dtype(x) for x in ("f4", "f8", "c8", "f2", BFLOAT16)]
    subscripts, operands, keywords = draw_call(rng, noise, dtypes)
    keywords["casting"] = "same_kind"
    with surroundings(rng):
        with gs.options(threads=1):
            first = np.asarray(gs.einsum(subscripts, *operands, **keywords))
        with gs.options(threads=7):
            hot = gs.plan(gs.einsum, subscripts, *operands, **keywords)
            for run in gs.einsum, hot:
                later = np.asarray(run(subscripts, *operands, **keywords))
                assert later.strides == first.strides
                assert_same_bits(later, first)


@sweep("family", FAMILIES, quick=[BEST])
def test_a_copy_before_an_elementwise_step_does_not_follow_compiled_sizes(family):
    for subscripts, shapes in {
        "ab,ba->ab": [(64, 5), (5, 64)],
        "bac,cab,cab->ac": [(64, 2, 2), (2, 2, 64), (2, 2, 64)],
    }.items():
        for dtype in "fD":
            call = subscripts, *(noise(shape, dtype) for shape in shapes)
            with family_in_force(family):
                first, later = gs.einsum(*call), gs.plan(gs.einsum, *call)(*call)
            assert later.strides == first.strides
            assert_same_bits(later, first)
