"""Plans as data: reading them from files and replies, and checking them."""

from dagflow._plans.plan import Plan, Step

__all__ = ["Plan", "Step"]
