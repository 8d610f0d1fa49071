"""From a strategy to a program: tasks, packed copies, partial sums and closing steps."""
