"""Parallel: four views of one question at once, then their consensus and disagreement.

dagflow run --graph graphs/free_tier.py                  # on the script below, with no model
dagflow run --graph graphs/free_tier.py --model NAME     # on a real model
"""

from dagflow import Agent
from dagflow.models import FakeModel
from dagflow.patterns import parallel, synthesize

GOAL = "Should we drop the free tier?"
VIEWS = {
    "optimist": "Argue from what could be gained.",
    "risk": "Argue from what could go wrong.",
    "user": "Speak for the people who use the product.",
    "finance": "Argue from revenue and cost.",
}

# Everything that the scripted model says is written here.
SAYS = {
    VIEWS["optimist"]: "Yes: the keenest users will pay.",
    VIEWS["risk"]: "Not at once: rivals would take those who leave.",
    VIEWS["user"]: "No: it is how people try the product.",
    VIEWS["finance"]: "Yes, or cap it: it costs more than it brings.",
}
SYNTHESIS = """\
Consensus: nobody wants it ended overnight.
Disagreement: [optimist] and [finance] would drop it; [risk] and [user] would keep it.
Recommendation: cap it, and measure who upgrades."""


def script(request):
    return f"(scripted) {SAYS.get(request.messages[0].content, SYNTHESIS)}"


SCRIPTED = FakeModel(script)


def graph(goal=GOAL, model=SCRIPTED):
    agents = [Agent(name, view, model=model) for name, view in VIEWS.items()]
    return parallel(agents, aggregate=synthesize(model), need=3)(goal)
