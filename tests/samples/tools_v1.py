"""Tools that the first release described and read in another way. Never edit this.

That release made `tools-recording-v1.jsonl` and `tools-v1.db` by running this file.
"""

import functools
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from dagflow import Agent, Paused, approval, run
from dagflow.models import FakeModel, Recorded, ToolCall

ran = []


def berths(port: str, boats: Annotated[list[str], "Their names."], harbour: str = "old") -> str:
    """Book berths.

    Args:
        port: Where to moor.
        harbour: Whose books to use.
    """
    ran.append(boats)
    return f"{len(boats)} in {port}, {harbour} harbour"


def script():
    calls = [{"port": "Cork", "boats": "Tern"}, {"port": "Cork", "boats": ["Gull", "Auk"]}]
    return FakeModel([[ToolCall(name="berths", arguments=each) for each in calls], "Booked."])


def graph(model):
    return Agent("clerk", model=model, tools=[functools.partial(berths, harbour="new")])("Book.")


if __name__ == "__main__":
    here = Path(__file__).parent
    run(graph(Recorded(here / "tools-recording-v1.jsonl", script())))
    with suppress(Paused):
        run(approval(graph(script())), journal=here / "tools-v1.db", id="r")
