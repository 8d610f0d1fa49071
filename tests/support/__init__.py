"""What the tests share: operands, expected results, forced algorithms and fresh processes.

operands.whole            small whole numbers, for which every order of summation gives one result
operands.laid_out         a copy in another layout, with NaN in any gaps
algorithms.check_exact    runs a call through every algorithm that applies, and compares with NumPy
oracle.accuracy_check     the promised error bound, for operands whose sums round
families.family_in_force  any family's tiles on any CPU
families.tiny_caches      makes small problems span many cache blocks
families.every_scheme     offers the `bilinear` algorithm at small sizes
guards.Guarded            an array that touches an inaccessible page; `unreadable` lies in one
processes.isolated        runs the test in a fresh interpreter
marks.posix_only          for a test that forks or sets a timer
marks.linux_only          for a test that reads /proc
marks.sweep               every combination of parameters; all but the named cases are `slow`

After a crash, run the test again with `-s`: the last line names the algorithm and the shapes.
"""

import pytest

pytest.register_assert_rewrite(
    "support.guards", "support.neighbours", "support.oracle", "support.processes"
)
