"""Sums along a short axis, such as an image's colours."""

import re

import numpy as np
import pytest
from support import families
from support.algorithms import check_exact, check_guarded, problem_of
from support.marks import sweep
from support.operands import laid_out, noise, poison, whole

import gemmsmith as gs
from gemmsmith._cpu.jit.builder import Builder
from gemmsmith._cpu.kernels.abi import Box
from gemmsmith._cpu.kernels.formula import Formula
from gemmsmith._cpu.kernels.sum import Sum
from gemmsmith._cpu.machine.families import FAMILIES
from gemmsmith._cpu.schedule.geometry import general_geometry


@pytest.mark.parametrize("colours", [2, 3, 63, 67])
@pytest.mark.parametrize("dtype", ["uint8", "complex64"])
def test_reversed_and_broadcast_colours(colours, dtype):
    image = noise((5, 7, colours), dtype)
    for other in image, image[0, 0], image[..., :1]:
        check_exact(gs.add, image[..., ::-1], other)
    check_exact(gs.add, image, image, out=np.zeros_like(image)[..., ::-1])


@pytest.mark.parametrize("family", FAMILIES, ids=lambda x: x.name)
def test_the_end_of_a_strided_row_is_not_gathered_into_a_whole_vector(family):
    pixels, lanes, code = np.zeros((100, 3), np.uint8), family.vector_bytes, Builder()
    problem = problem_of(gs.add, pixels[:, ::-1], pixels)
    Sum(family, Formula.of(problem), Box(general_geometry(problem)), lanes).generate(code)
    # One for each lane of a whole vector, and one from each input in the loop over the rest.
    assert len(re.findall("load <1 x i8>", code.finish("sum"))) == lanes + 2


def each_family_and_size(test):
    dtypes = ["uint8", "float16", "float32", "complex64", "complex128"]
    quick = [(families.BEST, "float32")]
    return sweep(("family", "dtype"), families.FAMILIES, dtypes, quick=quick)(test)


PIXELS = 64 + 16 + 3  # whole vectors, quarters of one, and single elements


@each_family_and_size
def test_planes_become_pixels_and_back(family, dtype):
    with families.family_in_force(family):
        for colours in 2, 3, 4:
            pixels = whole((PIXELS, colours), dtype)
            planes, out = laid_out(pixels, "columns"), poison(pixels.shape, dtype)
            check_guarded(gs.add, planes, pixels[0], out=out, hot=True)
            check_guarded(gs.add, pixels, planes, out=laid_out(out, "columns"), hot=True)
        check_exact(gs.add, laid_out(planes.T, "swapped").T, pixels, out=pixels, hot=True)


@each_family_and_size
def test_rows_with_short_gaps_are_read_no_further_than_their_ends(family, dtype):
    with families.family_in_force(family):
        for step in -4, -1, 2, 3:
            row = whole(128 * abs(step), dtype)[::step]
            check_guarded(gs.add, row, row.copy(), out=poison(128, dtype), hot=True)


def test_adding_in_place_to_one_colour_leaves_the_others():
    pixels = whole((PIXELS, 3), "float32")
    wanted = pixels + pixels[:, 2:] * [0, 1, 0]
    green, blue = pixels[:, 1], pixels[:, 2]
    gs.plan(gs.add, green, blue, out=green)(green, blue, out=green)
    assert (pixels == wanted).all()
