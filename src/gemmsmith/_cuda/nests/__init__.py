"""One generated kernel for any loop nest: tiny products, contractions and permuted sums.

The nest's iteration space is cut into *boxes*, one for each block. A block copies its part of every
operand to shared memory, in the operand's own storage order, so that global memory is read in long
runs whatever the subscripts are. Each thread then computes a *tile* of the box in registers, and
the result leaves through shared memory too.
"""
