"""How problems are divided among 64 threads, on made-up machines and with no clock."""

import heapq
from typing import NamedTuple

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided
from support.algorithms import problem_of
from support.machines import MANY_CORES
from support.operands import noise
from support.oracle import assert_same_bits

import gemmsmith as gs
from gemmsmith._cpu.planning import planner
from gemmsmith._cpu.planning.request import Request
from gemmsmith._cpu.schedule import steps

on_each_machine = pytest.mark.parametrize("machine", MANY_CORES.values(), ids=MANY_CORES)


def hollow(*shape, dtype="f8"):
    one = np.zeros(1, dtype)
    return as_strided(one, shape, np.cumprod([one.itemsize, *shape[:0:-1]])[::-1])


class Divided(NamedTuple):
    threads: int
    sizes: list  # multiply-adds in each task that has any, in the order they are drawn
    reads: float  # elements of the factors that the tasks read, for each multiply-add

    @property
    def balance(self):
        finishes = [0] * self.threads
        for size in self.sizes:
            heapq.heapreplace(finishes, finishes[0] + size)
        return sum(self.sizes) / (self.threads * max(finishes))


def divided(machine, function, *args, threads=64):
    strategy = planner.ranked(problem_of(function, *args), Request(machine, threads))[0]
    layout, problem = steps.lay_out(machine, strategy, threads), strategy.problem
    needed = np.ones((problem.m, problem.n), bool)
    needed = np.tril(needed) if strategy.kernel.traits.is_lower else needed
    items, rows, cols, depth = layout.task
    blocks = [
        needed[i : i + rows, j : j + cols]
        for i in range(0, problem.m, rows)
        for j in range(0, problem.n, cols)
    ]
    areas = [area for block in blocks if (area := int(block.sum()))]
    sizes = [
        min(items, problem.count - item) * min(depth, problem.k - p) * area
        for item in range(0, problem.count, items)
        for p in range(0, problem.k, depth)
        for area in areas
    ]
    reads = sum(sum(block.shape) for block in blocks) / needed.size
    return Divided(min(layout.threads, len(sizes)), sizes, reads)


@on_each_machine
def test_a_medium_product_is_not_cut_into_slivers(machine):
    division = divided(machine, gs.matmul, hollow(256, 256), hollow(256, 256))
    assert division.threads >= 16
    assert division.reads <= 1 / 8 + 1 / 32


@on_each_machine
def test_a_long_product_is_split_along_k_and_hardly_across(machine):
    division = divided(machine, gs.matmul, hollow(60_000, 256).T, hollow(60_000, 256))
    assert division.threads >= 56
    assert division.reads <= 1 / 64 + 1 / 128


@on_each_machine
@pytest.mark.parametrize("threads", [2, 8, 64])
@pytest.mark.parametrize("n", [256, 500, 1024, 2048])
@pytest.mark.parametrize("k", [2048, 50_000])
def test_a_triangle_is_shared_evenly(machine, threads, n, k):
    division = divided(machine, gs.gram, hollow(k, n), threads=threads)
    assert division.threads >= 0.85 * threads and division.balance >= 0.85


@on_each_machine
def test_few_rows_and_short_stacks_find_work_for_many_threads(machine):
    few_rows = hollow(16, 4096, dtype="f4"), hollow(4096, 4096, dtype="f4")
    assert divided(machine, gs.matmul, *few_rows).threads >= 32
    for count in 7, 8, 9, 40:
        stack = hollow(count, 16, 10**6), hollow(count, 10**6, 16)
        assert divided(machine, gs.matmul, *stack).threads == 64


@on_each_machine
@pytest.mark.parametrize("n", [1024, 2048, 4096])
def test_a_large_product_has_spare_tasks(machine, n):
    division = divided(machine, gs.matmul, hollow(n, n), hollow(n, n))
    assert len(division.sizes) >= 1.5 * 64 and division.balance >= 0.8


def test_bits_do_not_follow_many_threads():
    tall, square = noise((9000, 200)), noise((500, 500))
    for function, args in (gs.gram, [tall]), (gs.matmul, [square, square]), (gs.gram, [square]):
        with gs.options(threads=1):
            alone = function(*args)
        for threads in 5, 64:
            with gs.options(threads=threads):
                assert_same_bits(function(*args), alone)
