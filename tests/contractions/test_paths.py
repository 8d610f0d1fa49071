"""`optimize="optimal"` searches for a bounded time, and touches nothing of the program's."""

import random
import string

import numpy as np
import pytest
from opt_einsum import paths as searches
from support.oracle import assert_same

import gemmsmith as gs
from gemmsmith._core.contraction import paths


def star(count):
    """Operands that all share one label, so that every set of them is connected."""
    own = string.ascii_lowercase[:count]
    return f"{','.join('Z' + x for x in own)}->{own}", *[np.ones((3, 2))] * count


def chain(sizes):
    inputs = [frozenset((i, i + 1)) for i in range(len(sizes) - 1)]
    return inputs, frozenset((0, len(sizes) - 1)), dict(enumerate(sizes))


@pytest.mark.parametrize("count", [11, 16, 17])
def test_a_dense_network_is_not_searched_exactly(count, monkeypatch):
    monkeypatch.delattr(searches, "dynamic_programming")
    before = random.getstate(), np.random.get_state()[1].tolist()
    assert_same(gs.einsum(*star(count), optimize="optimal"), np.full((2,) * count, 3.0))
    assert (random.getstate(), np.random.get_state()[1].tolist()) == before


@pytest.mark.parametrize("count", [6, 16, 24])
def test_a_chain_of_matrices_gets_its_cheapest_order(count):
    sizes = np.random.default_rng(count).integers(2, 90, count + 1).tolist()
    cheapest = {(i, i + 1): 0 for i in range(count)}
    for length in range(2, count + 1):
        for i, j in enumerate(range(length, count + 1)):
            cheapest[i, j] = min(
                cheapest[i, k] + cheapest[k, j] + sizes[i] * sizes[k] * sizes[j]
                for k in range(i + 1, j)
            )
    network = chain(sizes)
    assert paths._multiplications(paths.thorough_path(*network), *network) == cheapest[0, count]


def test_a_long_network_gets_one_path_that_beats_the_quick_one():
    network = chain(np.random.default_rng(0).integers(2, 90, 51).tolist())
    path = paths.thorough_path(*network)
    assert path == paths.thorough_path(*network)
    quick = paths.quick_path(*network)
    assert paths._multiplications(path, *network) < paths._multiplications(quick, *network)


def test_an_empty_result_ends_the_search():
    operands = np.ones((0, 3)), *np.ones((6, 3, 3))
    assert gs.einsum("ab,bc,cd,de,ef,fg,gh", *operands, optimize="optimal").shape == (0, 3)
