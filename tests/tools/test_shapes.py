import pytest

from gemmsmith._tools import shapes
from gemmsmith._tools.shapes import Shape, parse

PLAIN = Shape("matmul", (1000, 64), (64, 500))


@pytest.mark.parametrize(
    "text",
    [
        "1000x500x64",
        " 1000 X 500 X 64 ",
        "1000\N{MULTIPLICATION SIGN}500\N{MULTIPLICATION SIGN}64",
        "1000*500*64",
        "1000 by 500 by 64",
        "1000 500 64",
        "1000\t500\t64",
        "1000,500,64",
        "1000; 500; 64",
        "(1000, 500, 64)",
        "1,000x500x64",
        "1\N{NARROW NO-BREAK SPACE}000 x 500 x 64",
        "1_000x500x2^6",
        "1e3x500x2**6",
        "1.00E+03 x 5e+2 x 64",
        "m=1000 n=500 k=64",
        "K = 64, M = 1,000, N = 500",
        "1000x64 @ 64x500",
        "(1000, 64)@(64, 500)",
        "[1000,64] @ [64,500]",
        "gemm double 1000x500x64 nn",
        "1000,500,64,float64,NNN",
    ],
)
def test_spellings_of_one_product(text):
    assert parse(text) == PLAIN


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("512", Shape("matmul", (512, 512), (512, 512))),
        ("100x2x3x4", Shape("matmul", (100, 2, 4), (100, 4, 3))),
        ("(9, 8, 7) @ (7,)", Shape("matmul", (9, 8, 7), (7,))),
        ("4x0x4", Shape("matmul", (4, 4), (4, 0))),
        ("np.float32 2x3x4 tn", Shape("matmul", (2, 4), (4, 3), "float32", "TN")),
        ("2x3x4, dtype=FP16, layout=NNT", Shape("matmul", (2, 4), (4, 3), "float16", "NNT")),
        ("gram 1e6x8 c16", Shape("gram", (1000000, 8), (), "complex128", "N")),
        ("add 300 CN c8", Shape("add", (300, 300), (300, 300), "complex64", "CN")),
        ("3x4 + 4 bf16", Shape("add", (3, 4), (4,), "bfloat16")),
    ],
)
def test_parses_and_prints_back(text, expected):
    assert parse(text) == expected
    assert parse(str(expected)) == expected


def test_the_text_outranks_the_defaults():
    assert parse("8", dtype="F4", layout="t,n")[3:] == ("float32", "TN")
    assert parse("int8 8 NT", dtype="f4", layout="TN")[3:] == ("int8", "NT")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "sizes are missing"),
        ("8x8", "three sizes"),
        ("8x8x", "'' is not a size"),
        ("8x-8x8", "'-8' is not a size"),
        ("1.000x8x8", "'1.000' is not a size"),
        ("1,000,8,8", "'000' is not a size"),
        ("4kx8x8", "'4k' is not a size"),
        ("8x8x8 16x16x16", "'8 16' is not a size"),
        ("m=8 n=8", "each of m, n and k"),
        ("8 flaot32", "'flaot32' is not a numeric dtype"),
        ("8 str", "'str' is not a numeric dtype"),
        ("8 float32 int8", "more than one dtype"),
        ("8 T", "each of 2 input"),
        ("8x8 @ 8x8 + 8x8", "more than two operands"),
        ("8x7 @ 8x8", "inner dimensions 7 and 8 differ"),
        ("8x7 + 8x8", "do not broadcast"),
        ("gram 8x8 @ 8x8", "gram does not go with @"),
    ],
)
def test_a_bad_shape_names_its_cause(text, cause):
    with pytest.raises(ValueError, match=cause):
        parse(text)


def test_a_saved_file_loads_in_order_without_repeats(tmp_path):
    gram = Shape("gram", (90, 5), (), "float32", "T")
    shapes.save(tmp_path / "shapes.txt", [PLAIN, gram, PLAIN])
    assert shapes.load(tmp_path / "shapes.txt") == [PLAIN, gram]
    assert [path.name for path in tmp_path.iterdir()] == ["shapes.txt"]


def test_a_version_1_file_from_a_windows_editor(tmp_path):
    path = tmp_path / "shapes.txt"
    path.write_bytes(
        b"\xef\xbb\xbf# gemmsmith shapes, version 1\r\n\r\n"
        b"float64 1000x64 @ 64x500 NN  # the hot loop\r\n  \r\n16"
    )
    assert shapes.load(path, dtype="f4") == [PLAIN, Shape.product(16, 16, 16, "float32")]


@pytest.mark.parametrize(
    "table",
    [
        "m,n,k\n1000,500,64\n",
        'M, K, N\n"1,000", 64, 500\n,,\n',
        "dtype;k;n;m;layout;\nfloat64;64;500;1000;;\n",
        "batch\tm\tn\tk\n\t1000.0\t500\t64\n",
        "m     k   n\n1000  64  500\n",
        "m,n,k,remarks\n1000,500,64,was einsum ij->ik; see #12\n",
        'Remarks,M,N,K,"time; ms"\n"two\nlines, #1",1000,500,64,3.5\n',
        "m,note,n,k\n1000,layer #3,500,64  # the hot loop\n",
        "m k n remarks\n1000 64 500 the hot loop\n",
        ",m,n,k\n0,1000,500,64\n",
        "#,m,n,k\n7,1000,500,64\n",
        "sep=;\nm;n;k\n1000;500;64\n",
        '"sep=,"\r\nm,n,k\r\n1000,500,64\r\n',
        "sep=|\n1000|500|64\n",
        "Shapes of 2026, by layer,\n,,\nm,n,k\n1000,500,64\n",
    ],
)
def test_a_header_gives_the_order_of_the_sizes(tmp_path, table):
    (tmp_path / "shapes.csv").write_text(table)
    assert shapes.load(tmp_path / "shapes.csv") == [PLAIN]


def test_a_table_with_every_column(tmp_path):
    (tmp_path / "shapes.csv").write_text("layout,m,n,k,batch,dtype\nTN,2,3,4,5,int8")
    assert shapes.load(tmp_path / "shapes.csv") == [Shape.product(2, 3, 4, "int8", "TN", (5,))]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"8x8x8\n\n8xx8\n", "line 3: cannot read the shape '8xx8'"),
        (b"m,n,k,transa\n8,8,8,1\n", "line 1: cannot use the column 'transa'"),
        (b"m,n,k,Precision\n8,8,8,f32\n", "line 1: cannot use the column 'precision'"),
        (b"batch_size,m,n,k\n2,8,8,8\n", "line 1: cannot use the column 'batch_size'"),
        (b"m,n,k,m\n8,8,8,9\n", "line 1: cannot use the column 'm'"),
        (b'm,n,k,note\n8,8,8,"open\n9,9,9,\n', "line 2: a quotation mark is never closed"),
        (b"My shapes\n8x8x8\n", "line 1: cannot read the shape 'My shapes'"),
        (b"8x8x8 flaot32\nm,n,k\n9,9,9\n", "line 1: cannot read the shape"),
        (b"m,n,k\n1,000,8,8\n", "line 2: '1,000,8,8' does not fit the columns m, n, k"),
        (b"m,n,k\n#REF!,8,8\n", "line 2: cannot read the shape '#REF!"),
        (b"m,n,k\n8,,8\n", "line 2: '8,,8' does not fit"),
        (b"# gemmsmith shapes, version 3\n8x8x8\n", "newer gemmsmith"),
        ("8x8x8".encode("utf-16"), "save it as UTF-8"),
    ],
)
def test_a_bad_file_names_its_cause(tmp_path, content, cause):
    (tmp_path / "shapes.txt").write_bytes(content)
    with pytest.raises(ValueError, match=cause):
        shapes.load(tmp_path / "shapes.txt")


def test_a_failed_save_names_the_file_and_leaves_nothing(tmp_path):
    (tmp_path / "taken").mkdir()
    with pytest.raises(OSError, match="taken"):
        shapes.save(tmp_path / "taken", [PLAIN])
    assert [path.name for path in tmp_path.iterdir()] == ["taken"]
