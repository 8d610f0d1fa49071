"""Thousands of Kalman filters stepped together: stacks of 6x6 products, with the sums fused in.

Each follows one target's position and velocity in space, through a sensor of its own accuracy.

python examples/kalman_bank.py
"""

from typing import NamedTuple

import numpy as np

import gemmsmith as gs

MOTION = np.kron([[1.0, 1.0], [0.0, 1.0]], np.eye(3))
MOTION_NOISE = 1e-4 * np.kron([[1 / 3, 1 / 2], [1 / 2, 1]], np.eye(3))
SENSOR = np.eye(3, 6)


class Tracks(NamedTuple):
    readings: np.ndarray  # (steps, targets, 3, 1)
    sensor_noise: np.ndarray  # (targets, 3, 3)
    last_positions: np.ndarray  # (targets, 3, 1), hidden from the filters


def make_input(targets=5_000, steps=30):
    random = np.random.default_rng(0)
    start, velocity = random.standard_normal((2, targets, 3, 1))
    positions = start + np.multiply.outer(np.arange(steps), velocity)
    spread = random.uniform(0.5, 2, (targets, 1, 1))
    return Tracks(random.normal(positions, spread), spread**2 * np.eye(3), positions[-1])


def first_guess(targets):
    return np.zeros((targets, 6, 1)), np.tile(100 * np.eye(6), (targets, 1, 1))


def solve(tracks):
    x, p = first_guess(len(tracks.sensor_noise))
    for reading in tracks.readings:
        x = gs.matmul(MOTION, x)
        gs.gemm(gs.matmul(MOTION, p), MOTION.T, c=MOTION_NOISE, out=p)
        cross = gs.matmul(p, SENSOR.T)
        gain = gs.matmul(cross, np.linalg.inv(gs.gemm(SENSOR, cross, c=tracks.sensor_noise)))
        gs.gemm(gain, gs.gemm(SENSOR, x, alpha=-1, c=reading), c=x, out=x)
        gs.gemm(gain, cross.mT, alpha=-1, c=p, out=p)
    return x, p


def solve_with_numpy(tracks):
    x, p = first_guess(len(tracks.sensor_noise))
    for reading in tracks.readings:
        x = MOTION @ x
        p = MOTION @ p @ MOTION.T + MOTION_NOISE
        cross = p @ SENSOR.T
        gain = cross @ np.linalg.inv(SENSOR @ cross + tracks.sensor_noise)
        x += gain @ (reading - SENSOR @ x)
        p -= gain @ cross.mT
    return x, p


if __name__ == "__main__":
    tracks = make_input()
    states, _ = solve(tracks)
    for name, positions in (("sensors", tracks.readings[-1]), ("filters", states[:, :3])):
        print(f"error of the {name}: {np.std(positions - tracks.last_positions):.2f}")
