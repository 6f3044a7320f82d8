"""Draft, review and rewrite until the reviewer agrees, then ask a person.

dagflow run --graph graphs/polish.py --id post     # scripted; add --model NAME for a real one
dagflow resume post                                # after a kill: no finished call is repeated
dagflow approve post && dagflow resume post
"""

import anyio
from pydantic import BaseModel

from dagflow import Agent, approval, flow, task
from dagflow.models import FakeModel


class Verdict(BaseModel):
    ok: bool
    advice: str


async def script(request):
    await anyio.sleep(0.3)  # Time enough to kill it part of the way through.
    if request.output:
        return Verdict(ok="third" in request.prompt, advice="Be briefer.")
    nth = (
        "third"
        if "second" in request.prompt
        else "second"
        if "first" in request.prompt
        else "first"
    )
    return f"(scripted) The {nth} draft on tides."


SCRIPTED = FakeModel(script)


@task
def publish(text: str) -> str:
    return f"Published: {text}"


def graph(goal="Explain tides in two sentences.", model=SCRIPTED):
    writer = Agent("writer", "Write short, plain prose.", model=model)
    judge = Agent(
        "judge", "Say whether the text is clear and correct.", model=model, output=Verdict
    )

    @flow
    def polish(draft, verdict: Verdict, left: int = 3):
        if verdict.ok or left == 0:
            return str(draft)
        new = writer(f"Rewrite the draft. {verdict.advice}", {"draft": draft})
        return polish(new, judge(new), left - 1)

    draft = writer(goal)
    return publish(approval(polish(draft, judge(draft)), "Publish?"))
