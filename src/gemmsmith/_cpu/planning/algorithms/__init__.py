"""One module for each way to compute: whether it applies, its cost, its program, its story.

A new one has `strategies(problem, request)`, and is listed in planner.py. It yields nothing where
it does not apply, and otherwise a Strategy: a kernel, its Blocking, a Cost and a few sentences for
`print(plan)`. Most are costed both as given and transposed.

The order of a sum is set by the kernel's kind, its chains of accumulators, a dot product's lanes,
the block depth and the slices of k. Neither that order nor the estimate may depend on
`request.threads` or `request.is_hot`.

A symmetric product is no algorithm of its own: its kernel skips the upper triangle, and a closing
step mirrors the lower one. A factor that a whole stack shares is folded into one larger product
before any algorithm sees it.

A family whose tile is small does too little with each cache line to wait for it, so its unpacked
kernels take only as much of k at a time as stays in L1. `avx512` instead lowers its tiles for small
matrices, and prefetches a stack or a swept matrix only if `costs.is_beyond_caches`.
"""
