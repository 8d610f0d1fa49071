"""The Gram matrix of an array five times the workers' memory limit, timed beside `da.matmul`.

python examples/dask_gram.py
"""

import argparse
import statistics
import time

import dask.array as da
import numpy as np
from dask.utils import format_bytes, parse_bytes
from distributed import Client, LocalCluster

import gemmsmith.dask as gd

BLOCK_BYTES = 16_000_000
TIMES_MEMORY = 5


def local_cluster(workers, memory_limit):
    return LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        memory_limit=memory_limit,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
    )


def read_block(block_info):
    """Stands for reading a file: quick, and different for every block."""
    rows, columns = block_info[None]["chunk-shape"]
    random = np.random.default_rng(block_info[None]["chunk-location"])
    return random.integers(-128, 128, (rows, columns), np.int8).astype(np.float64)


def make_input(size, columns):
    """Whole numbers, so that both ways must give the very same result."""
    rows = max(1, BLOCK_BYTES // (8 * columns))
    blocks = -(-size // (8 * rows * columns))
    return da.map_blocks(read_block, chunks=((rows,) * blocks, (columns,)), meta=np.empty((0, 0)))


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--workers", type=int, default=2, help="processes (default 2)")
    parser.add_argument("--memory", type=parse_bytes, default="400MB", help="of each (400MB)")
    parser.add_argument("--columns", type=int, default=64, help="of the array (default 64)")
    parser.add_argument("--rounds", type=int, default=3, help="timings of each way (default 3)")
    args = parser.parse_args(argv)
    if min(vars(args).values()) < 1:
        parser.error("every number must be at least 1")

    x = make_input(TIMES_MEMORY * args.workers * args.memory, args.columns)
    ways = {"da.matmul": lambda x: da.matmul(x.T, x), "gemmsmith.dask.gram": gd.gram}
    times, results = {name: [] for name in ways}, []
    with local_cluster(args.workers, args.memory) as cluster, Client(cluster):
        print(f"{format_bytes(x.nbytes)} on {args.workers} x {format_bytes(args.memory)}")
        for way in ways.values():
            way(x.blocks[: 4 * args.workers]).compute()  # imports, and compiles the kernels
        for turn in range(args.rounds):
            for name in sorted(ways, reverse=turn % 2):
                start = time.perf_counter()
                results.append(ways[name](x).compute())
                times[name].append(time.perf_counter() - start)
                np.testing.assert_array_equal(results[-1], results[0])
    for name, seconds in times.items():
        print(f"{name}: {statistics.median(seconds):.2f} s")
    print(f"speed-up: {statistics.median(x / y for x, y in zip(*times.values(), strict=True)):.2f}")


if __name__ == "__main__":
    main()
