"""Teams: a planner, steps routed to workers, and an aggregator, built as ordinary flows."""

from dagflow._teams.team import Team

__all__ = ["Team"]
