"""Hard matrices, and checks of `np.linalg`'s results that hold whoever computed them."""

import contextlib
from unittest import mock

import numpy as np

import gemmsmith as gs
from gemmsmith._accelerate import deferred
from gemmsmith._accelerate.tall import for_numpy, for_scipy, hooks, operands, passes
from gemmsmith._cpu.machine import tuned
from gemmsmith._cpu.planning import linalg

from .planning import planned_afresh
from .seeds import generator

EPS = np.finfo(float).eps
SPECTRA = {
    "spread": lambda random, n: random.uniform(1, 4, n),
    "repeated": lambda random, n: random.integers(1, 3, n).astype(float),
    "clustered": lambda random, n: 1 + 1e-14 * random.standard_normal(n),
    "graded": lambda random, n: np.geomspace(1, 10.0 ** -random.integers(3, 15), n),
    "deficient": lambda random, n: random.uniform(1, 4, n) * (random.random(n) < 0.5),
}


def adjoint(x):
    return x.conj().mT


def unitary(random, rows, cols, is_complex):
    x = random.standard_normal((2, rows, cols))
    return np.linalg.qr(x[0] + 1j * x[1] if is_complex else x[0])[0]


def hard_matrix(rows, cols, is_complex, is_hermitian):
    """Of a drawn spectrum, or else of small whole numbers, often with zeros in a pattern."""
    random, side = generator(), min(rows, cols)
    if random.random() < 0.25:
        x = random.integers(-2, 3, (2, rows, cols)).astype(float)
        x = x[0] + 1j * x[1] if is_complex else x[0]
        x = [x, x, np.triu(x), np.triu(np.tril(x, 1)), x * np.eye(rows, cols), 0 * x, 0 * x + 1][
            random.integers(7)
        ]
        return x @ adjoint(x) if is_hermitian else x
    values = SPECTRA[random.choice(list(SPECTRA))](random, side)
    left = unitary(random, rows, side, is_complex)
    right = left if is_hermitian else unitary(random, cols, side, is_complex)
    return left * values @ adjoint(right)


@contextlib.contextmanager
def every_stack_taken():
    """However short it is. Yields a list that gets the count of matrices left to LAPACK."""
    left, unravel = [], np.unravel_index

    def counting(numbers, shape):
        left.append(len(numbers))
        return unravel(numbers, shape)

    with (
        mock.patch.object(linalg, "wins", lambda *_: True),
        mock.patch.object(deferred, "np", mock.Mock(wraps=np, unravel_index=counting)),
        planned_afresh(),
        gs.Context(),
        gs.accelerate(),
    ):
        yield left


@contextlib.contextmanager
def every_tall_matrix_taken():
    """From two rows for each column, and in many short tasks and several passes."""
    least = tuned.TallTuning(
        *(2, 1, 0, 32),
        *(256, 1, 64),
        max_blocks=3,
        min_shrinking=3,
        max_remade_cols=6,
        min_sample=200,
        signs_work=0,
        trial_work=0,
    )
    known = passes.machine()
    eager = known._replace(tuned=known.tuned._replace(tall=least))
    tall = operands.is_tall

    def is_tall(a, more_cols=0):
        return tall(a, more_cols) and len(a) >= 2 * (a.shape[1] + more_cols)

    with contextlib.ExitStack() as stack:
        stack.enter_context(gs.accelerate())
        stack.enter_context(mock.patch.object(passes, "machine", lambda: eager))
        for module in operands, for_numpy, for_scipy:
            stack.enter_context(mock.patch.object(module, "is_tall", is_tall))
        stack.callback(set_min_size, hooks._MIN_SIZE)
        set_min_size(2)
        yield


def set_min_size(size):
    hooks._MIN_SIZE = size
    hooks.numpy_hooks()


def norms(x):
    """Of each matrix, without overflow."""
    return np.abs(x).max((-2, -1))


def product(*factors):
    """By NumPy's own loop, in more than double precision where the platform has it."""
    result = np.asarray(factors[0], np.clongdouble)
    for x in factors[1:]:
        result = result @ np.asarray(x, np.clongdouble)
    return result


def departure_from_unitary(q):
    return norms(product(adjoint(q), q) - np.eye(q.shape[-1]))


def hermitian(a, is_upper):
    half = adjoint(np.triu(a, 1)) if is_upper else np.tril(a, -1)
    return half + adjoint(half) + np.where(np.eye(a.shape[-1], dtype=bool), a.real, 0)


def backward_errors(name, operands, keywords, result):
    """For each matrix, relative to its size: a residual, or the loss of orthogonality."""
    a = np.asarray(operands[0], np.clongdouble)
    if name in ("cholesky", "eigh"):
        a = hermitian(a, keywords.get("upper") or keywords.get("UPLO") == "U")
    size = np.where(norms(a) > 0, norms(a), 1)
    if name in ("inv", "solve"):
        b = np.eye(a.shape[-1]) if name == "inv" else operands[1]
        x, b = (result[..., None], b[..., None]) if b.ndim == 1 else (result, b)
        return norms(product(a, x) - b) / np.maximum(size * norms(x), np.finfo(float).tiny)
    if name == "cholesky":
        low = adjoint(result) if keywords["upper"] else result
        assert (low == np.tril(low)).all()
        return norms(product(low, adjoint(low)) - a) / size
    if name == "qr":
        whole, bases = product(*result), [result.Q]
    elif name == "eigh":
        values, vectors = result
        assert (np.diff(values) >= 0).all()
        whole, bases = product(vectors * values[..., None, :], adjoint(vectors)), [vectors]
    else:
        (u, s, vh), side = result, min(a.shape[-2:])
        assert (np.diff(s) <= 0).all() and (s >= 0).all()
        whole = product(u[..., :side] * s[..., None, :], vh[..., :side, :])
        bases = [u, adjoint(vh)]
    return np.max([norms(whole - a) / size, *map(departure_from_unitary, bases)], axis=0)
