"""Programs that nothing in gemmsmith was tuned to. Tuning to one moves it to workloads.py."""

from collections.abc import Callable
from typing import Any

import numpy as np

Run = Callable[[], Any]


def mesh(rng: np.random.Generator, subdivisions: int = 6) -> Run:
    import trimesh

    sphere = trimesh.creation.icosphere(subdivisions)
    vertices = sphere.vertices + 1e-3 * rng.normal(size=sphere.vertices.shape)
    rotation = trimesh.transformations.random_rotation_matrix(np.array([0.1, 0.2, 0.3]))

    def run() -> Any:
        turned = trimesh.Trimesh(vertices, sphere.faces, process=False).apply_transform(rotation)
        measures = turned.face_normals, turned.moment_inertia, turned.area, turned.face_angles
        alignment, _, _ = trimesh.registration.procrustes(vertices, turned.vertices)
        centre, _ = trimesh.points.plane_fit(vertices)  # a sphere leaves the normal to chance
        return *measures, alignment, centre

    return run


def survival(rng: np.random.Generator, subjects: int = 30_000) -> Run:
    import pandas as pd
    from lifelines import CoxPHFitter

    x = rng.normal(size=(subjects, 12))
    frame = pd.DataFrame(x).add_prefix("x")
    frame["time"] = np.ceil(10 * rng.exponential(np.exp(x[:, 0] / 3)))
    frame["event"] = rng.random(subjects) < 0.7
    return lambda: CoxPHFitter().fit(frame, "time", "event").params_


def instruments(rng: np.random.Generator, samples: int = 100_000) -> Run:
    from linearmodels.iv import IV2SLS

    exogenous, excluded = np.hsplit(rng.normal(size=(samples, 20)), [15])
    endogenous = excluded @ rng.normal(size=(5, 2)) + rng.normal(size=(samples, 2))
    y = exogenous[:, 0] + endogenous.sum(1) + rng.normal(size=samples)
    return lambda: IV2SLS(y, exogenous, endogenous, excluded).fit().params


def manifolds(rng: np.random.Generator, copies: int = 3000) -> Run:
    from pymanopt.manifolds import Stiefel, SymmetricPositiveDefinite

    np.random.seed(rng.integers(2**32))  # pymanopt draws from the global generator
    definite, frames = SymmetricPositiveDefinite(5, k=copies), Stiefel(8, 3, k=copies)
    a, b, frame = definite.random_point(), definite.random_point(), frames.random_point()

    def step() -> Any:
        midpoint = definite.exp(a, definite.log(a, b) / 2)
        distance = definite.dist(a, b)
        return midpoint, distance, frames.retraction(frame, frames.projection(frame, frame[::-1]))

    return lambda: [step() for _ in range(3)]


def eeg(rng: np.random.Generator, samples: int = 60_000) -> Run:
    import mne

    mne.set_log_level("ERROR")
    signals = rng.normal(size=(32, 32)) @ rng.laplace(size=(32, samples))
    raw = mne.io.RawArray(signals, mne.create_info(32, 250.0, "eeg"))
    return lambda: mne.preprocessing.ICA(20, random_state=0, max_iter=15).fit(raw).unmixing_matrix_
