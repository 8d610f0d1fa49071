"""Timing the planner's candidates on request, and keeping the results."""
