"""The tuner's verdicts, on a simulated clock."""

import random
import types

import pytest

from gemmsmith._api.tuning import race as racing
from gemmsmith._api.tuning import timing
from gemmsmith._api.tuning.race import Budget, race


@pytest.fixture
def clock(monkeypatch):
    """Under it, a call returns its own time."""
    clock = types.SimpleNamespace(now=0.0)
    clock.perf_counter = lambda: clock.now

    def best_seconds(call, span):
        seconds = call()
        clock.now += max(seconds, span)
        return seconds

    monkeypatch.setattr(racing, "time", clock)
    for module in (racing, timing):
        monkeypatch.setattr(module, "best_seconds", best_seconds)
    return clock


def verdict_on(times, budget=5, *, noise=0.0, seed=0, min_calls=0):
    draw = random.Random(seed).random
    entrants = [lambda x=x: lambda: x * (1 + noise * draw()) for x in times]
    return race(entrants, Budget(budget, min_calls), lambda: None)


def test_the_quickest_wins(clock):
    verdict = verdict_on([0.004, 0.005, 0.002, 0.003])
    assert verdict == (2, 0.002, 2, 4, True)


@pytest.mark.parametrize("challenger", [0.0101, 0.01, 0.0098])
def test_the_default_stays_unless_clearly_beaten(clock, challenger):
    assert verdict_on([0.01, challenger]) == (0, 0.01, 1, 2, True)


def test_luck_among_equals_seldom_wins(clock):
    winners = [verdict_on([0.001] * 20, noise=0.5, seed=seed).winner for seed in range(300)]
    assert winners.count(0) >= 294


def test_a_real_gain_shows_through_noise(clock):
    times = [0.001] * 10 + [0.0008]
    assert {verdict_on(times, noise=0.2, seed=seed).winner for seed in range(50)} == {10}


@pytest.mark.parametrize("seconds", [1e-6, 0.01, 0.05])
def test_the_budget_holds_however_many_enter(clock, seconds):
    verdict = verdict_on([seconds, seconds / 2] * 500, budget=2)
    assert verdict.winner % 2 == 1 and 2 < verdict.timed < 1000
    assert clock.now <= 2


def test_a_budget_too_short_for_the_final_decides_nothing(clock):
    assert verdict_on([1, 0.1], budget=5) == (0, 1, 1, 1, False)
    assert verdict_on([1, 0.1], budget=5, min_calls=60).winner == 1
