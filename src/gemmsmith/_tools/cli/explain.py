"""`gemmsmith explain`"""

import argparse

from ..._api.plans import plan
from ..samples import hollow_call
from ..terminal import Subparsers
from . import options
from .errors import reported


def add_parser(subparsers: Subparsers) -> None:
    parser = subparsers.add_parser("explain", help="say how a shape would run, and why")
    parser.add_argument("shape", nargs="+", metavar="SHAPE", help=options.SHAPE_HELP)
    options.add_shape_defaults(parser)
    options.add_settings(parser)
    parser.add_argument("--algorithm", metavar="NAME", help="force this algorithm")
    parser.set_defaults(handler=_explain)


def _explain(args: argparse.Namespace) -> int:
    shape = options.parsed_shape(" ".join(args.shape), args)  # one shape, so quotes are optional
    with options.settings_of(args), reported(ValueError, TypeError, MemoryError):
        function, inputs, out = hollow_call(shape)
        print(plan(function, *inputs, out=out, algorithm=args.algorithm))
    return 0
