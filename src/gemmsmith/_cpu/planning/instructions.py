"""Which grouping instruction, if any, this CPU has for a pair of narrow factors."""

from ..._core.operands import A
from ..._core.storage import GROUP
from ..kernels.formats import Format
from ..kernels.formula import Dequantize, Formula, Input
from ..kernels.groupings import Grouping
from ..machine.model import Machine

_SUMS = Format("i", 32)


def grouped(machine: Machine, formula: Formula) -> tuple[Machine, Formula] | None:
    """The machine with the extension that it needs switched on, and the formula that uses it."""
    a, b = (x.format for x in formula.factors)
    family, has = machine.family, machine.features
    if formula.operands.weights or family.architecture != machine.architecture:
        return None
    if (
        a.is_bfloat
        and b.is_bfloat
        and (formula.result.is_bfloat or formula.result == Format("f", 32))
    ):
        # CPUs that also have float16 arithmetic run this instruction slower than two plain ones.
        if family.name == "avx512" and "AVX512BF16" in has and "AVX512FP16" not in has:
            return _extended(machine, "avx512bf16"), formula._replace(
                grouping=Grouping("dpbf16ps", 2)
            )
        return None
    if formula.result.kind not in "iu" or formula.result.bits > 32 or a.is_float or b.is_float:
        return None
    if a.bits == b.bits == 8:
        is_a_signed, is_b_signed = a.kind == "i", b.kind == "i"
        if family.name == "avx512" and "AVX512VNNI" in has:
            grouping = Grouping(
                "vpdpbusd", 4, not is_b_signed, is_b_signed, is_a_signed == is_b_signed
            )
            return _extended(machine, "avx512vnni"), formula._replace(
                grouping=grouping, working=_SUMS
            )
        if family.name == "neon" and "ASIMDDP" in has:
            grouping = Grouping("dot", 4, is_b_signed, is_b_signed, is_a_signed != is_b_signed)
            return _extended(machine, "dotprod"), formula._replace(grouping=grouping, working=_SUMS)
    fits = all(x.bits == 8 or (x.bits == 16 and x.kind == "i") for x in (a, b))
    return in_pairs(machine, formula) if fits or formula.result.bits <= 16 else None


def in_pairs(machine: Machine, formula: Formula) -> tuple[Machine, Formula] | None:
    """Reads each factor as int16, and sums in int32."""
    family = machine.family
    if family.architecture != "x86_64" or family.name == "avx":
        return None
    if family.name == "avx512" and "AVX512VNNI" in machine.features:
        machine, instruction = _extended(machine, "avx512vnni"), "vpdpwssd"
    else:
        instruction = "pmaddwd"
    return machine, formula._replace(grouping=Grouping(instruction, 2), working=_SUMS)


def for_rounded(machine: Machine, formula: Formula) -> tuple[Machine, Formula]:
    """Rounds a to int8, for a b that is stored in groups. Every CPU has some way to do it."""
    levels = Input(Format("i", 8))
    integers = formula.with_operands(a=levels, b=levels)._replace(result=_SUMS)
    own, family = grouped(machine, integers), machine.family
    if own and own[1].grouping and own[1].grouping.size == GROUP:
        machine, grouping = own[0], own[1].grouping
    else:
        grouping = Grouping("pmaddubsw" if family.name == "avx2" else "pmaddwd", GROUP)
        grouping = grouping if own else Grouping("mul", GROUP)
    epilogue = formula.epilogue._replace(steps=(Dequantize(A), *formula.epilogue.steps))
    working = _SUMS._replace(is_widened=formula.result.is_half)  # lanes are never rounded to halves
    return machine, formula._replace(grouping=grouping, working=working, epilogue=epilogue)


def _extended(machine: Machine, feature: str) -> Machine:
    features = f"{machine.family.features},+{feature}"
    return machine._replace(family=machine.family._replace(features=features))
