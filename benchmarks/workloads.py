"""Whole programs, written as their libraries' users write them. None knows of gemmsmith.

python benchmarks/workloads.py NAME [--tiny]   runs one, once
"""

import functools
import sys
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import untuned
from untuned import Run


class Program(NamedTuple):
    make: Callable[..., Run]  # makes the data from a generator, and returns what is timed
    libraries: tuple[str, ...] = ()  # by their names on PyPI
    tiny: tuple[int, ...] | None = None  # further arguments, with which it takes a moment


def kalman_smoother(rng: np.random.Generator) -> Run:
    from simdkalman import KalmanFilter

    series = rng.normal(size=(2000, 50, 2)).cumsum(1)
    model = KalmanFilter(np.eye(4) + np.eye(4, k=2), 0.1 * np.eye(4), np.eye(2, 4), np.eye(2))
    start = {"initial_value": np.zeros(4), "initial_covariance": np.eye(4)}
    return lambda: model.smooth(series, **start).states.mean


def pca_logistic(rng: np.random.Generator) -> Run:
    from sklearn.decomposition import PCA
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline

    x = rng.normal(size=(40000, 100)) * np.geomspace(5, 0.2, 100)
    y = (0.3 * x @ rng.normal(size=(100, 8)) + rng.gumbel(size=(40000, 8))).argmax(1)
    model = make_pipeline(PCA(60), LogisticRegression(max_iter=30, tol=0))
    return lambda: model.fit(x, y).predict_proba(x)


def nmf(rng: np.random.Generator) -> Run:
    from sklearn.decomposition import NMF

    x = rng.random((4000, 16)) @ rng.random((16, 500)) + 0.1 * rng.random((4000, 500))
    w, h = rng.random((4000, 16)), rng.random((16, 500))
    model = NMF(16, solver="mu", beta_loss="kullback-leibler", init="custom", max_iter=15, tol=0)
    return lambda: model.fit_transform(x, W=w.copy(), H=h.copy())


def perceptron(rng: np.random.Generator) -> Run:
    from sklearn.neural_network import MLPClassifier

    x = rng.normal(size=(10000, 64))
    y = (x @ rng.normal(size=(64, 10))).argmax(1)
    return lambda: MLPClassifier((100, 50), max_iter=8, random_state=0).fit(x, y).predict_proba(x)


def logit(rng: np.random.Generator) -> Run:
    from statsmodels.api import Logit

    x = rng.normal(size=(200000, 20))
    y = 1.0 * (0.3 * x @ rng.normal(size=20) > rng.logistic(size=len(x)))
    return lambda: Logit(y, x).fit(disp=0, cov_type="HC0").bse


def parafac(rng: np.random.Generator) -> Run:
    from tensorly import decomposition

    sizes = 150, 140, 130
    exact, start = ([rng.normal(size=(n, 10)) for n in sizes] for _ in range(2))
    x = np.einsum("ir,jr,kr->ijk", *exact) + rng.normal(size=sizes)

    def run() -> Any:
        init = np.ones(10), [factor.copy() for factor in start]
        return np.vstack(decomposition.parafac(x, 10, n_iter_max=20, init=init, tol=0)[1])

    return run


def projection(rng: np.random.Generator) -> Run:
    import xarray as xr

    field = xr.DataArray(rng.random((600, 90, 180), "f4"), dims=("t", "y", "x"))
    modes = xr.DataArray(rng.random((10, 90, 180), "f4"), dims=("m", "y", "x"))
    return lambda: xr.dot(xr.dot(field, modes, dim=["y", "x"]), modes, dim="m").values[::7, ::7]


def colours(rng: np.random.Generator) -> Run:
    from skimage import color

    image = rng.random((1000, 1500, 3))
    spaces = color.rgb2xyz, color.rgb2hed, color.rgb2ycbcr, color.rgb2yuv
    return lambda: [convert(image)[::50, ::50] for convert in spaces]


def elasticity(_: np.random.Generator) -> Run:
    from skfem import Basis, ElementTetP2, ElementVector, MeshTet
    from skfem.models.elasticity import linear_elasticity

    basis = Basis(MeshTet.init_tensor(*[np.linspace(0, 1, 6)] * 3), ElementVector(ElementTetP2()))
    return lambda: linear_elasticity(1.0, 1.0).assemble(basis).diagonal()


def coupled_cluster(rng: np.random.Generator, library: str) -> Run:
    import opt_einsum

    o, v = 10, 38
    shapes = (o, o, v, v), (o, o, o, o), (v, v, v, v), (o, v, v, o)
    oovv, oooo, vvvv, ovvo = (2e-3 * rng.normal(size=shape) for shape in shapes)
    denominators = -4 - rng.random((o, o, v, v))
    numpy = functools.partial(np.einsum, optimize=True)
    contract = opt_einsum.contract if library == "opt_einsum" else numpy

    def run() -> Any:
        t = oovv / denominators
        for _ in range(12):
            holes = oooo + contract("ijef,mnef->mnij", t, oovv) / 2
            rings = ovvo - contract("jnfb,mnef->mbej", t, oovv) / 2
            r = contract("imae,mbej->ijab", t, rings)
            r = r - contract("ijae,be->ijab", t, contract("mnaf,mnef->ae", t, oovv)) / 4
            r = r - contract("imab,mj->ijab", t, contract("inef,mnef->mi", t, oovv)) / 4
            r = r - r.transpose(0, 1, 3, 2)
            r = r - r.transpose(1, 0, 2, 3)
            r += contract("mnab,mnij->ijab", t, holes) + contract("ijef,abef->ijab", t, vvvv)
            t = (oovv + r / 2) / denominators
        return t

    return run


def spin_chain(rng: np.random.Generator) -> Run:
    """The inner loop of two-site DMRG."""
    left, right = rng.normal(size=(2, 48, 5, 48))
    operator, start = rng.normal(size=(5, 5, 2, 2)), rng.normal(size=(48, 2, 2, 48))

    def run() -> Any:
        x = start
        for _ in range(200):
            x = np.tensordot(np.tensordot(left, x, (2, 0)), operator, ([1, 2], [0, 3]))
            x = np.tensordot(np.tensordot(x, operator, ([3, 1], [0, 3])), right, ([1, 3], [2, 1]))
            x = x / np.sqrt(np.vdot(x, x))
        return x

    return run


def poisson_glm(rng: np.random.Generator) -> Run:
    from statsmodels.api import GLM, add_constant, families

    x = add_constant(rng.normal(size=(80000, 24)))
    y = rng.poisson(np.exp(x @ rng.normal(size=25) / 8))

    def run() -> Any:
        fit = GLM(y, x, family=families.Poisson()).fit(cov_type="HC0")
        return fit.params, fit.bse

    return run


def discriminants(rng: np.random.Generator) -> Run:
    from sklearn.discriminant_analysis import (
        LinearDiscriminantAnalysis,
        QuadraticDiscriminantAnalysis,
    )

    y = rng.integers(8, size=60000)
    x = rng.normal(size=(60000, 40)) + rng.normal(size=(8, 40))[y] / 3
    models = LinearDiscriminantAnalysis(), QuadraticDiscriminantAnalysis()
    return lambda: [model.fit(x, y).predict_proba(x) for model in models]


def tangent_space(rng: np.random.Generator) -> Run:
    from pyriemann.estimation import Covariances
    from pyriemann.tangentspace import TangentSpace

    trials = (np.eye(22) + rng.normal(size=(900, 22, 22)) / 9) @ rng.normal(size=(900, 22, 500))
    return lambda: TangentSpace().fit_transform(Covariances().transform(trials))


def strains(rng: np.random.Generator) -> Run:
    """Finite strain at quadrature points, as people write it: stacks of 3 x 3 through np.linalg."""
    f = np.eye(3) + rng.normal(size=(80000, 3, 3)) / 9

    def run() -> Any:
        j, inverse = np.linalg.det(f)[:, None, None], np.linalg.inv(f)
        u, _, vt = np.linalg.svd(f)
        stress = (2 * (f - u @ vt) + 5 * np.log(j) * inverse.mT) @ f.mT / j
        return np.linalg.eigvalsh(stress)

    return run


def hidden_markov(rng: np.random.Generator) -> Run:
    from hmmlearn.hmm import GaussianHMM

    x = (
        rng.normal(size=(20000, 12))
        + rng.normal(size=(6, 12))[rng.integers(6, size=400).repeat(50)]
    )
    return lambda: (
        GaussianHMM(6, "full", n_iter=10, tol=-np.inf, random_state=0, implementation="scaling")
        .fit(x)
        .means_
    )


def transport(rng: np.random.Generator) -> Run:
    import ot

    source, target = rng.normal(size=(1500, 20)), rng.normal(size=(1400, 20)) + 0.5
    return lambda: (
        ot.sinkhorn(
            ot.unif(1500), ot.unif(1400), ot.dist(source, target), 0.5, numItermax=400, stopThr=0
        )
        @ target
    )


def scalar_loop(rng: np.random.Generator) -> Run:
    """Nothing to gain: it shows what looking at every small sum costs."""
    x, y = rng.random((2, 10))
    return lambda: [x + y - x + 1.0 for _ in range(50000)][-1]


TUNED = {
    "kalman_smoother": Program(kalman_smoother, ("simdkalman",)),
    "pca_logistic": Program(pca_logistic, ("scikit-learn",)),
    "nmf": Program(nmf, ("scikit-learn",)),
    "perceptron": Program(perceptron, ("scikit-learn",)),
    "logit": Program(logit, ("statsmodels",)),
    "parafac": Program(parafac, ("tensorly",)),
    "projection": Program(projection, ("xarray",)),
    "colours": Program(colours, ("scikit-image",)),
    "elasticity": Program(elasticity, ("scikit-fem",)),
    "cluster_einsum": Program(functools.partial(coupled_cluster, library="numpy")),
    "cluster_opt_einsum": Program(
        functools.partial(coupled_cluster, library="opt_einsum"), ("opt_einsum",)
    ),
    "spin_chain": Program(spin_chain, tiny=()),
    "poisson_glm": Program(poisson_glm, ("statsmodels",)),
    "discriminants": Program(discriminants, ("scikit-learn",)),
    "tangent_space": Program(tangent_space, ("pyriemann",)),
    "strains": Program(strains),
    "hidden_markov": Program(hidden_markov, ("hmmlearn",)),
    "transport": Program(transport, ("POT",)),
    "scalar_loop": Program(scalar_loop, tiny=()),
}
UNTUNED = {
    "mesh": Program(untuned.mesh, ("trimesh",), (3,)),
    "survival": Program(untuned.survival, ("lifelines",), (300,)),
    "instruments": Program(untuned.instruments, ("linearmodels",), (500,)),
    "manifolds": Program(untuned.manifolds, ("pymanopt",), (20,)),
    "eeg": Program(untuned.eeg, ("mne", "scikit-learn"), (2000,)),
}
PROGRAMS = TUNED | UNTUNED


def prepared(name: str, tiny: bool = False) -> Run:
    warnings.showwarning = lambda *_: None  # several stop before they converge, on purpose
    program = PROGRAMS[name]
    return program.make(np.random.default_rng(0), *(program.tiny or () if tiny else ()))


if __name__ == "__main__":
    prepared(sys.argv[1], "--tiny" in sys.argv)()
