"""The kernels around the product in a search for nearest neighbours.

The ordinary product kernels compute `queries @ points.T`, a tile at a time. While a tile is in
registers, each product becomes an estimate of the score, widened by its worst rounding error, and
is compared with the query's k-th best score so far. Only a point that might beat that is scored
directly. For "l2" the product sees both operands less a central point, which keeps the error small.
"""
