"""The programs in examples/, run small and held to answers known without gemmsmith."""

import importlib
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gemmsmith as gs

FOLDER = Path(__file__).parents[2] / "examples"


@pytest.fixture
def load(monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)
    monkeypatch.syspath_prepend(FOLDER.with_name("benchmarks"))

    def small_example(name):
        example = importlib.import_module(name)
        return example, example.make_input(*importlib.import_module("examples").EXAMPLES[name])

    return small_example


def accelerated(example, data):
    with gs.Context() as context, gs.accelerate():
        result = example.solve(data)
    assert context.cache_info().hits > 0
    return result


def test_randomized_svd(load):
    example, matrix = load("randomized_svd")
    wanted = np.linalg.svd(matrix, compute_uv=False)[: example.RANK]
    assert_allclose(accelerated(example, matrix), wanted, rtol=1e-10)


def test_gaussian_mixture(load):
    example, points = load("gaussian_mixture")
    weights = accelerated(example, points)
    assert_allclose(weights, example.solve(points), rtol=1e-9)
    assert_allclose(weights, 1 / example.COMPONENTS, atol=0.05)


def test_lobpcg(load):
    example, laplacian = load("lobpcg")
    wanted = np.linalg.eigvalsh(laplacian.toarray())[: example.MODES]
    assert_allclose(accelerated(example, laplacian), wanted, atol=1e-6)


def test_cholesky_qr2(load):
    example, a = load("cholesky_qr2")
    q, r = example.solve(a)
    assert_allclose(q.T @ q, np.eye(len(r)), atol=1e-14)
    assert_allclose(q @ r, a, atol=1e-12)
    assert not np.tril(r, -1).any()


def test_kalman_bank(load):
    example, tracks = load("kalman_bank")
    states, covariances = example.solve(tracks)
    wanted_states, wanted_covariances = example.solve_with_numpy(tracks)
    assert_allclose(states, wanted_states, atol=1e-9)
    assert_allclose(covariances, wanted_covariances, atol=1e-9)
    errors = [np.std(x - tracks.last_positions) for x in (states[:, :3], tracks.readings[-1])]
    assert errors[0] < errors[1] / 2


def test_elasticity(load):
    example = importlib.import_module("elasticity")
    corners = example.make_input(3000)
    stiffness = example.solve(corners).reshape(-1, 12, 12)
    rigid = (np.cross([1, 2, 3], corners) + np.array([4, 5, 6])).reshape(-1, 12)
    assert_allclose(stiffness @ rigid[..., None], 0, atol=1e-11)
    # Under a unit expansion, twice the energy in a unit of volume is 9 lame + 6 shear.
    volumes = abs(np.linalg.det(corners[:, 1:] - corners[:, :1])) / 6
    x = corners.reshape(-1, 1, 12)
    assert_allclose((x @ stiffness @ x.mT).ravel(), (9 * 1.2 + 6 * 0.8) * volumes)


@pytest.mark.slow
def test_the_cluster_benchmark_agrees_with_dask():
    words = [sys.executable, FOLDER / "dask_gram.py", "--workers", "1", "--rounds", "1"]
    lines = subprocess.check_output(words, text=True).splitlines()
    assert [x.split(":")[0] for x in lines[1:]] == ["da.matmul", "gemmsmith.dask.gram", "speed-up"]
