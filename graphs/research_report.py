"""A report on AI agents from a folder: the supervisor only delegates, and sources are checked.

dagflow run --graph graphs/research_report.py                           # on the script below
dagflow run --graph graphs/research_report.py --model NAME --docs DIR   # on a real model
"""

import re
from pathlib import Path

from dagflow import Agent, Team
from dagflow.models import FakeModel
from dagflow.workers import researcher

GOAL = "Write a research report on AI agents: architectures, failures and memory. Cite sources."
NOTES = Path(__file__).with_name("agent_notes")

# The model is a script that only quotes. The searches and the check of citations are real.
TOPICS = {
    "architectures": "Find agent architectures and supervisors.",
    "failures": "Find how agents fail.",
    "memory": "查找智能体共享记忆的方式。",
}
PLAN = [
    *({"id": id, "prompt": prompt, "skills": ["search"]} for id, prompt in TOPICS.items()),
    {"id": "analysis", "prompt": "Weigh the findings.", "skills": ["analyze"], "needs": [*TOPICS]},
    {"id": "report", "prompt": "Write the report.", "skills": ["write"], "needs": ["analysis"]},
]


def script(request):
    if request.prompt.endswith(GOAL) and request.output:
        return {"steps": PLAN}
    if request.output:
        passage = re.findall(r"^\[(.+)\]\n(?:# )?(.+)\n+((?s:.+?))\n[\n<]", request.prompt, re.M)[
            :1
        ]
        cited = re.findall(r"^- (.+?): (.+) \[(.+)\]$", request.prompt, re.M)
        found = [(title, " ".join(text.split()), name) for name, title, text in passage] or cited
        findings = [{"topic": t, "summary": text, "sources": [name]} for t, text, name in found]
        return {"findings": findings, "confidence": 5}
    findings = dict.fromkeys(re.findall(r"^- .+\]$", request.prompt, re.M))
    return "\n".join(["(Scripted) A report on AI agents", *findings])


SCRIPTED = FakeModel(script)


def graph(goal=GOAL, model=SCRIPTED, docs=NOTES):
    workers = [
        researcher(model, docs=docs, skills=["search"]),
        # With no folder of its own, it can cite only what the researchers found.
        researcher(
            model, name="analyst", description="Weighs findings.", skills=["analyze"], limit=1
        ),
        Agent("writer", "Write clearly, and keep each [source].", model=model, skills=["write"]),
    ]
    return Team(workers, model=model)(goal)
