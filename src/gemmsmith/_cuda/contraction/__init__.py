"""einsum and tensordot on a GPU, as a chain of products and sums.

One nest may take a pair, or several steps at once, and keeps what lies between its steps in shared
memory, in float32 for halves. Otherwise a pair that sums over labels is a stack of products, one
that sums nothing is an element-wise pass, and the sum of one operand is a product with ones.
"""
