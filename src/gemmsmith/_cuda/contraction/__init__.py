"""einsum and tensordot on a GPU, as a chain of products and sums."""
