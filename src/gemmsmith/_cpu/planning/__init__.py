"""Which way to compute a problem: the algorithms, their costs and the choice among them."""
