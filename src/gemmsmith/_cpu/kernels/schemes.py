"""Ways to multiply with fewer multiplications than usual, and the panels that they read."""

from typing import NamedTuple

from ..jit.values import round_up
from ..machine.hardware import LINE
from .formats import Format
from .microkernel import Tile


class Scheme(NamedTuple):
    """Makes `rank` real products, each of a sum of a's parts and the same sum of b's."""

    factors: tuple[tuple[int, ...], ...]  # for each product, the weight of each part
    results: tuple[tuple[int, ...], ...]  # for each part of the result, the weight of each product

    @property
    def rank(self) -> int:
        return len(self.factors)

    @property
    def parts(self) -> int:
        return len(self.results)


PLAIN = Scheme(((1,),), ((1,),))
THREE_MULTIPLICATIONS = Scheme(((1, 0), (0, 1), (1, 1)), ((1, -1, 0), (-1, -1, 1)))


class Panels(NamedTuple):
    """A scheme on register tiles, and the layout of the panels that the packers make for it.

    A panel of a serves `mr` rows, and one of b `nr` columns. Each holds the factor of every product
    in turn, then a correction for each line of every product, and then each line's scale.
    """

    scheme: Scheme
    tile: Tile
    number: Format  # real
    kc: int
    # Terms that the tile takes in one step. 2 is Winograd's pair, with one multiplication:
    # a0*b0 + a1*b1 = (a0 + b1)*(a1 + b0) - a0*a1 - b0*b1. 3 is such a pair and a plain term.
    terms: int = 1

    @property
    def is_scaled(self) -> bool:
        """Lines that are added to other lines must first be brought to one size."""
        return self.number.is_float and self.terms > 1

    @property
    def depth(self) -> int:
        """The most terms in each of the products."""
        return round_up(self.kc, self.terms)

    @property
    def a_row(self) -> int:
        """Bytes, with room for a last whole vector. It is an odd number of cache lines."""
        return round_up((self.depth + self.tile.lanes) * self.number.size, LINE) | LINE

    @property
    def a_factor(self) -> int:
        return self.tile.mr * self.a_row

    @property
    def b_row(self) -> int:
        return self.tile.nr * self.number.size

    @property
    def b_factor(self) -> int:
        return self.depth * self.b_row

    def corrections(self, is_a: bool) -> int:
        """Their offset in a panel."""
        return self.scheme.rank * (self.a_factor if is_a else self.b_factor)

    def scales(self, is_a: bool) -> int:
        lines = self.tile.mr if is_a else self.tile.nr
        return self.corrections(is_a) + self.scheme.rank * lines * self.number.size

    def size(self, is_a: bool) -> int:
        lines = self.tile.mr if is_a else self.tile.nr
        return round_up(self.scales(is_a) + lines * self.number.size, LINE) | LINE
