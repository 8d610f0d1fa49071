"""Plans a contraction as a chain of products and sums.

`_core/contraction/` orders the pairs. Here each is seen as a stack of products, in whichever way
the planner finds cheapest, and a step with one operand is a sum. Axes that cannot be merged into
one stride form a *group*, which kernels read through a table of offsets, so no operand is
transposed beforehand. A label that only one operand has is summed first, and a real weight along
summed labels is applied inside the product. C runs the whole chain from one cached plan.
"""
