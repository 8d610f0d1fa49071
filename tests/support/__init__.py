"""What the tests share: operands, expected results, forced algorithms and fresh processes."""

import pytest

pytest.register_assert_rewrite(
    "support.guards", "support.neighbours", "support.oracle", "support.processes"
)
