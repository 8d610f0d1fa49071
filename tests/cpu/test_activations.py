"""The smooth activations, against their definitions in 40 digits."""

import functools

import mpmath
import numpy as np
import pytest
from support.families import BEST, FAMILIES, family_in_force
from support.marks import sweep
from support.oracle import assert_same

import gemmsmith as gs

DEFINITIONS = {
    "gelu_erf": lambda x: x * mpmath.ncdf(x),
    "silu": lambda x: x / (1 + mpmath.exp(-x)),
    "sigmoid": lambda x: 1 / (1 + mpmath.exp(-x)),
    "tanh": mpmath.tanh,
}
MAX_ULPS = {"gelu_erf": 8, "silu": 4, "sigmoid": 4, "tanh": 4}
FLOATS = ["float32", "float64"]


def applied(name, x):
    return gs.gemm(np.ones((1, 1), x.dtype), x[None], activation=name)[0]


@functools.cache
def known_values(name, dtype):
    sizes = np.concatenate([np.linspace(0, 15, 700), np.geomspace(1e-30, 800, 300)])
    x = np.concatenate([sizes, -sizes, -np.linspace(15, 40, 100)]).astype(dtype)
    with mpmath.workdps(40):
        values = [DEFINITIONS[name](mpmath.mpf(float(each))) for each in x]
        return x, np.array([np.longdouble(str(y) if abs(y) > 1e-320 else 0) for y in values])


@sweep(
    ("family", "dtype", "name"),
    FAMILIES,
    FLOATS,
    DEFINITIONS,
    quick=[(BEST, dtype, name) for dtype in FLOATS for name in DEFINITIONS],
)
def test_within_a_few_ulps(family, dtype, name):
    x, wanted = known_values(name, dtype)
    with family_in_force(family):
        error = abs(applied(name, x) - wanted)
    ulp = np.spacing(abs(wanted).astype(dtype))
    is_tiny = abs(wanted) < 1000 * np.finfo(dtype).tiny
    assert (error <= np.where(is_tiny, abs(wanted), 0) + MAX_ULPS[name] * ulp).all()


@pytest.mark.parametrize("name", DEFINITIONS)
def test_in_long_double(name):
    x, wanted = known_values(name, "float64")
    np.testing.assert_allclose(applied(name, x.astype(np.longdouble)), wanted, 1e-12, 1e-300)


@pytest.mark.parametrize("dtype", [*FLOATS, "longdouble"])
@pytest.mark.parametrize("name", DEFINITIONS)
def test_limits_and_nan(name, dtype):
    most = np.finfo(dtype).max
    x = np.array([-np.inf, -most, 0, most, np.inf, np.nan], dtype)
    wanted = {"sigmoid": [0, 0, 0.5, 1, 1], "tanh": [-1, -1, 0, 1, 1]}
    wanted = wanted.get(name, [0, 0, 0, most, np.inf])
    assert_same(applied(name, x), np.array([*wanted, np.nan], dtype))


def test_an_unknown_name_is_answered_with_the_known_ones():
    with pytest.raises(ValueError, match=r"'gelu_erf', 'silu'.*not 'swish'"):
        applied("swish", np.ones(1))
