"""What may follow a product. NaN passes through each."""

import math
from typing import NamedTuple

from ..._core.call import Activation
from ..jit.values import Type, Value, select


class _Exponential(NamedTuple):
    fraction_bits: int
    exponent_bias: int
    terms: int  # of the Taylor series, enough for |x| <= ln(2) / 2


_EXPONENTIALS = {32: _Exponential(23, 127, 8), 64: _Exponential(52, 1023, 14)}
_LN2_HIGH = 0.693359375  # few bits, so its multiples are exact
_LN2_LOW = -2.1219444005469058e-4
_GELU_SLOPE, _GELU_CUBIC = math.sqrt(2 / math.pi), 0.044715


def activate(activation: Activation, x: Value) -> Value:
    if activation is Activation.RELU:
        return select(x < 0, 0, x)
    if activation is Activation.GELU:
        # (1 + tanh(u)) / 2 is 1 / (1 + exp(-2u)), which does not cancel.
        return x / (_exp(x * (x * x * _GELU_CUBIC + 1.0) * (-2 * _GELU_SLOPE)) + 1.0)
    return x


def _exp(x: Value) -> Value:
    """For adding to one: results too small to matter are not accurate."""
    fraction_bits, bias, terms = _EXPONENTIALS[x.type.bits]
    largest = bias * math.log(2)
    bounded = select(x < -50.0, -50.0, x)
    # Adding this leaves the nearest whole number in the lowest bits.
    rounder = 1.5 * 2.0**fraction_bits
    shifted = bounded * (1 / math.log(2)) + rounder
    whole = shifted - rounder
    rest = bounded - whole * _LN2_HIGH - whole * _LN2_LOW
    series = x.like(1 / math.factorial(terms - 1))
    for power in reversed(range(terms - 1)):
        series = series * rest + 1 / math.factorial(power)
    exponent = shifted.viewed_as(Type(False, x.type.bits)) + bias << fraction_bits
    return select(x > largest, math.inf, series * exponent.viewed_as(x.type.by(0)))
