"""A small typed builder over LLVM, its compiler and the disk cache."""
