"""The kernels around the product in a search for nearest neighbours."""
