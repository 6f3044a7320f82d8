"""Runs the same cases through several agents, teams or graphs, and compares their scores."""

TITLE = "Evaluation of "  # How its run's title begins, which tells it from other runs.
