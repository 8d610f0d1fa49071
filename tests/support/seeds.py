"""Random numbers that do not depend on which tests ran before."""

import itertools

from numpy.random import default_rng  # now: a child forked in mid-import would hang

_seeds = itertools.count()


def reseed(seed=0):
    global _seeds
    _seeds = itertools.count(seed)


def generator():
    return default_rng(next(_seeds))
