"""The default team's writer: a plain agent."""

from __future__ import annotations

from typing import Unpack

from dagflow._team import Agent
from dagflow._team.calls import Models
from dagflow.workers import _prompts
from dagflow.workers._specialist import Options, merged


def writer(model: Models, **options: Unpack[Options]) -> Agent:
    own = Options(
        name="writer",
        instructions=_prompts.WRITER,
        description="Writes and edits prose.",
        skills=["write"],
        keywords=[
            "draft",
            "report",
            "essay",
            "article",
            "translat",
            "撰写",
            "报告",
            "文章",
            "翻译",
        ],
    )
    return Agent(model=model, **merged(own, options))
