"""Every algorithm, family and dtype, either side of each tile and block edge, between guard pages.

After a crash, run the test again with -s: the last line names the case.
"""

import numpy as np
from support.algorithms import runners
from support.guards import Guarded
from support.oracle import assert_same, expected

# Every tile is at most 6 rows by 4 vectors, and a vector holds a power of two.
ROWS = range(1, 14)
COLUMNS = sorted(
    {x + d for x in (2, 4, 6, 8, 12, 16, 24, 32, 48, 64, 128, 256) for d in (-1, 0, 1)}
)
DEPTHS = (1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 127, 128, 129)


def check_guarded(function, *args, hot=False, **kwargs):
    wanted = expected(function, *args, **kwargs)
    arrays = {name: x for name, x in kwargs.items() if isinstance(x, np.ndarray)}
    for end in "low", "high":
        guards = {name: Guarded(x, end, is_writable=name == "out") for name, x in arrays.items()}
        inputs = [Guarded(x, end).array for x in args]
        keywords = kwargs | {name: guard.array for name, guard in guards.items()}
        for name, runner in runners(function, *inputs, hot=hot, **keywords):
            print(
                function.__name__,
                name,
                end,
                [(x.shape, x.strides) for x in (*args, *arrays.values())],
            )
            keywords["out"][...] = kwargs["out"]
            assert_same(runner(*inputs, **keywords), wanted)
            assert guards["out"].stray_bytes() == 0
