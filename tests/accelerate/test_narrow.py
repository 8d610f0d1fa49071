"""Arithmetic and sums on narrow arrays have NumPy's bits, layouts and warnings."""

import operator

import numpy as np
import pytest
from support.accelerated import assert_alike, outcome, takers
from support.families import FAMILIES, family_in_force
from support.operands import laid_out, noise
from support.oracle import assert_same_bits
from support.seeds import generator, reseed

import gemmsmith as gs

pytestmark = pytest.mark.usefixtures("own_context")
OPERATORS = [operator.add, operator.sub, operator.mul, operator.truediv]
IN_PLACE = [operator.iadd, operator.isub, operator.imul, operator.itruediv]


def is_taken_and_alike(function, *args, elements):
    """Once the call has earned its plan."""
    wanted, wanted_warnings = outcome(function, *args)
    with gs.accelerate(), takers("narrow") as taken:
        for _ in range(2**20 // elements + 2):
            actual, warnings = outcome(function, *args)
    assert_alike(actual, wanted)
    assert warnings == wanted_warnings
    if isinstance(wanted, np.ndarray) and not np.isnan(wanted).any():
        assert_same_bits(actual, wanted)
    return bool(taken) and taken[-1]


def drawn(shape, dtype):
    random, x = generator(), noise(shape, dtype)
    x *= 10 ** random.uniform(-3, 3, shape)
    special = [0.0, -0.0, np.inf, np.nan, np.finfo(dtype).max, np.finfo(dtype).smallest_subnormal]
    if random.random() < 0.4:
        x.flat[random.integers(x.size, size=2)] = random.choice(special)
    return x


@pytest.mark.parametrize(
    "seed", [*range(16), *(pytest.param(x, marks=pytest.mark.slow) for x in range(16, 200))]
)
def test_drawn_calls(seed):
    reseed(100 * seed)
    random = generator()

    def pick(options):
        return options[random.integers(len(options))]

    width, dtype = int(random.integers(2, 33)), pick(["f4", "f8"])
    lead = pick([(int(random.integers(20_000, 30_000)),)] * 3 + [(7, 3001), (1, 25_013)])
    x = drawn((*lead, width), dtype)
    if seed % 3 == 0:
        name, keepdims = (
            pick(["sum", "sum", "mean", "var", "std", "max", "min"]),
            pick([False, True]),
        )
        axis = pick([-1, x.ndim - 1, *[0, 0] * (x.ndim == 2)])
        call, args = (lambda: getattr(x, name)(axis, keepdims=keepdims)), ()
    else:
        row, column = drawn((width,), dtype), drawn((*lead, 1), dtype)
        other = pick([row, row[None], column, *[x[:, :1], column[::-1]] * (x.ndim == 2)])
        call, args = pick(OPERATORS), pick([(x, other), (other, x), (column, row)])
        if seed % 3 == 1:
            update = pick(IN_PLACE)
            call, args = (lambda: update(x.copy(), other)), ()
    errors = {"all": pick(["warn", "raise", "ignore"])} if seed % 2 else {}
    with family_in_force(pick(FAMILIES)), gs.options(threads=pick([1, 3])), np.errstate(**errors):
        is_taken = is_taken_and_alike(call, *args, elements=x.size)
    is_odd = seed % 3 == 0 and (np.isnan(x) | (x == 0) & np.signbit(x)).any()
    assert is_taken or is_odd or errors == {"all": "raise"}  # a call that fails is not recorded


@pytest.mark.parametrize("function", [np.max, np.min, np.ptp])
@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("odd", [0.0, -0.0, np.nan, -np.inf])
def test_extremes_are_left_where_the_order_matters(function, axis, odd):
    x = np.round(noise((400_000, 3)).clip(0, 1)) + 0.0
    x[-1] = odd, 0, 0
    is_taken = is_taken_and_alike(function, x, axis, elements=x.size)
    assert is_taken == (str(odd) in ("0.0", "-inf"))


@pytest.mark.parametrize("axis", [0, 1])
def test_sums_of_negative_zeros(axis):
    x = -np.zeros((400_000, 3))
    assert is_taken_and_alike(x.sum, axis, elements=x.size)


@pytest.mark.parametrize(
    "call",
    [
        lambda x: x - x[0].astype("f4"),
        lambda x: x - x,
        lambda x: laid_out(x, "padded") * x[0],
        lambda x: np.asfortranarray(x) / x[0],
        lambda x: x * np.ones(4),
        lambda x: x[:, None] + x[:2],
        lambda x: operator.isub(y := x.copy(), y[5]),
        lambda x: np.subtract(x[:, :1], x[0], out=np.empty_like(x, "f4")),
        lambda x: np.multiply(x, x[0], where=x > 0, out=x.copy()),
        lambda x: x.sum(),
        lambda x: x.sum((0,)),
        lambda x: x.sum(True),
        lambda x: x.sum(2),
        lambda x: x.sum(0, initial=1.0),
        lambda x: x.sum(0, dtype="f4"),
        lambda x: x.sum(1, where=x > 0),
        lambda x: x.prod(1),
        lambda x: x.astype(int).sum(0),
    ],
)
def test_their_relatives_are_left(call):
    x = noise((400_000, 3))
    assert not is_taken_and_alike(call, x, elements=x.size)


def test_sums_with_a_buffer_shorter_than_a_row():
    x = noise((40_000, 32))
    with np.errstate():
        np.setbufsize(16)
        is_taken_and_alike(x.sum, 1, elements=x.size)


def test_a_brief_einsum_is_taken_once_it_has_earned_its_plan():
    u, k, v = noise(500), noise((500, 400)), noise(400)
    with gs.accelerate(), takers("einsum") as taken:
        results = [np.einsum("i,ij,j->j", u, k, v) for _ in range(30)]
    assert not taken[0] and taken[-1] and taken == sorted(taken)
    assert np.allclose(results, u @ k * v)
