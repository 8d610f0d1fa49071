"""The CPU back end: planner, algorithms, kernel generators and their compiler."""
