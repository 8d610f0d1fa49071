"""Tall matrices and triangular solves at their usual thresholds, and the hooks into SciPy."""

import inspect
import sys
import tracemalloc
import warnings

import numpy as np
import pytest
import scipy.linalg
from scipy.linalg import solve_triangular  # before the switch
from support.accelerated import outcome, takers
from support.factorizations import adjoint
from support.operands import LAYOUTS, laid_out, noise
from support.processes import run_python
from support.seeds import generator, reseed

import gemmsmith as gs
from gemmsmith._accelerate.tall import factorizations, passes


def both_ways(function, *args, **kwargs):
    """Our result, the plain one, and whether we took the call."""
    with gs.accelerate(), takers("tall") as taken:
        ours = function(*args, **kwargs)
    return ours, function(*args, **kwargs), any(taken)


@pytest.fixture
def any_size_repays(monkeypatch):
    monkeypatch.setattr(factorizations, "repays", lambda *_, **__: True)


@pytest.mark.parametrize(("rows", "taken"), [(4000, []), (12_000, ["qr"]), (30_000, ["qr", "svd"])])
def test_signs_are_sought_only_where_lapack_is_slower_than_that(rows, taken):
    a, calls = noise((rows, 12)), {"qr": np.linalg.qr, "svd": lambda a: np.linalg.svd(a, False)}
    assert [name for name, call in calls.items() if both_ways(call, a)[2]] == taken


def with_dummies(rows=40_000):
    a = noise((rows, 12))
    a[:, :6] = generator().integers(6, size=(rows, 1)) == np.arange(6)
    a[:, 0] = 1
    return a


@pytest.mark.parametrize("function", [np.linalg.lstsq, scipy.linalg.lstsq])
@pytest.mark.parametrize("scale", [1, 1e9])
def test_least_squares_with_dummies_or_unlike_columns_is_taken(function, scale):
    a = with_dummies() * np.geomspace(1, scale, 12)
    ours, theirs, is_taken = both_ways(function, a, a @ (1 / np.abs(a).max(0)) + noise(len(a)))
    assert is_taken and ours[2] == theirs[2] == 12
    assert np.allclose(ours[0], theirs[0], rtol=1e-5, atol=0)


def test_collinear_columns_get_the_least_norm():
    a = with_dummies()
    a[:, -1] = a[:, 1] + a[:, 2]
    ours, theirs, is_taken = both_ways(np.linalg.lstsq, a, noise(len(a)))
    assert is_taken and ours[2] == 11 and ours[1].size == 0 and np.allclose(ours[0], theirs[0])


@pytest.mark.parametrize("function", [np.linalg.qr, lambda a: scipy.linalg.lstsq(a, a[:, 0])])
def test_a_doubtful_matrix_is_noticed_in_a_sample(function, monkeypatch):
    a, seen, shortened = with_dummies(), [], passes.shortened
    a[:, -1] = a[:, 1] + a[:, 2]
    monkeypatch.setattr(passes, "shortened", lambda *x: seen.append(len(x[0])) or shortened(*x))
    assert not both_ways(function, a)[2]
    assert 0 < sum(seen) < 0.03 * len(a)


@pytest.mark.parametrize("function", [np.linalg.pinv, np.linalg.matrix_rank, scipy.linalg.svdvals])
@pytest.mark.parametrize("is_wide", [False, True])
def test_what_is_built_on_svd_is_reached(function, is_wide):
    a = noise((50_000, 6))
    ours, theirs, is_taken = both_ways(function, a.T if is_wide else a)
    assert is_taken and np.allclose(ours, theirs)


@pytest.mark.parametrize("scale", [0, 1e-105, 1e-170])
@pytest.mark.parametrize("column", [0, 4])
def test_a_tiny_column_keeps_its_singular_value(scale, column):
    a = noise((4096, 5))
    a[:, column] *= scale
    ours, theirs, is_taken = both_ways(np.linalg.svdvals, a)
    assert is_taken if scale == 0 else np.allclose(ours, theirs, atol=0)


def test_polyfit_is_reached():
    x = np.linspace(0, 9, 9000)
    ours, theirs, is_taken = both_ways(np.polyfit, x, np.sin(x), 7)
    assert is_taken and np.allclose(ours, theirs)


@pytest.mark.parametrize(
    "call",
    [
        lambda a: np.linalg.qr(a, "raw"),
        lambda a: np.linalg.qr(a, mode="r", other=1),
        lambda a: np.linalg.qr(a, "r", mode="r"),
        lambda a: np.linalg.lstsq(a),
        lambda a: np.linalg.lstsq(a, a[1:, 0]),
        lambda a: scipy.linalg.qr(a, mode="economic", pivoting=True),
        lambda a: scipy.linalg.svd(a, False, lapack_driver="?"),
        lambda a: scipy.linalg.svd(a, False, overwrite_a=np.ones(2)),
        lambda a: scipy.linalg.svd(a, False, compute_uv="yes"),
        lambda a: scipy.linalg.svd(a.astype("f4"), False),
        lambda a: scipy.linalg.lstsq(a, a[:, 0] * np.inf),
    ],
)
def test_other_arguments_are_left(call):
    a = noise((5000, 6))
    (ours, _), (theirs, _), is_taken = both_ways(outcome, call, a)
    assert not is_taken and type(ours) is type(theirs)
    assert not isinstance(ours, Exception) or str(ours) == str(theirs)


@pytest.mark.parametrize("seed", range(24))
def test_drawn_triangular_solves(seed):
    reseed(100 * seed)
    random = generator()
    n, lower = int(random.choice([1, 2, 3, 5, 12, 16])), bool(random.integers(2))
    x = noise((n, n), random.choice([*"dddDfF"]))
    factor = np.linalg.cholesky(x @ adjoint(x) + np.eye(n, dtype=x.dtype), upper=not lower)
    factor[factor == 0] = 7  # the other triangle is not read
    b = noise((n, 9001), random.choice([x.dtype, x.dtype, "d"]))
    b = laid_out(b, random.choice([x for x in LAYOUTS if x != "swapped"]))
    if seed % 3:
        keywords = {"trans": [0, 1, 2, "N", "T", "C"][random.integers(6)], "lower": lower}
        ours, theirs, is_taken = both_ways(
            solve_triangular, factor, b, unit_diagonal=seed % 4 == 0, **keywords
        )
    else:
        ours, theirs, is_taken = both_ways(scipy.linalg.cho_solve, (factor, lower), b)
    assert (
        is_taken
        and ours.dtype == theirs.dtype
        and ours.squeeze().strides == theirs.squeeze().strides
    )
    assert np.abs(ours - theirs).max() < 1000 * np.finfo(ours.dtype).eps * np.abs(theirs).max()


@pytest.mark.parametrize("fault", ["singular", "nan in a", "nan in b", "infinity in b"])
@pytest.mark.parametrize("check_finite", [False, True])
def test_a_faulty_solve_is_scipys(fault, check_finite):
    a, b = np.triu(noise((4, 4))) + 9 * np.eye(4), noise((4, 5000))
    place, value = {"singular": (a[2, 2:3], 0), "nan in a": (a[0, 3:], np.nan)}.get(
        fault, (b[1, -1:], np.nan if "nan" in fault else np.inf)
    )
    place[...] = value
    (ours, _), (theirs, _), is_taken = both_ways(
        outcome, lambda: solve_triangular(a, b, check_finite=check_finite)
    )
    assert not is_taken and type(ours) is type(theirs) and str(ours) == str(theirs)


def test_overwrite_b_overwrites_where_scipy_does():
    a, b = np.triu(noise((4, 4))) + 9 * np.eye(4), noise((5000, 4)).T
    wanted = solve_triangular(a, b)
    with gs.accelerate():
        x = solve_triangular(a, b, overwrite_b=True)
    assert np.shares_memory(x, b) and np.allclose(b, wanted)


@pytest.mark.parametrize(
    "view", [lambda b: b[:, ::2], lambda b: np.broadcast_to(b[:, :1], b.shape)]
)
def test_overwrite_b_spares_what_scipy_copies(view):
    a, b = np.triu(noise((4, 4))) + 9 * np.eye(4), noise((4, 10_000))
    before = b.copy()
    ours, theirs, is_taken = both_ways(solve_triangular, a, view(b), overwrite_b=True)
    assert is_taken and np.allclose(ours, theirs) and np.array_equal(b, before)


@pytest.mark.slow
@pytest.mark.parametrize("design", ["centred", "two columns exchanged"])
def test_signs_that_rounding_decides_are_lapacks(design, any_size_repays):
    taken = 0
    for seed in range(300):
        random = np.random.default_rng(seed)
        a = random.normal(size=(1000, 24)) * 10 ** random.uniform(-1, 1, 24)
        a -= a.mean(0)
        if design != "centred":
            a[500:] = a[:500, [*range(22), 23, 22]]
        ours, theirs, is_taken = both_ways(np.linalg.svd, a, False)
        assert ((ours.Vh * theirs.Vh).sum(1) > 0.9).all(), seed
        taken += is_taken
    assert design != "centred" or taken > 200


def test_the_largest_element_of_a_component_is_lapacks(any_size_repays):
    for _ in range(20):
        a = noise((8000, 2)) @ noise((2, 2))
        ours, theirs, _ = both_ways(np.linalg.svd, (a - a.mean(0)) / a.std(0), False)
        assert np.array_equal(np.abs(ours.Vh).argmax(1), np.abs(theirs.Vh).argmax(1))


@pytest.mark.parametrize("function", [np.linalg.lstsq, scipy.linalg.lstsq])
def test_residues_that_overflow_warn(function):
    a, b = noise((5000, 6), "f4"), noise(5000, "f4") * 1e20
    (_, ours), (_, theirs), _ = both_ways(outcome, function, a, b)
    assert theirs and ours == theirs


@pytest.mark.slow
@pytest.mark.parametrize("call", ["qr", "qr in place", "solve in place", "complex b"])
def test_little_more_memory_than_scipy_takes(call):
    a = noise((70, 150_000)).T
    single, triangle = a.astype("f4"), np.triu(noise((4, 4))) + 9 * np.eye(4)
    function = {
        "qr": lambda: scipy.linalg.qr(a, mode="economic"),
        "qr in place": lambda: scipy.linalg.qr(a.T.reshape(10, -1).T, True, mode="economic"),
        "solve in place": lambda: solve_triangular(
            triangle, a.T.reshape(-1, 4).T, overwrite_b=True
        ),
        "complex b": lambda: scipy.linalg.lstsq(single, single[:, 0] * 1j),
    }[call]

    def peak():
        tracemalloc.start()
        try:
            function()
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    ours, theirs, _ = both_ways(peak)
    assert ours < theirs + (64 << 20)


@pytest.mark.parametrize(
    "call", [lambda a: np.linalg.svd(a, False), lambda a: scipy.linalg.lstsq(a, a[:, 0] + 1j)]
)
def test_an_exception_at_any_call_arrives_and_leaves_errstate_alone(call, any_size_repays):
    a, settings = noise((5000, 3)), np.geterr()
    ours = gs.__path__[0], "<gemmsmith"

    def is_interrupted(countdown):
        def trace(frame, _event, _arg):
            nonlocal countdown
            if frame.f_code.co_filename.startswith(ours) or frame.f_code.co_name == "__exit__":
                countdown -= 1
                if countdown == -1:
                    raise StopIteration

        tracer = sys.gettrace()
        sys.settrace(trace)
        try:
            call(a)
        except StopIteration:
            return True
        finally:
            sys.settrace(tracer)
        assert countdown >= 0
        return False

    with gs.accelerate():
        call(a)
        count = 0
        while is_interrupted(count):
            assert np.geterr() == settings
            count += 1
    assert count > 10


def test_qr_on_the_smallest_stack():
    code = """
import threading, numpy as np, gemmsmith as gs
a = np.random.default_rng(0).normal(size=(20_000, 7))
threading.stack_size(32 << 10)
def run():
    thread = threading.Thread(target=np.linalg.qr, args=(a,))
    thread.start()
    thread.join()
"""
    try:
        run_python(code + "run()")
    except AssertionError:
        pytest.skip("this LAPACK or this system needs a larger stack")
    run_python(code + "with gs.accelerate(): run()")


def test_scipys_warnings_name_the_programs_line():
    class Warns:
        def __array__(self, dtype=None, copy=None):
            for level in range(2, 7):
                warnings.warn("from below", stacklevel=level)
            return np.eye(2)

    def places():
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            scipy.linalg.qr(Warns())
        return [x.filename for x in caught]

    ours, theirs, _ = both_ways(places)
    assert __file__ in theirs and ours == theirs


@pytest.mark.parametrize("name", ["qr", "svd", "lstsq", "solve_triangular", "cho_solve"])
def test_scipys_source_is_still_found(name):
    ours, theirs, _ = both_ways(inspect.getsource, getattr(scipy.linalg, name))
    assert ours == theirs and f"def {name}(" in ours


def test_scipys_functions_keep_their_signatures_and_get_their_code_back():
    code, signature = scipy.linalg.cho_solve.__code__, inspect.signature(scipy.linalg.cho_solve)
    with gs.accelerate():
        assert inspect.signature(scipy.linalg.cho_solve) == signature
    assert scipy.linalg.cho_solve.__code__ is code


def test_a_scipy_that_is_imported_later_is_reached_and_never_imported_by_us():
    code = """
import sys, numpy as np, gemmsmith as gs
from support.accelerated import takers
finders = list(sys.meta_path)
with gs.accelerate():
    assert "scipy" not in sys.modules
assert sys.meta_path == finders
with gs.accelerate(), takers("tall") as taken:
    from scipy.linalg import svdvals
    svdvals(np.random.default_rng(0).normal(size=(90_000, 5)))
    assert sys.meta_path == finders
print(taken)
"""
    assert run_python(code).strip() == "[True]"


def test_a_scipy_that_is_built_otherwise_is_skipped_with_one_warning():
    code = """
import warnings, scipy.linalg, gemmsmith as gs
scipy.linalg.qr = lambda a, something_new=None: "theirs"
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    for _ in range(2):
        with gs.accelerate():
            assert scipy.linalg.qr(0) == "theirs"
print(*(x.message for x in caught), sep="|")
"""
    assert run_python(code).strip().split("|") == [
        "gemmsmith cannot reach qr in this SciPy, which runs those itself"
    ]


def test_a_programs_wrapper_of_scipys_function_still_runs():
    code = """
import functools, numpy as np, scipy.linalg, gemmsmith as gs
from support.accelerated import takers
svd = scipy.linalg.svd
scipy.linalg.svd = functools.wraps(svd)(lambda a, **more: -svd(a, **more))
a = np.random.default_rng(0).normal(size=(90_000, 5))
with gs.accelerate(), takers("tall") as taken:
    values = scipy.linalg.svd(a, compute_uv=False)
print(taken, np.allclose(values, -svd(a, compute_uv=False)))
"""
    assert run_python(code).strip() == "[True] True"


def test_a_programs_replacement_with_scipys_signature_still_runs():
    code = """
import warnings, numpy as np, scipy.linalg, gemmsmith as gs
scipy.linalg.cho_solve = lambda c_and_lower, b, overwrite_b=False, check_finite=True: "theirs"
with warnings.catch_warnings(record=True) as caught, gs.accelerate():
    print(scipy.linalg.cho_solve((np.eye(4), True), np.ones((4, 5000))), len(caught))
"""
    assert run_python(code).strip() == "theirs 1"


def test_a_programs_replacement_of_numpys_svd_is_not_called_by_qr():
    code = """
import warnings, numpy as np
np.linalg.svd = lambda *args, **kwargs: print("called")
import gemmsmith as gs
from support.accelerated import takers
warnings.simplefilter("ignore")
with gs.accelerate(), takers("tall") as taken:
    np.linalg.qr(np.random.default_rng(0).normal(size=(90_000, 5)))
print(taken)
"""
    assert run_python(code).strip() == "[True]"


def test_ever_new_lengths_share_a_few_plans(own_context):
    a, lengths = noise((4000, 8)), range(3000, 3100)
    with gs.accelerate():
        for rows in lengths:
            np.linalg.lstsq(a[:rows, 1:], a[:rows, 0])
    plans = own_context.cache_info().currsize
    # One for each pass. Narrower vectors make more triangles, which a second pass shortens.
    most_passes = max(len(passes.shortened(a[:x, 1:], a[:x, :1], False)) for x in lengths)
    assert plans == most_passes <= 2
