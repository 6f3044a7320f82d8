"""Hybrid: a supervisor whose workers are a panel and a mesh.

dagflow run --graph graphs/hybrid.py                  # on the script below, with no model
dagflow run --graph graphs/hybrid.py --model NAME     # on a real model
"""

from dagflow import Agent, Team
from dagflow.models import FakeModel, ToolCall
from dagflow.patterns import mesh, parallel, synthesize

GOAL = "Decide whether to add an offline mode, and how to build it."

# Everything that the scripted model says is written here.
PLAN = [
    {"id": "whether", "prompt": "Is an offline mode worth adding?", "worker": "panel"},
    {"id": "how", "prompt": "Design an offline mode.", "worker": "designers"},
]
ASK = ToolCall(name="ask_peer", arguments={"peer": "client", "question": "What must be cached?"})


def script(request):
    if request.output:  # Only the planner asks for a form.
        return {"steps": PLAN}
    if request.prompt == "Design an offline mode.":
        return ASK
    if "Write the final answer" in request.prompt:
        return "(scripted) Add it [whether], with a cache that syncs [how]."
    return "(scripted) A view."


SCRIPTED = FakeModel(script)


def graph(goal=GOAL, model=SCRIPTED):
    def agents(**instructions):
        return [Agent(name, text, model=model) for name, text in instructions.items()]

    panel = parallel(
        agents(optimist="Argue for it.", skeptic="Argue against it."),
        aggregate=synthesize(model),
        description="Weighs a decision from both sides.",
    )
    designers = mesh(
        agents(server="Design the server's part.", client="Design the app's part."),
        name="designers",
        description="Works out a technical design.",
    )
    return Team([panel, designers], model=model)(goal)
