"""A plan of direct tool calls, one of them for each item of a list. The models are scripted.

The five lookups cost no model call: one call writes the plan, and one writes the answer.
"""

from dagflow import Team
from dagflow.models import FakeModel

TOWNS = {"Arn": (4200, "the baker"), "Bel": (700, "the vet"), "Cor": (90, "the ferryman")}
PLAN = """
towns = list_towns(region="North")
sizes = [population(town=town) for town in towns]
first = mayor(town=towns[0])
"""


def list_towns(region: str) -> list[str]:
    """The towns of a region, largest first."""
    return [*TOWNS] if region == "North" else []


def population(town: str) -> int:
    """How many people live in a town."""
    return TOWNS[town][0]


def mayor(town: str) -> str:
    """Who leads a town."""
    return TOWNS[town][1]


def read_out(request):
    """The scripted aggregator only repeats the results that it is given."""
    return "\n".join(line for line in request.prompt.splitlines() if " = " in line)


def graph(goal="How large are the northern towns, and who leads the largest?", model=None):
    team = Team(
        tools=[list_towns, population, mayor],
        planner=model or FakeModel([PLAN]),
        aggregator=model or FakeModel(read_out),
    )
    return team(goal)
