"""The default team's writer: a plain agent."""

from __future__ import annotations

from typing import Unpack

from dagflow._agents import Agent
from dagflow._agents.agent import BuiltInAgent
from dagflow._agents.calls import Models
from dagflow.models import Message
from dagflow.workers import _prompts
from dagflow.workers._specialist import Options, merged

_KEYWORDS = "draft report essay article translat 撰写 报告 文章 翻译"


def writer(model: Models, **options: Unpack[Options]) -> Agent[Message]:
    own = Options(
        name="writer",
        instructions=_prompts.WRITER,
        description=_prompts.WRITER_DESCRIPTION,
        skills=["write"],
        keywords=_KEYWORDS.split(),
    )
    return BuiltInAgent(model=model, **merged(own, options))
