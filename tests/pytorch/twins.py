"""A converted model beside the plain one that it has to agree with."""

import copy

import torch

from gemmsmith.torch import convert

ROUNDED = ["bfloat16", "int8-weights", "int8"]
PRECISIONS = [None, *ROUNDED]
_TOLERANCES = {None: 1e-5, "bfloat16": 1e-2, "int8-weights": 3e-2, "int8": 5e-2}


def twins(model, precision):
    return model, convert(copy.deepcopy(model), precision=precision)


def error(actual, wanted):
    assert (actual.shape, actual.dtype) == (wanted.shape, wanted.dtype)
    return ((actual.double() - wanted.double()).norm() / wanted.double().norm()).item()


def assert_agree(actual, wanted, precision):
    assert error(actual, wanted) <= _TOLERANCES[precision] + 4 * torch.finfo(wanted.dtype).eps


@torch.no_grad()
def assert_rounds(plain, ours, x, precision):
    """It agrees, and does so at the precision that was asked for."""
    actual, wanted = ours(x), plain(x)
    assert_agree(actual, wanted, precision)
    assert "live" not in repr(ours)
    assert precision is None or error(actual, wanted) > 1e-5


@torch.no_grad()
def assert_live(plain, ours, x, reason):
    assert_agree(ours(x), plain(x), None)
    assert "precision=None, live weights: " in repr(ours) and reason in repr(ours)
