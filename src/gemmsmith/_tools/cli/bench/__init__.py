"""`gemmsmith bench`"""

import argparse

from ...terminal import Subparsers
from .. import options
from ..errors import CommandError

# What each mode has no use for.
_NOT_WITH = {
    "families": ("threads", "plot"),
    "sweep": ("threads", "plot"),
    "transposes": ("cases",),
    "random": ("cases", "layout", "plot"),
    "startup": ("cases", "dtype", "layout", "plot"),
    "sharing": ("cases", "dtype", "layout", "plot"),
    "device": ("cases", "dtype", "layout", "plot", "threads", "kernel"),
}


def add_parser(subparsers: Subparsers) -> None:
    parser = subparsers.add_parser(
        "bench",
        help="time gemmsmith beside NumPy, and PyTorch if it is installed",
        description="Checks each result against NumPy's, and exits with status 1 if one differs.",
        epilog="Before anything is timed, a shape is refused unless twice its inputs and five "
        "times its result fit in memory, at four bytes or more an element. Memory is the least of "
        "the machine's, the container's and ulimit's. In a contraction's layout, T and C reverse "
        "all of an operand's axes.",
        allow_abbrev=False,
    )
    parser.add_argument(
        "cases",
        nargs="*",
        metavar="GROUP|SHAPE|FILE",
        help="large, small, sums, skinny, stacks, dtypes or contractions (default: all of them); "
        f"or a shape, {options.SHAPE_HELP}; or a file with one shape a line",
    )
    options.add_shape_defaults(parser)
    options.add_settings(parser)
    parser.add_argument("--json", action="store_true", help="print JSON instead of tables")
    parser.add_argument(
        "--plot", metavar="FILE", help="also draw the results, as .png, .svg or .pdf"
    )
    parser.add_argument("--seed", type=int, metavar="N", help="for --random (default: 0)")

    modes = parser.add_argument_group("other benchmarks").add_mutually_exclusive_group()
    modes.add_argument(
        "--random",
        type=options.count,
        metavar="N",
        help="N random products, sums, stacks and contractions, with sizes up to 4000, in every "
        "layout and dtype; lists the worst, and marks those under 0.95 of NumPy's speed",
    )
    for name, purpose in {
        "families": "each kernel family against its own multiply-add peak, on one thread, for the "
        "shapes given or at 1024 square; marks any under 75%% of it",
        "sweep": "m, n and k across the boundaries between algorithms, on one thread and two, up "
        "to any shapes given; marks a cliff where the time falls by a factor of 1.25, or rises at "
        "a boundary by that much more than the work, and marks two threads that take 5%% longer "
        "than one",
        "transposes": "transposed sums against untransposed ones, from 1000 to 8193 square",
        "startup": "the cost of importing, of compiling and of shapes that never repeat, each in "
        "new processes and beside its budget",
        "sharing": "products that take turns with OpenBLAS, scikit-learn and PyTorch: the share "
        "of its speed that each side keeps; needs idle cores",
    }.items():
        modes.add_argument(f"--{name}", action="store_true", help=purpose)
    purpose = "products and sums on the GPU"
    modes.add_argument("--device", nargs="?", const="cuda", choices=["cuda"], help=purpose)
    parser.set_defaults(handler=_bench)


def _bench(args: argparse.Namespace) -> int:
    mode = next((name for name in _NOT_WITH if getattr(args, name)), "cases")
    for name in _NOT_WITH.get(mode, ()):
        if getattr(args, name) not in (None, []):
            given = repr(args.cases[0]) if name == "cases" else f"--{name}"
            raise CommandError(f"--{mode} does not go with {given}")
    if args.seed is not None and mode != "random":
        raise CommandError("--seed goes only with --random")

    # Imported here, so that the other commands start without them.
    if mode == "device":
        from ...bench import cuda

        return cuda.run(args.json)
    from . import modes

    return modes.run(mode, args)
