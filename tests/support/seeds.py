"""Random numbers that do not depend on which tests ran before."""

import itertools

import numpy as np

_seeds = itertools.count()


def reseed(seed=0):
    global _seeds
    _seeds = itertools.count(seed)


def generator():
    return np.random.default_rng(next(_seeds))
