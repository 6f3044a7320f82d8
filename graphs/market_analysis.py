"""Hierarchical: a strong model plans and merges, and a cheap one does the steps.

dagflow run --graph graphs/market_analysis.py                               # on the scripts below
dagflow run --graph graphs/market_analysis.py --model STRONG --model CHEAP  # on real models
"""

from dagflow import Agent, Team
from dagflow.models import FakeModel

GOAL = "Make a market analysis of productivity tools."

# Everything that the scripted models say is written here.
PLAN = [
    {"id": "size", "prompt": "Estimate the market for productivity tools.", "skills": ["search"]},
    {"id": "rivals", "prompt": "List the main productivity tools.", "skills": ["search"]},
    {"id": "users", "prompt": "Say what users of such tools lack.", "skills": ["search"]},
    {
        "id": "gaps",
        "prompt": "Find the needs that no tool meets.",
        "needs": ["rivals", "users"],
        "skills": ["analyze"],
    },
    {
        "id": "brief",
        "prompt": "Write a one-page brief on where to enter.",
        "needs": ["size", "gaps"],
        "skills": ["write"],
    },
]


def supervise(request):
    if request.output:  # Only the planner asks for a form.
        return {"steps": PLAN}
    return "(scripted) Enter where needs are unmet [gaps], as the brief sets out [brief]."


def work(request):
    return f"(scripted) {request.prompt.splitlines()[-1]}"


SCRIPTED = [
    FakeModel(supervise, name="scripted strong", prices=(2.50, 10.00)),
    FakeModel(work, name="scripted cheap", prices=(0.15, 0.60)),
]


def graph(goal=GOAL, model=SCRIPTED):
    strong, cheap = (model[0], model[-1]) if isinstance(model, list) else (model, model)
    workers = [
        Agent("researcher", "State what you know of a market.", model=cheap, skills=["search"]),
        Agent("analyst", "Draw conclusions from your inputs.", model=cheap, skills=["analyze"]),
        Agent("writer", "Write short, plain prose.", model=cheap, skills=["write"]),
    ]
    return Team(workers, model=strong)(goal)
