"""Arguments that several subcommands take."""

import argparse
import contextlib
import itertools
import math
import os
from collections.abc import Iterable, Iterator, Sequence

from ..._api.options import kernels, options
from .. import shapes
from ..words import parse_size
from .accuracy import add_accuracy
from .errors import CommandError, reported
from .limits import MAX_SHAPES

SHAPE_HELP = (
    "such as 1000x500x64 (MxNxK), 'float32 1000x64 @ 64x500 TN', 'gram 1e6x8', 'add 4096' "
    "or 'einsum ijk,kl->ijl i=100 jk=20 l=8'"
)


def count(text: str) -> int:
    with contextlib.suppress(ValueError):
        if number := parse_size(text):
            return number
    raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above zero")


def seconds(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 < (number := float(text.strip().removesuffix("s"))) < math.inf:
            return number
    raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds above zero")


def add_shape_defaults(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--dtype", help="for shapes that name none (default: float64)")
    parser.add_argument(
        "--layout",
        help="for shapes that name none: N (row-major), T (transposed) or C (adjoint) for each "
        "input, then optionally N or T for the result",
    )


def parsed_shape(text: str, args: argparse.Namespace) -> shapes.AnyShape:
    with reported(ValueError):
        return shapes.parse_any(text, dtype=args.dtype, layout=args.layout)


def each_shape_in(words: Sequence[str], args: argparse.Namespace) -> Iterator[shapes.AnyShape]:
    """Each word is a shape or a file of them. A shape that repeats comes once."""
    seen = set()
    with reported(OSError, ValueError):
        for word in words:
            for shape in _shapes_named(word, args):
                if shape not in seen:
                    seen.add(shape)
                    yield shape
    if not seen:
        raise CommandError(f"there are no shapes in {', '.join(words)}")


def _shapes_named(word: str, args: argparse.Namespace) -> Iterable[shapes.AnyShape]:
    if _names_a_file(word):
        return shapes.read(word, dtype=args.dtype, layout=args.layout)
    return [parsed_shape(word, args)]


def shapes_in(
    words: Sequence[str], args: argparse.Namespace, way_out: str = "give fewer"
) -> list[shapes.AnyShape]:
    shapes = list(itertools.islice(each_shape_in(words, args), MAX_SHAPES + 1))
    require_few(len(shapes), way_out)
    return shapes


def require_few(shapes: int, way_out: str = "give fewer") -> None:
    if shapes > MAX_SHAPES:
        raise CommandError(f"there are more than {MAX_SHAPES:,} shapes; {way_out}")


def _names_a_file(word: str) -> bool:
    """A mistyped name counts, so that it is reported as missing and not as a bad shape."""
    return os.path.exists(word) or os.sep in word or word.lower().endswith((".txt", ".csv"))


def add_settings(parser: argparse.ArgumentParser) -> None:
    add_accuracy(parser)
    parser.add_argument("--threads", type=count, metavar="N", help="the most threads to use")
    parser.add_argument("--kernel", type=str.lower, choices=kernels(), help="the kernel family")


@contextlib.contextmanager
def settings_of(args: argparse.Namespace) -> Iterator[None]:
    with options(threads=args.threads, kernel=args.kernel, accuracy=args.accuracy):
        yield
