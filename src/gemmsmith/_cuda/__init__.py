"""The CUDA back end. Only `status` can be imported without CuPy."""
