"""Agents and teams, built as ordinary tasks and flows."""

from dagflow._team.agent import Agent
from dagflow._team.plan import Plan, Step
from dagflow._team.team import Team

__all__ = ["Agent", "Plan", "Step", "Team"]
