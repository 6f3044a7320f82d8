"""The program behind plans-v1.db and plans-recording-v1.jsonl, which commit ffe5d16 made.

It must never change. Its teams plan only one step, and are given a long input. The journal's run
is paused at its two approvals.
"""

from dagflow import Agent, Team, approval
from dagflow.models import FakeModel

REPORT = "# Tides\n" + "The tide turns at noon. " * 200


def script():
    def reply(request):
        asked = request.messages[-1].content
        if "Goal: " in asked:
            return {"steps": [{"id": "read", "prompt": "Read the report."}]}
        return "At noon." if REPORT in asked else "I have no report."

    return FakeModel(reply)


def graph(model, ask=approval):
    given = {"report": REPORT, "goal": "A fair wind."}
    reader = Agent("reader", "You read.", model=model)
    team = Team([reader], model=model)
    streamed = Team([reader], model=model, stream=True, name="streamed")
    return [
        ask([team("When is the turn?", given), streamed("And the ebb?", given)]),
        team.execute(ask(team.plan("When is high water?", given)), given),
    ]
