"""One plan under each memory style. The answer says what each worker saw.

The progress lines and the picture give the tokens that each step cost.

dagflow run --graph graphs/memory_styles.py                  # on the script below, with no model
dagflow run --graph graphs/memory_styles.py --model NAME     # on a real model
"""

from dagflow import Agent, Message, Plan, Step, Team, flow, task
from dagflow.models import FakeModel

GOAL = "Launch a note-taking app."
STYLES = ("messages", "blackboard", "conversation")

# The scripted model says only this.
SCRIPTED = FakeModel(lambda request: "(scripted) " + "A result. " * 30)


def plan(goal):
    steps = [
        Step(id="users", prompt=f"Who is this for? {goal}"),
        Step(id="rivals", prompt=f"Who are the rivals? {goal}"),
        Step(id="pitch", prompt="Write a pitch for these users.", needs=["users"]),
        Step(id="slogan", prompt="Make a slogan of the pitch.", needs=["pitch"]),
    ]
    return Plan(goal=goal, steps=steps)


@flow
def noted(answer: Message, saw: list[str]):
    return answer.model_copy(update={"details": {"saw": saw}})


@task
def what_each_saw(goal: str, results: dict) -> str:
    seen = {id: ", ".join(result.details["saw"]) for id, result in results.items()}
    return "\n".join(f"  {id} saw {inputs or 'nothing'}" for id, inputs in seen.items())


@task
def compare(reports: dict) -> str:
    return "\n".join(f"{style}:\n{report}" for style, report in reports.items())


def graph(goal=GOAL, model=SCRIPTED):
    agent = Agent("writer", "Answer in two sentences.", model=model)

    @flow
    def worker(prompt: str, context: dict):
        saw = [name for name in context if name != "conversation"]
        if turns := context.get("conversation"):
            saw.append(f"a transcript of {len(turns)} messages")
        return noted(agent(prompt, context), saw)

    def team(style):
        return Team([worker], planner=model, aggregate=what_each_saw, memory=style, name=style)

    return compare({style: team(style).execute(plan(goal)) for style in STYLES})
