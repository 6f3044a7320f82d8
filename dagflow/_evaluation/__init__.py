"""Runs the same cases through several agents, teams or graphs, and compares their scores."""
