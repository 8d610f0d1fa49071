"""The command line, the benchmarks and the notation for shapes."""
