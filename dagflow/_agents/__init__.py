"""Agents: a model with instructions and tools, built as ordinary tasks and flows."""

from dagflow._agents.agent import Agent

__all__ = ["Agent"]
