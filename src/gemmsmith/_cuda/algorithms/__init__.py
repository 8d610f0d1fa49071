"""One module for each way to run a problem on a GPU, each with a `candidate` function."""
