"""Version 1 of the tuning file. The sentences are as 855db66 wrote them."""

import json

import numpy as np
import pytest
from support.commands import own_tuning_file

import gemmsmith as gs
from gemmsmith._api.contraction_programs import tuning_key
from gemmsmith._api.cpu_programs import request_for
from gemmsmith._api.plans.binding import bind
from gemmsmith._api.plans.contraction import Bound
from gemmsmith._core import tuning_file
from gemmsmith._core.call import Call
from gemmsmith._core.lowering import lower
from gemmsmith._core.tuning_file import Choice
from gemmsmith._core.tuning_key import Key
from gemmsmith._cpu.planning import saved


def ones(*shape, dtype="f4"):
    return np.ones(shape, dtype)


A, B, Z = ones(30, 20), ones(20, 90), ones(20, 20, dtype="c16")
SENTENCES = {
    "float32 product 30x90x20 of float32 N, float32 N into float32 N": lambda: (gs.matmul, A, B),
    "float64 product 7x20x9x30 of float32 T, >f8 strided shared into float64 N": lambda: (
        gs.matmul,
        ones(7, 30, 20).mT,
        ones(30, 18, dtype=">f8")[:, ::2],
    ),
    "float32 symmetric product 20x20x30 of float32 T, float32 N into float32 N": lambda: (
        gs.matmul,
        A.T,
        A,
    ),
    "complex128 product 20x20x20 of complex128 T conjugated, complex128 N into "
    "complex128 N": lambda: (gs.matmul, gs.adjoint(Z), Z.copy()),
    "float32 product 30x90x20 of float32 N, float32 strided packed into float32 N": lambda: (
        gs.matmul,
        A,
        gs.pack(B),
    ),
    "float32 product 30x90x20 of float32 N, int8 strided packed quantised, float32 N "
    "into float32 N": lambda: (gs.matmul, A, gs.quantize(B)),
    "float32 product 30x90x20 of float32 N, int8 strided packed quantised in groups, "
    "float32 N into float32 N": lambda: (gs.matmul, A, gs.quantize(B, activations=True)),
    "float32 sum 30x20 of float32 N, float32 T into float32 N": lambda: (gs.add, A, B[:, :30].T),
    "float32 ij,jK->Ki K=90 i=30 j=20 of float32 ij, float32 jK into any layout, "
    "lastly ij,jK->Ki": lambda: (gs.einsum, "ij,jK->Ki", A, B),
    "float32 [-2][-1]j,jk,->[-2][-1]k [-2]=7 [-1]=30 j=20 k=90 of float32 [-2][-1]j, "
    "float32 jk, float32  into any layout, lastly jk,[-2][-1]j,->[-2][-1]k": lambda: (
        gs.einsum,
        "...j,jk,->...k",
        ones(7, 30, 20),
        B,
        ones(),
    ),
    "float32 ij,ij-> i=30 j=20 of float32 ij, float32 ij into any layout, lastly ij,ij->": lambda: (
        gs.einsum,
        "ij,ij",
        A,
        A,
    ),
    "float32 ,->  of float32 , float32  into any layout, lastly ,->": lambda: (
        gs.einsum,
        ",",
        ones(),
        ones(),
    ),
}
OLD = {"algorithm": "split_k", "variant": "blocked, turned"}
NEW = Choice("split_k", "blocked, transposed")


@pytest.fixture
def path(tmp_path):
    with own_tuning_file(tmp_path) as path:
        yield path


def write(path, machines):
    sections = {name: dict.fromkeys(keys, OLD) for name, keys in machines.items()}
    path.write_text(json.dumps({"version": 1, "machines": sections}))


def key_of(function, *args):
    if function is gs.einsum:
        return tuning_key(Bound.of(function, *args).call)
    call = Call.of(bind(function, *args))
    return saved.problem_key(lower(call), request_for(call, True))


@pytest.mark.parametrize("sentence", SENTENCES)
@pytest.mark.parametrize("is_normwise", [False, True])
def test_a_sentence_becomes_the_key_of_its_call(path, sentence, is_normwise):
    write(path, {saved.hardware_key(): [f"generic{' normwise' * is_normwise}: {sentence}"]})
    with gs.options(kernel="generic", **({"accuracy": "normwise"} if is_normwise else {})):
        assert saved.choices() == {key_of(*SENTENCES[sentence]()): NEW}


def test_only_a_change_rewrites_the_file_and_it_loses_nothing(path):
    keys = [f"{x}: {y}" for x in ("avx2", "avx512 normwise") for y in SENTENCES] + ["", "a note"]
    write(path, {"one CPU": keys, "another": keys[3:], "a third": []})
    content, before = path.read_bytes(), tuning_file.on_disk()
    assert [*map(len, before.values())] == [len(keys), len(keys) - 3, 0]
    assert Key("unknown", text="a note") in before["one CPU"]
    tuning_file.record("one CPU", Key("sum"), None)
    assert path.read_bytes() == content

    tuning_file.record("a fourth", Key("sum"), NEW)
    assert json.loads(path.read_text())["version"] == 2
    assert tuning_file.on_disk() == before | {"a fourth": {Key("sum"): NEW}}


def test_the_tuned_products_leave_out_sums_and_contractions(path):
    write(path, {saved.hardware_key(): [f"avx2: {x}" for x in SENTENCES]})
    assert set(saved.tuned_products()) == {(30, 90, 20), (7, 20, 9, 30), (20, 20, 30), (20, 20, 20)}
