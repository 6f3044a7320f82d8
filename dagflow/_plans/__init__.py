"""Plans as data: reading them from files and replies, and checking them."""

from dagflow._plans.plan import Plan
from dagflow._plans.step import Step

__all__ = ["Plan", "Step"]
