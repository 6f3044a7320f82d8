"""Specialist agents that use real tools, memory, and tools from MCP servers."""

from dagflow.workers._coder import coder
from dagflow.workers._mcp import mcp_tools
from dagflow.workers._memory import Facts, memory_tools
from dagflow.workers._researcher import researcher
from dagflow.workers._results import Code, CodeReview, Finding, Issue, Research, TestResult
from dagflow.workers._reviewer import reviewer

__all__ = [
    "Code",
    "CodeReview",
    "Facts",
    "Finding",
    "Issue",
    "Research",
    "TestResult",
    "coder",
    "mcp_tools",
    "memory_tools",
    "researcher",
    "reviewer",
]
