"""`write`: a release pickles each kind of Packed and View. `check`: this tree opens them."""

import pickle
import sys
from pathlib import Path

import numpy as np
from calls import whole, wrapped

import gemmsmith as gs

FILE = Path("quantised.pickle")


def product(operand):
    return gs.matmul(whole((40, operand.shape[0]), "float32"), operand)


def write():
    operands = [operand for operand, _ in wrapped()]
    for shape in (70, 90), (70, 3):
        operands += [gs.quantize(whole(shape, "float32") / 7, activations=x) for x in (False, True)]
    FILE.write_bytes(pickle.dumps([(x, repr(x), np.asarray(x), product(x)) for x in operands]))


def check():
    saved = pickle.loads(FILE.read_bytes())
    for operand, text, plain, wanted in saved:
        assert repr(operand) == text
        np.testing.assert_array_equal(np.asarray(operand), plain, strict=True)
        np.testing.assert_allclose(product(operand), wanted, rtol=0, atol=1e-4, strict=True)
    print(f"{len(saved)} pickles load, quantised ones among them")


{"write": write, "check": check}[sys.argv[2]]()
