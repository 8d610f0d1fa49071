"""`--accuracy`, apart from the other options, which import more than `gemmsmith run` needs."""

import argparse

from ..._api.options import ACCURACIES


def add_accuracy(parser: argparse.ArgumentParser) -> None:
    purpose = "normwise lets large products use fewer multiplications"
    parser.add_argument("--accuracy", type=str.lower, choices=ACCURACIES, help=purpose)
