"""What every device shares: calls, problems, NumPy's rules, settings and files."""
