"""What `gemmsmith bench` measures. The command prints it."""
