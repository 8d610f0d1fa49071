"""The release's private names will never change, so they are used in place of timing."""

from calls import Call

import gemmsmith as gs
from gemmsmith._api import contraction_programs, cpu_programs
from gemmsmith._api.plans.binding import bind
from gemmsmith._api.plans.contraction import Bound
from gemmsmith._core import call as core
from gemmsmith._core.lowering import lower
from gemmsmith._cpu.planning import saved
from gemmsmith._tools import shapes

# What affcebb could not store: more kinds of key, and contractions.
CALLS = [
    Call("matmul", "complex128", "NN", [(400, 400), (400, 400)], is_normwise=True),
    Call("matmul", "float32", "NQ", [(300, 600), (600, 300)]),
    Call("matmul", "float32", "NR", [(300, 600), (600, 300)]),
]
CONTRACTIONS = [
    Call("einsum", "float64", "NT", [(24, 30, 20), (20, 30, 40)], "ijk,kjl->li"),
    Call("einsum", "float32", "NNN", [(90, 300), (300, 200), (200,)], "ij,jk,k->i"),
]
record = saved.record


def write_more_shapes():
    """Version 2, which has contractions. `run --save-shapes` writes only products."""
    texts = "einsum ijk,kl->lij i=60 jk=20 l=8 float32", "complex64 9x7x300 CN", "add 300 TN"
    shapes.save("shapes-2.txt", map(shapes.parse_any, texts))


def offered(call):
    """The call's key in the tuning file, and what tuning could save under it."""
    function = getattr(gs, call.function)
    if call.subscripts:
        return _offered_to_contraction(Bound.of(function, *call.arguments()).call)
    with call.options():
        described = core.Call.of(bind(function, *call.arguments()))
    problem, request = lower(described), cpu_programs.request_for(described, True)
    choices = [saved.Choice(x.name, x.variant) for x in cpu_programs.explored(problem, request)]
    return saved.problem_key(problem, request), choices


def _offered_to_contraction(call):
    steps = contraction_programs.planned(call, True, lambda *_: None).way.choices
    index, step = max(enumerate(steps), key=lambda x: x[1].cycles)
    options = contraction_programs.explored(step.link, step.request)
    choices = [contraction_programs.choice_of(index, x) for x in options]
    return contraction_programs.tuning_key(call), choices
