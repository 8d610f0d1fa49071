"""Planted faults must fail on the stand-in; if they did not, passing would mean little."""

import pytest
from support.operands import laid_out, poison, whole

import gemmsmith as gs


def padded_product(gpu):
    a, b = laid_out(whole((5, 5)), "padded"), whole((5, 5))
    gpu.check(gs.matmul, a, b, only=["cublaslt"])


def adjoint_product(gpu):
    gpu.check(gs.gram, whole((700, 3), "complex128"), only=["cublaslt"])


def unaligned_product(gpu):
    a = whole(17)[1:].reshape(4, 4)
    gpu.check(gs.matmul, a, a, only=["cublaslt"])


def stacked_product(gpu):
    gpu.check(gs.matmul, whole((2, 3, 3)), whole((2, 3, 3)), only=["cublaslt"])


def long_product(gpu):
    gpu.check(
        gs.gram, whole((5000, 3), "complex128"), out=poison((3, 3), "complex128"), only=["dot"]
    )


def transposed_sum(gpu):
    gpu.check(gs.add, whole((40, 40)).T, whole((40, 40)), only=["elementwise"])


def tiny_products(gpu):
    gpu.check(
        gs.matmul, whole((299, 3, 3), "float32"), whole((299, 3, 3), "float32"), only=["nest"]
    )


def tall_product(gpu):
    gpu.check(gs.matmul, whole((500, 4)), whole((4, 12)), only=["nest"])


def dense_sum(gpu):
    gpu.check(gs.geam, whole(72, "float16")[:64], only=["elementwise"])


def with_matrices(change):
    return lambda recipe: recipe._replace(matrices=tuple(change(*recipe.matrices)))


RECIPE_FAULTS = {
    "swapped leading dimensions": (
        padded_product,
        with_matrices(lambda a, b, *rest: (a._replace(ld=b.ld), b._replace(ld=a.ld), *rest)),
    ),
    "a dropped conjugate": (
        adjoint_product,
        with_matrices(lambda *each: (x._replace(operation=min(x.operation, 1)) for x in each)),
    ),
    "a forgotten batch stride": (
        stacked_product,
        with_matrices(lambda *each: (x._replace(batch_step=0) for x in each)),
    ),
    "an undeclared alignment": (
        unaligned_product,
        lambda recipe: recipe._replace(alignments=(16,) * 4),
    ),
}
KERNEL_FAULTS = [
    (long_product, "__syncthreads(); // the chunk is whole", ""),
    (long_product, "__syncthreads(); // nobody still needs the chunk", ""),
    (long_product, "__syncthreads(); // the upper half has published", ""),
    (long_product, "__syncthreads(); // every lane has published", ""),
    (transposed_sum, "__syncthreads(); // both squares are whole", ""),
    (long_product, "is_conjugated ? conjugate(x) : x", "x"),
    (long_product, "__syncthreads(); // the short chunk is whole", ""),
    (long_product, "p < steps && line < lines", "p < steps - 1 && line < lines"),
    (
        long_product,
        "if (start < geometry.depth)",
        "if (start < geometry.depth && threadIdx.x != 9)",
    ),
    (tiny_products, "__syncthreads(); // every input's box is whole", ""),
    (tall_product, "__syncthreads(); // nobody still needs the inputs", "//"),
    (tiny_products, "__syncthreads(); // every tile has been written", ""),
    (tiny_products, "pieces.move_short_pieces(shared, true);", ""),
    (dense_sum, "if (IS_PRESENT) bits =", "data += 2; if (IS_PRESENT) bits ="),
]


@pytest.mark.parametrize(("check", "fault"), RECIPE_FAULTS.values(), ids=RECIPE_FAULTS)
def test_a_fault_in_what_cublaslt_is_told(pretended, monkeypatch, check, fault):
    from gemmsmith._cuda.algorithms import cublaslt

    check(pretended)
    sound = cublaslt.LtMatmul
    monkeypatch.setattr(cublaslt, "LtMatmul", lambda recipe, *rest: sound(fault(recipe), *rest))
    with pytest.raises(AssertionError):
        check(pretended)


@pytest.mark.parametrize(
    ("check", "sound", "faulty"), KERNEL_FAULTS, ids=[x[1] for x in KERNEL_FAULTS]
)
def test_a_fault_in_a_kernel(pretended, monkeypatch, check, sound, faulty):
    from gemmsmith._cuda import compiler, driver

    check(pretended)
    read = compiler.read
    monkeypatch.setattr(compiler, "read", lambda file: read(file).replace(sound, faulty))
    monkeypatch.setattr(driver, "_devices", {})
    with pytest.raises(AssertionError, match=r"not equal|waited at a barrier|misaligned"):
        for _ in range(2):  # the threads run in each order in turn
            check(pretended)


@pytest.mark.parametrize("function", [gs.matmul, gs.add])
def test_cublas_without_a_context(pretended, monkeypatch, prefer, function):
    prefer("geam" if function is gs.add else "cublaslt")
    x = pretended.put(whole((4, 4)))
    function(x, x)
    monkeypatch.setattr(
        type(pretended.stand_in.thread), "context", property(lambda _: 0, lambda *_: None)
    )
    with pytest.raises(AssertionError, match="no context is current"):
        function(x, x)
