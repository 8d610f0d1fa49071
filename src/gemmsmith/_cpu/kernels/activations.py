"""What may follow a product. NaN passes through each."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ..._core.call import Activation
from ..jit.values import Type, Value, select

# The normal distribution's tail beyond x is exp(-x^2 / 2) / (x + 4) * p((x - 4) / (x + 4)). These
# are p, lowest power first: Chebyshev interpolants for x up to 14 and 39, worked out to 50 digits.
_TAIL_CENTRE = 4.0
# fmt: off
_TAIL_32 = (
    7.55285138e-01, -6.07896618e-01, 3.87136684e-01, -1.86522685e-01, 6.04066887e-02,
    -7.52925070e-03, -3.52618370e-03, 1.57231788e-03, 2.01261730e-04, -1.20184401e-04,
)
_TAIL_64 = (
    7.5528513041575152e-01, -6.0789664197189175e-01, 3.8713740074221886e-01,
    -1.8652185795969417e-01, 6.0396574890699467e-02, -7.5401889655930593e-03,
    -3.4796923622425332e-03, 1.6308184418903596e-03, 1.3334425401904912e-04,
    -2.3109481831937620e-04, -1.9078665316613576e-06, 3.5144181157760973e-05,
    7.1500559592160986e-07, -5.9188927317632362e-06, -6.2513210404786800e-07,
    1.0198048518135172e-06, 2.6368248576407624e-07, -1.5426320536771075e-07,
    -7.6380820534904505e-08, 1.4578593347036460e-08, 1.3924023993501709e-08, 7.2695454790266894e-11,
    -9.6534254202285038e-10,
)
# fmt: on


class _Precision(NamedTuple):
    fraction_bits: int
    exponent_bias: int
    terms: int  # of the exponential's Taylor series, enough for |x| <= ln(2) / 2
    tail: tuple[float, ...]


_PRECISIONS = {32: _Precision(23, 127, 8, _TAIL_32), 64: _Precision(52, 1023, 14, _TAIL_64)}
_LN2_HIGH = 0.693359375  # few bits, so its multiples are exact
_LN2_LOW = -2.1219444005469058e-4
_GELU_SLOPE, _GELU_CUBIC = math.sqrt(2 / math.pi), 0.044715
_TANH_IS_ONE = 20.0  # from here on, even in float64
_SILU_IS_ZERO = -1000.0


MultiplyAdd = Callable[[Value, Value, Value], Value]


def activate(activation: Activation, x: Value, fused: MultiplyAdd) -> Value:
    """`fused` is the family's quickest multiply-add."""
    match activation:
        case Activation.RELU:
            return select(x < 0, 0, x)
        case Activation.GELU:
            # (1 + tanh(u)) / 2 is 1 / (1 + exp(-2u)), which does not cancel.
            return x / (_exp(x * (x * x * _GELU_CUBIC + 1.0) * (-2 * _GELU_SLOPE)) + 1.0)
        case Activation.GELU_ERF:
            return _gelu_erf(x, fused)
        case Activation.SILU:
            return select(x < _SILU_IS_ZERO, _SILU_IS_ZERO, x) / (_exp(-x) + 1.0)
        case Activation.SIGMOID:
            return x.like(1.0) / (_exp(-x) + 1.0)
        case Activation.TANH:
            return _tanh(x)
    return x


def _gelu_erf(x: Value, fused: MultiplyAdd) -> Value:
    """From the tail, since 1 + erf(x) cancels for negative x."""
    precision = _PRECISIONS[x.type.bits]
    # Any further, and the exponential would be subnormal.
    most = math.sqrt(2 * (precision.exponent_bias - 1) * math.log(2))
    size = _masked(x, ~_sign_bit(x))
    is_far = size > most
    size = select(is_far, most, size)
    # The exponential magnifies the rounding of a square, so the leading half is squared exactly.
    high = _masked(size, -1 << precision.fraction_bits // 2 + 1)
    exact, small = high * high, (size - high) * (size + high)
    whole, power = _nearest_power(size * size, -0.5)
    exact = fused(whole, x.like(2 * _LN2_HIGH), exact)
    bell = _exp_series((exact + fused(whole, x.like(2 * _LN2_LOW), small)), fused, scale=-0.5)
    inverse = x.like(1.0) / (size + _TAIL_CENTRE)
    ratio = _polynomial(precision.tail, (size - _TAIL_CENTRE) * inverse, fused)
    lost = select(is_far, 0, size * inverse * ratio * bell * power)
    return select(x < 0, -lost, x - lost)


def _tanh(x: Value) -> Value:
    """From exp(2|x|) - 1, with the one left out of the series so that nothing cancels."""
    size = _masked(x, ~_sign_bit(x))
    twice = select(size > _TANH_IS_ONE, _TANH_IS_ONE, size) * 2.0
    whole, power = _nearest_power(twice)
    rest = twice - whole * _LN2_HIGH - whole * _LN2_LOW
    growth = (rest + rest * rest * _exp_series(rest, skipped=2)) * power + (power - 1.0)
    signed = _bits(growth / (growth + 2.0)) | _bits(x) & _sign_bit(x)
    return signed.viewed_as(x.type.by(0))


def _exp(x: Value) -> Value:
    """For adding to one: results too small to matter are not accurate."""
    largest = _PRECISIONS[x.type.bits].exponent_bias * math.log(2)
    bounded = select(x < -50.0, -50.0, x)
    whole, power = _nearest_power(bounded)
    series = _exp_series(bounded - whole * _LN2_HIGH - whole * _LN2_LOW)
    return select(x > largest, math.inf, series * power)


def _nearest_power(x: Value, scale: float = 1) -> tuple[Value, Value]:
    """The whole number n nearest to scale * x / ln(2), and 2^n."""
    precision = _PRECISIONS[x.type.bits]
    shifted = x * (scale / math.log(2)) + rounder(x)
    exponent = _bits(shifted) + precision.exponent_bias << precision.fraction_bits
    return shifted - rounder(x), exponent.viewed_as(x.type.by(0))


def rounder(x: Value) -> float:
    """Adding this leaves the nearest whole number in the lowest bits."""
    return 1.5 * 2.0 ** _PRECISIONS[x.type.bits].fraction_bits


def _apart(x: Value, y: Value, total: Value) -> Value:
    return x * y + total


def _exp_series(x: Value, step: MultiplyAdd = _apart, skipped: int = 0, scale: float = 1) -> Value:
    """For scale * x. Without its first terms, it is divided by the power that the rest share."""
    powers = range(skipped, _PRECISIONS[x.type.bits].terms)
    return _polynomial([scale**power / math.factorial(power) for power in powers], x, step)


def _polynomial(coefficients: Sequence[float], x: Value, step: MultiplyAdd) -> Value:
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = step(total, x, x.like(coefficient))
    return total


def _bits(x: Value) -> Value:
    return x.viewed_as(Type(False, x.type.bits))


def _sign_bit(x: Value) -> int:
    return 1 << x.type.bits - 1


def _masked(x: Value, mask: int) -> Value:
    return (_bits(x) & mask).viewed_as(x.type.by(0))
