"""Made-up machines, for planning without them."""

from gemmsmith._cpu.machine.families import FAMILIES
from gemmsmith._cpu.machine.hardware import Caches
from gemmsmith._cpu.machine.model import Machine
from gemmsmith._cpu.machine.tuned import BY_FAMILY


def machine(name, caches=(32 << 10, 1 << 20, 32 << 20), features=()):
    family = next(x for x in FAMILIES if x.name == name)
    architecture = family.architecture or "x86_64"
    return Machine(family, architecture, frozenset(features), Caches(*caches), BY_FAMILY[name])


MANY_CORES = {
    "xeon": machine("avx512", (48 << 10, 2 << 20, 112 << 20)),
    "epyc": machine("avx2", (32 << 10, 512 << 10, 32 << 20)),
    "graviton": machine("neon", (64 << 10, 1 << 20, 32 << 20)),
    "apple": machine("neon", (128 << 10, 16 << 20, 8 << 20)),
}
