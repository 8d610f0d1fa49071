"""Right and wrong notations of einsum and tensordot have NumPy's outcome under `gs.accelerate`."""

import itertools
import random
import sys

import numpy as np
import pytest
from support.accelerated import assert_alike, check, compare, outcome, takers
from support.operands import whole

import gemmsmith as gs
from gemmsmith import _runtime
from gemmsmith._accelerate.notations import labels_or_none

pytestmark = pytest.mark.usefixtures("own_context")

ODD_ITEMS = [
    True,
    False,
    1.0,
    np.True_,
    np.float64(1),
    np.int8(1),
    np.uint8(1),
    np.timedelta64(1, "s"),
]
ODD_ITEMS += [-1, -9, 51, 52, 257, 2**64, 10**5000, ..., None, "i", (0,), [], np.array(1)]
ODD_TEXT = [*" ,.->iZ1\0\t\N{GREEK SMALL LETTER ALPHA}", "...", "->", "  ", ""]


def forget_notations():
    _runtime.set_notation_parser(labels_or_none)


def operand(draw, ndim):
    return whole([draw.choice([2] * 12 + [1, 3]) for _ in range(ndim)])


def drawn_terms(draw, labels):
    """Operands, and their labels followed perhaps by the result's."""
    terms = [draw.choices(labels, k=draw.randrange(4)) for _ in range(draw.choice([2, 2, 2, 3]))]
    has_ellipsis = draw.random() < 0.3
    operands = [operand(draw, len(x) + has_ellipsis * draw.randrange(3)) for x in terms]
    terms += [draw.sample(labels, draw.randrange(3))] * draw.randrange(2)
    for term in terms * has_ellipsis:
        term.insert(draw.randint(0, len(term)), ...)
    return operands, terms


def drawn_text(draw):
    operands, terms = drawn_terms(draw, "iJk")
    words = ["".join("..." if x is ... else x for x in term) for term in terms]
    text = "->".join([",".join(words[: len(operands)]), *words[len(operands) :]])
    for _ in range(draw.choice([0, 1, 1, 2])):
        place = draw.randint(0, len(text))
        odd = draw.choice([" ", draw.choice(ODD_TEXT)])
        text = text[:place] + odd + text[place + (draw.random() < 0.2) :]
    optimize = draw.random() < 0.2
    return lambda: np.einsum(text, *operands, optimize=optimize)


def spoiled(draw, items):
    if items and draw.random() < 0.2:
        items[draw.randrange(len(items))] = draw.choice(ODD_ITEMS)
    others = [tuple(items), range(len(items)), draw.choice([*items, *ODD_ITEMS])]
    return draw.choice([items] * 6 + others)


def drawn_lists(draw):
    operands, terms = drawn_terms(draw, [0, 1, 30])
    lists = [spoiled(draw, term) for term in terms]
    args = [*itertools.chain(*zip(operands, lists, strict=False)), *lists[len(operands) :]]
    return lambda: np.einsum(*args)


def drawn_axes(draw):
    a, b, count = operand(draw, draw.randrange(4)), operand(draw, 3), draw.randrange(3)
    pair = [spoiled(draw, draw.choices(range(-2, 3), k=count)) for _ in range(2)]
    odd = draw.choice([x for x in ODD_ITEMS if not isinstance(x, int) or x < 300])
    axes = draw.choice([pair, pair, tuple(pair), pair[:1], pair * 2, range(2), count, odd])
    return lambda: np.tensordot(a, b, axes)


@pytest.mark.parametrize("drawn", [drawn_text, drawn_lists, drawn_axes])
@pytest.mark.parametrize("count", [1000, pytest.param(20000, marks=pytest.mark.slow)])
def test_drawn_notations_have_numpys_outcome(drawn, count):
    draw = random.Random(count)
    calls = [drawn(draw) for _ in range(count)]
    wanted = [outcome(call) for call in calls]
    with gs.accelerate(), takers() as taken:
        for call, (result, warned) in zip(calls * 2, wanted * 2, strict=True):
            actual, actual_warned = outcome(call)
            assert_alike(actual, result)
            assert actual_warned == warned
    assert sum(taken) > count / 20
    assert sum(isinstance(result, Exception) for result, _ in wanted) > count / 5


@pytest.mark.parametrize(
    "call",
    [
        lambda a, one: np.einsum(a, [0, one], a, [one, 2]),
        lambda a, one: np.tensordot(a, a, one),
        lambda a, one: np.tensordot(a, a, ([one], [0])),
    ],
)
def test_what_equals_a_known_label_is_not_taken_for_it(call):
    a = whole((8, 8))
    check(call, a, 1)
    check(call, a, np.int64(1))
    for one in True, 1.0, np.True_, np.float32(1), np.uint8(1), np.timedelta64(1, "s"):
        compare(call, a, one)


def test_axes_are_not_taken_for_lists_of_labels():
    a = whole((8, 8))
    check(np.einsum, a, [0, 1], a, [1, 2])
    assert not any(compare(np.tensordot, a, a, ([0, 1], [1, 2])))


def test_more_labels_than_numpy_allows():
    a = whole((40, 40, 40, *[1] * 17))
    assert not any(compare(np.einsum, *[a, range(20)] * 13, []))
    terms = [[0, 1, 2, *range(first, first + 10), ...] for first in (3, 13, 23, 33, 42)]
    a = whole((40, 40, 40, *[1] * 21))
    args = [x for term in terms for x in (a, term)]
    assert not any(compare(np.einsum, *args, whole([1] * 14), [...], [...]))


def traced(work, on_line):
    def trace(frame, event, _):
        if event == "line" and "gemmsmith" in frame.f_globals["__name__"]:
            on_line()
        return trace

    sys.settrace(trace)
    try:
        return work()
    finally:
        sys.settrace(None)


def test_a_notation_is_parsed_once_until_very_many_others_have_been():
    def runs_python():
        lines = []
        traced(lambda: np.einsum(subscripts, empty, empty), lambda: lines.append(1))
        return bool(lines)

    subscripts, empty = "ij,jk->ik", np.ones((0, 0))
    forget_notations()
    with gs.accelerate():
        assert [runs_python(), runs_python()] == [True, False]
        for i, j, k in itertools.product(range(26), repeat=3):
            np.einsum(empty, [i, j], empty, [k, 30])
        assert runs_python()


@pytest.mark.parametrize("shape", [(2, 8), (16,), (2, 2, 4)])
def test_an_operand_that_is_reshaped_during_parsing(shape):
    a, b, subscripts = whole((4, 4)), whole((8, 3)), "ij,jk->ik"
    with gs.accelerate():
        forget_notations()
        actual, _ = outcome(traced, lambda: np.einsum(subscripts, a, b), lambda: a.resize(shape))
    assert a.shape == shape
    assert_alike(actual, outcome(np.einsum, subscripts, a, b)[0])


@pytest.mark.parametrize("kind", [ValueError, TypeError, StopIteration, np.exceptions.AxisError])
@pytest.mark.parametrize(
    "call",
    [
        lambda a: np.einsum("ij,jk->ik", a, a),
        lambda a: np.einsum("ij,jk->z", a, a),
        lambda a: np.einsum(a, [0, 1], a, [1, 60]),
        lambda a: np.tensordot(a, a, (1, 60)),
        lambda a: np.tensordot(a, a, 1),
    ],
)
def test_no_line_of_the_parser_swallows_an_exception(call, kind):
    def interrupt():
        if next(lines) == last:
            raise error

    a, error = np.ones((0, 0)), kind("timeout")
    with gs.accelerate():
        for last in itertools.count():
            forget_notations()
            lines = itertools.count()
            result, _ = outcome(traced, lambda: call(a), interrupt)
            if next(lines) <= last:
                break
            assert result is error
    assert last > 10
