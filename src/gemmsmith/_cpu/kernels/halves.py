"""float16 and bfloat16, to and from float32.

Where the CPU lacks an instruction, LLVM would call a support library that a JIT does not have.
"""

from ..jit.values import F16, F32, F64, I16, I32, I64, Value, select
from ..machine.families import Family

_MAGNITUDE, _INFINITY = 0x7FFF_FFFF, 0x7F80_0000
_EXPONENT_GAP = 127 - 15
_LARGEST = 65504.0
_EXTRA_BITS = 13  # of float32's significand over float16's


def widen(family: Family, raw: Value, is_bfloat: bool) -> Value:
    if family.converts_halves and not is_bfloat:
        return raw.viewed_as(F16).to(F32)
    bits = raw.to(I32, signed=False)
    if is_bfloat:
        return (bits << 16).viewed_as(F32)
    magnitude = (bits & 0x7FFF) << _EXTRA_BITS
    # No step may pass through a subnormal float32, which the CPU can be set to read as zero.
    subnormal = ((bits & 0x3FF).to(F32) * 2.0**-24).viewed_as(I32)
    finite = select((bits & 0x7C00).equals(0), subnormal, magnitude + (_EXPONENT_GAP << 23))
    unsigned = select((bits & 0x7C00).equals(0x7C00), magnitude | _INFINITY, finite)
    return (unsigned | (bits & 0x8000) << 16).viewed_as(F32)


def narrow(family: Family, number: Value, is_bfloat: bool, raises_flags: bool = False) -> Value:
    """Rounds once, to nearest even. If asked, float16 raises an instruction's flags."""
    if number.type.bits == F64.bits:
        number = _round_to_odd(number)
    if family.converts_halves and not is_bfloat:
        return number.to(F16).viewed_as(I16)
    bits = number.viewed_as(I32)
    is_nan = number.differs(number)
    if is_bfloat:
        return select(is_nan, bits >> 16 | 0x40, _shift_rounding(bits, 16)).to(I16)
    magnitude = bits & _MAGNITUDE
    size = magnitude.viewed_as(F32)
    normal = _shift_rounding(magnitude - (_EXPONENT_GAP << 23), _EXTRA_BITS)
    # One unit in the last place of 0.5 is float16's smallest subnormal.
    subnormal = (size + 0.5).viewed_as(I32) & 0xFFFF
    is_tiny, fits = size < 2.0**-14, size < 2.0**16
    if raises_flags:
        # Scaled to float32's range, a rounded half overflows exactly when it would in its own.
        rounded = (_shift_rounding(magnitude, _EXTRA_BITS) << _EXTRA_BITS).viewed_as(F32)
        fits = rounded * 2.0**_EXPONENT_GAP <= _LARGEST * 2.0**_EXPONENT_GAP
        # Any rounding error underflows. The bit that is kept is zero, but keeps the product alive.
        tiny = select(is_tiny, size, 0)
        subnormal |= ((tiny + 0.5 - 0.5 - tiny) * 2.0**-126).viewed_as(I32) & 2
    unsigned = select(is_nan, 0x7E00, select(fits, select(is_tiny, subnormal, normal), 0x7C00))
    return (unsigned | bits >> 16 & 0x8000).to(I16)


def _shift_rounding(bits: Value, count: int) -> Value:
    return bits + ((1 << count - 1) - 1) + (bits >> count & 1) >> count


def _round_to_odd(double: Value) -> Value:
    """A float32 that rounds to the same half as the float64 would."""
    single = double.to(F32)
    back = single.to(F64)
    sizes = [(x.viewed_as(I64) & (1 << 63) - 1).viewed_as(F64) for x in (back, double)]
    truncated = single.viewed_as(I32) - (sizes[0] > sizes[1]).to(I32, signed=False)
    return (truncated | back.differs(double).to(I32, signed=False)).viewed_as(F32)
