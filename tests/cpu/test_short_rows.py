"""Sums along a short axis, such as an image's colours, before their sizes are compiled in."""

import re

import numpy as np
import pytest
from support.algorithms import check_exact, problem_of
from support.operands import noise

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
