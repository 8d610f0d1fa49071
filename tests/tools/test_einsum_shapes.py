"""Contractions on the command line: their notation, and explain and bench."""

import json

import pytest
from support.commands import output_of, refusal_of

from gemmsmith._tools import shapes
from gemmsmith._tools.einsum_shapes import EinsumShape
from gemmsmith._tools.shapes import parse_any

PLAIN = EinsumShape("ij,jk->ik", (("i", 1000), ("j", 20), ("k", 20)), "float32", "NN")


@pytest.mark.parametrize(
    "text",
    [
        "einsum ij,jk->ik i=1000 jk=20 float32",
        "float32 einsum ij,jk->ik i=1e3 j=k=20 NN",
        "f32 ij, jk -> ik  i = 1,000, j = 20, k = 20",
        "EINSUM: ij,jk i=1_000 jk=20 dtype=np.float32",
        "einsum f4 ij,jk\N{RIGHTWARDS ARROW}ik; i:1000; jk:20",
        "np.einsum('ij,jk->ik', (1000, 20), (20, 20), float32)",
        "einsum ij,jk->ik 1000x20 20 x 20 fp32",
        '"einsum ij,jk->ik i=1000 jk=20",float32,,',
    ],
)
def test_ways_to_type_one_contraction(text):
    assert parse_any(text) == PLAIN


@pytest.mark.parametrize(
    ("text", "spelled"),
    [
        ("einsum ij,ij-> ij=3 int8 tn", "int8 einsum ij,ij-> ij=3 TN"),
        ("einsum i,i-> double i=3", "float64 einsum i,i-> i=3"),
        ("einsum aA,Ab a=2 A=3 b=2", "float64 einsum aA,Ab->ab A=3 ab=2"),
        ("einsum nt,tc -> nc ntc=2", "float64 einsum nt,tc->nc cnt=2"),
        ("einsum ii i=2^4", "float64 einsum ii-> i=16"),
    ],
)
def test_a_contraction_reads_back_as_it_prints(text, spelled):
    assert str(parse_any(text)) == spelled
    assert parse_any(spelled) == parse_any(text)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("einsum i=3", "subscripts are missing"),
        ("einsum ij,jk->ik ij=3", "label 'k' has no length"),
        ("einsum ij->i ijq=3", "label 'q' has a length, but no operand"),
        ("einsum ij,jk->ik 2x3 4x5", "label 'j' has two lengths, 3 and 4"),
        ("einsum ij,jk->ik 2x3", "2 operand"),
        ("einsum ij->i 2x3x4", "does not fit the subscripts 'ij'"),
        ("einsum ij->iq ij=3", "label 'q', which no operand has"),
        ("einsum ij->i i=-3 j=2", "'-3' is not a size"),
        ("einsum ij->i i=1.000 j=2", "'1.000' is not a size"),
        ("einsum ...j->j j=3", "give each of its axes a letter"),
        ("einsum ij,jk- ijk=3", "put the shape in quotes"),
        ("einsum ij->i ij=3 TN", "each of 1 operand"),
        ("einsum ij->i ij=3 f4 f8", "more than one dtype"),
    ],
)
def test_a_bad_contraction_names_its_cause(text, cause):
    with pytest.raises(ValueError, match=cause):
        parse_any(text)


def test_only_a_file_with_a_contraction_needs_version_2(tmp_path):
    path, product = tmp_path / "shapes.txt", shapes.parse("8")
    for version, content in (1, [product]), (2, [product, PLAIN]):
        shapes.save(path, content)
        assert path.read_text().startswith(f"# gemmsmith shapes, version {version}\n")
        assert shapes.load(path) == content


def test_a_contraction_is_neither_a_row_nor_a_header(tmp_path):
    (path := tmp_path / "shapes.csv").write_text("m,n,k\neinsum a,m,n,k,b-> amnkb=2\n8,8,8\n")
    assert shapes.load(path) == [parse_any("a,m,n,k,b-> amnkb=2"), shapes.parse("8")]


def test_explain_shows_each_pair():
    output = output_of("explain", "einsum", "ij,jk,k->i", "ijk=1e6", "float32", "TNN")
    assert "einsum ij,jk,k->i" in output and "Step 2" in output


def test_bench_checks_each_result():
    given = "ijk,kl->lji ijkl=5", "ijk->kji ijk=5 f2", "ij,ij-> ij=5 c16 CN", "ij,j,i-> ij=5 bool"
    rows = json.loads(output_of("bench", *given, "--json", "--threads", 1))["results"]
    assert [(x["case"], x["agrees"]) for x in rows] == [(str(parse_any(x)), True) for x in given]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (("bench", "ij,jk->ik ijk=1e5"), "multiply-adds"),
        (("tune", "i,j,k->ijk ijk=1e9"), "multiply-adds"),
        (("bench", "i,j->ij ij=4e6"), "GiB of memory"),
        (("bench", "--sweep", "ij->i ij=3"), "needs products"),
        (("bench", "--families", "ij->i ij=3"), "needs products"),
    ],
)
def test_what_cannot_be_timed_is_refused(words, cause):
    assert cause in refusal_of(*words)
