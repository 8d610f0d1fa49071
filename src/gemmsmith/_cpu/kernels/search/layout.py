"""What the kernels of one search know when they are compiled, and what they read when they run."""

from typing import Any, NamedTuple

from ...._core.search import Metric
from ...jit.builder import Builder
from ...jit.records import AT_RUN_TIME
from ...jit.values import I16, I64, Index, Type, Value, select
from ...machine.families import Family
from ..abi import Frame, Steps
from ..formats import Format
from ..memory import Matrix
from ..selection import Selection
from .shortlist import Keeping, Shortlist


class Vectors(NamedTuple):
    """Sizes, and strides in bytes with a vector in each row."""

    width: Any = AT_RUN_TIME
    queries: Steps = Steps(batch=0)
    points: Steps = Steps(batch=0)


class Tasks(NamedTuple):
    """A task takes a block of queries through one round of a slice of the blocks of points."""

    rows: Any = AT_RUN_TIME
    cols: Any = AT_RUN_TIME
    blocks: Any = AT_RUN_TIME  # of points, in all
    slices: Any = AT_RUN_TIME
    slice_blocks: Any = AT_RUN_TIME
    round_blocks: Any = AT_RUN_TIME


class Offsets(NamedTuple):
    """In a thread's scratch."""

    centre: Any = AT_RUN_TIME
    copy: Any = AT_RUN_TIME  # of a block of queries, as the product reads it
    states: Any = AT_RUN_TIME
    column_terms: Any = AT_RUN_TIME


class Search(NamedTuple):
    """A step's parameters. The driver's Schedule follows."""

    selection: Selection = Selection()
    product: Any = AT_RUN_TIME  # the tile's kernel
    driver: Any = AT_RUN_TIME
    m: Any = AT_RUN_TIME
    n: Any = AT_RUN_TIME
    k: Any = AT_RUN_TIME  # neighbours
    vectors: Vectors = Vectors()
    copy_row: Any = AT_RUN_TIME
    tasks: Tasks = Tasks()
    offsets: Offsets = Offsets()


class Addresses(NamedTuple):
    """Of a task's first query, the first point, and that query's state and shortlist."""

    query: Any = AT_RUN_TIME
    points: Any = AT_RUN_TIME
    state: Any = AT_RUN_TIME
    indices: Any = AT_RUN_TIME
    scores: Any = AT_RUN_TIME


class Progress(NamedTuple):
    """What a task shows the kernels that it calls. To the sink it is a Selection."""

    search: Search
    addresses: Addresses = Addresses()


class Method(NamedTuple):
    """All that is compiled in."""

    metric: Metric
    queries: Format
    points: Format
    estimates: Format
    keeping: Keeping
    vectors: Vectors
    is_exact: bool = False  # bytes are multiplied as pairs of int16, and summed in int32
    admits_best_first: bool = False  # so that each point's limit may spare the rest their scoring

    @property
    def term(self) -> Type:
        """An element of a query or a point, as the product reads it."""
        return I16 if self.is_exact else self.estimates.number

    @property
    def is_centred(self) -> bool:
        return self.metric is Metric.L2 and not self.is_exact

    @property
    def known(self) -> Search:
        return Search(k=1 if self.keeping.is_single else AT_RUN_TIME, vectors=self.vectors)

    def matrices(
        self, code: Builder, family: Family, vectors: Vectors, queries: Value, points: Value
    ) -> tuple[Matrix, Matrix]:
        return (
            Matrix(code, family, self.queries, queries, vectors.queries.row, vectors.queries.col),
            Matrix(code, family, self.points, points, vectors.points.row, vectors.points.col),
        )


def shortlist_of(
    code: Builder, keeping: Keeping, search: Search, frame: Frame, slice_: Index, row: Index
) -> Shortlist:
    """The first slice keeps its shortlists in the results, and the others in shared scratch."""
    entries, is_first = search.m * search.k, code.integer(slice_).equals(0)
    shared = frame.shared + (slice_ - 1) * entries * keeping.entry_bytes
    indices = select(is_first, frame.addresses.out, shared)
    scores = select(is_first, frame.addresses.c, shared + entries * I64.size)
    return Shortlist(code, keeping, search.k, indices, scores).of_row(row)
