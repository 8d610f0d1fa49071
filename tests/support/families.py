"""Runs any family's tiles on this machine."""

import contextlib
from unittest import mock

import gemmsmith as gs
from gemmsmith._cpu.machine import families, hardware, model, tuned

from .planning import planned_afresh

FAMILIES = [family.name for family in families.FAMILIES]
BEST = gs.kernels()[0]
MIXED_TILES = tuned.ZEN_4.bilinear.mixed_tile, tuned.ZEN_5.bilinear.mixed_tile


@contextlib.contextmanager
def family_in_force(name):
    """A family that this CPU lacks keeps its vector width and tiles, in the CPU's instructions."""
    known = families.FAMILIES
    if name not in gs.kernels():
        foreign = known[FAMILIES.index(name)]
        shape = ("name", "vector_bytes", "registers", "real_tile", "complex_tile")
        host = families.runnable_families()[0]._replace(architecture=None)
        known = (*known, host._replace(**{field: getattr(foreign, field) for field in shape}))
    try:
        with mock.patch.object(families, "FAMILIES", known):
            families.runnable_families.cache_clear()
            with planned_afresh(), gs.Context(), gs.options(kernel=name):
                yield
    finally:
        families.runnable_families.cache_clear()


@contextlib.contextmanager
def tiny_caches():
    """Small problems then span many blocks, and large results are streamed."""
    caches = hardware.Caches(l1=4 << 10, l2=16 << 10, l3=32 << 10)
    with mock.patch.object(hardware, "caches", lambda: caches), planned_afresh(), gs.Context():
        yield


@contextlib.contextmanager
def every_scheme(tile=MIXED_TILES[0]):
    """Offers products in fewer multiplications on any CPU, and at small sizes."""
    sides = {name: 8 for name in tuned.BilinearTuning._fields if name.startswith("min_")}

    def eager(*kind):
        return tuned.tuned_for(*kind)._replace(
            bilinear=tuned.BilinearTuning(mixed_tile=tile, **sides)
        )

    with mock.patch.object(model, "tuned_for", eager), planned_afresh(), gs.Context():
        yield
