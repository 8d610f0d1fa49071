"""What a search must find, from scores that are computed directly and in long double."""

import numpy as np

METRICS = ["l2", "dot", "cosine"]


def scores_of(queries, points, metric):
    """Every score, and the size against which its rounding error is measured."""
    x, y = (np.asarray(z).astype(np.float64).astype(np.longdouble) for z in (queries, points))
    with np.errstate(all="ignore"):
        if metric == "l2":
            scores = np.array([((row - y) ** 2).sum(1) for row in x]).reshape(len(x), len(y))
            return scores, scores
        if metric == "cosine":
            x, y = (_unit(z) for z in (x, y))
        return x @ y.T, abs(x) @ abs(y.T)


def _unit(x):
    largest = abs(x).max(1, keepdims=True, initial=0)
    x = x / np.where(largest == 0, 1, largest)
    return x / np.where(largest == 0, 1, np.sqrt((x * x).sum(1, keepdims=True)))


def best_of(scores, k, metric):
    indices = np.argsort(scores if metric == "l2" else -scores, axis=1, kind="stable")[:, :k]
    return np.take_along_axis(scores, indices, 1), indices


def assert_same(found, expected):
    np.testing.assert_array_equal(found[1], expected[1])
    np.testing.assert_array_equal(found[0], np.asarray(expected[0]).astype(found[0].dtype))


def assert_nearest(found, queries, points, k, metric):
    """Each score is right to rounding, they are in order, and no better point is left out."""
    scores, indices = found
    assert scores.shape == indices.shape == (len(queries), k) and indices.dtype == np.int64
    assert all(len(set(row)) == k for row in indices.tolist())
    exact, size = scores_of(queries, points, metric)
    error = 8 * np.finfo(scores.dtype).eps * size
    own, own_error = (np.take_along_axis(x, indices, 1) for x in (exact, error))
    assert (abs(scores - own) <= own_error).all()
    sign = 1 if metric == "l2" else -1
    gaps = np.diff(sign * scores)
    assert ((gaps > 0) | (gaps == 0) & (np.diff(indices) > 0)).all()
    left_out = sign * exact + error
    np.put_along_axis(left_out, indices, np.inf, 1)
    assert (left_out >= sign * scores[:, -1:]).all()
