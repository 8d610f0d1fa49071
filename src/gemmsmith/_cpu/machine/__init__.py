"""What a CPU has: its instructions, caches and cores, and the numbers tuned for its kind."""
