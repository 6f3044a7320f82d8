"""An agent whose second tool call kills the process, unless it is told to live."""

import os
import signal
import sys

from dagflow import Agent, run
from tests.support.model_apis import model_at

url, api, journal, fate = sys.argv[1:]


def step(number: int) -> str:
    if number == 2 and fate == "die":
        os.kill(os.getpid(), signal.SIGKILL)
    print(f"ran {number}", flush=True)
    return f"did {number}"


agent = Agent("a", "Work.", model=model_at(url, api), tools=[step])
print(run(agent("Go."), journal=journal, id="r"))
