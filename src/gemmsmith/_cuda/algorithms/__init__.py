"""One module for each way to run a problem on a GPU.

Each has a `NAME`, a `candidate` function, and the `VARIANTS` that tuning may ask it for.
"""
