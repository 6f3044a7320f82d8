"""Runs the items of `each` nodes, and holds only those that are under way."""
