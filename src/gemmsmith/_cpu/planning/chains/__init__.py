"""Plans a contraction as a chain of products and sums."""
