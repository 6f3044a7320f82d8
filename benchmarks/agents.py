"""Measurements on agents. The models are scripted: only the engine's part is measured."""

import asyncio
import gc
import subprocess
import sys
import time

from tests.support.model_server import ModelServer, Reply, wants_plan

_STEPS = 500
_SERVE = """
from tests.support.model_server import ModelServer
with ModelServer(lambda body: "A short scripted reply.") as server:
    print(server.url, flush=True)
    input()
"""
_SERVE_20_A_SECOND = """
import threading, time
from tests.support.model_server import ModelServer, error
lock, window = threading.Lock(), [0.0, 0]
def answer(body):
    with lock:
        if time.monotonic() - window[0] >= 1:
            window[:] = time.monotonic(), 0
        window[1] += 1
        return "Done." if window[1] <= 20 else error(429, retry_after=1)
with ModelServer(answer) as server:
    print(server.url, flush=True)
    input()
"""
_PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}


async def rate_limited() -> list[float]:
    """Time for 200 calls against a limit of 20 a second ÷ the least possible, which is 9 s."""
    from dagflow import Agent, arun
    from dagflow.models import OpenAIModel

    ratios = []
    with subprocess.Popen([sys.executable, "-c", _SERVE_20_A_SECOND], **_PIPES) as server:
        url = server.stdout.readline().strip()
        for round in range(3):  # Each has a new name, so that it knows nothing of the limit.
            agent = Agent("a", model=OpenAIModel(f"m{round}", base_url=url), retry=0)
            await asyncio.sleep(1)
            await arun(agent("Warm up."))
            await asyncio.sleep(1)
            start = time.perf_counter()
            await arun([agent(f"Question {k}") for k in range(200)])
            ratios.append((time.perf_counter() - start) / 9)
        server.communicate("\n")
    return ratios


async def budgeted() -> list[float]:
    """CPU for 2,000 calls of which a budget admits a few at a time ÷ the same with no budget."""
    from dagflow import Agent, Budget, arun
    from dagflow.models import FakeModel

    async def reply(_: object) -> str:
        await asyncio.sleep(0.001)
        return "Done."

    async def cpu(budget: Budget | None) -> float:
        agent = Agent("a", model=FakeModel(reply))
        gc.collect()
        start = time.process_time()
        await arun([agent(f"Question {k}") for k in range(2000)], budget=budget)
        return time.process_time() - start

    return [await cpu(Budget(tokens=60_000)) / await cpu(None) for _ in range(6)][1:]


async def steps() -> list[float]:
    """CPU for 500 agent steps at once ÷ the same calls on the bare client."""
    from openai import AsyncOpenAI

    from dagflow import Agent, arun
    from dagflow.models import OpenAIModel

    with subprocess.Popen([sys.executable, "-c", _SERVE], **_PIPES) as server:
        url = server.stdout.readline().strip()
        client = AsyncOpenAI(base_url=url, api_key="unused", max_retries=0)
        model = OpenAIModel("gpt-6-luna", base_url=url, api_key="unused")
        agent = Agent("scout", "Find facts.", model=model)

        async def bare(prompt: str) -> str:
            messages = [
                {"role": "system", "content": "Find facts."},
                {"role": "user", "content": prompt},
            ]
            reply = await client.chat.completions.create(model="gpt-6-luna", messages=messages)
            return reply.choices[0].message.content

        async def cpu(start_all: object) -> float:
            gc.collect()
            start = time.process_time()
            replies = await start_all([f"Question {k}" for k in range(_STEPS)])
            assert [str(reply) for reply in replies] == ["A short scripted reply."] * _STEPS
            return time.process_time() - start

        ratios = []
        for _ in range(6):
            ours = await cpu(lambda prompts: arun([agent(prompt) for prompt in prompts]))
            ratios.append(ours / await cpu(lambda prompts: asyncio.gather(*map(bare, prompts))))
        server.communicate("\n")
    return ratios[1:]


async def streamed() -> list[float]:
    """Unstreamed ÷ streamed time, for 8 steps in 4 levels. Planning and work take 2 s each."""
    from dagflow import Agent, Team, arun, task
    from dagflow.models import OpenAIModel

    plan = [f's{k} = work("Work."{f", s{k - 2}" * (k > 1)})\n' for k in range(8)]

    def write() -> None:
        time.sleep(2 / 8)

    def script(body: dict) -> Reply:
        if not wants_plan(body):
            time.sleep(2 / 4)
            return Reply("Done.")
        pieces = [piece for line in plan for piece in (write, line)]
        if not body.get("stream"):
            time.sleep(2)
            return Reply("".join(plan))
        return Reply(pieces=pieces)

    @task
    async def merge(goal: str, results: dict) -> str:
        assert len(results) == 8
        return "Merged."

    with ModelServer(script) as server:
        model = OpenAIModel("m", base_url=server.url, api_key="unused")
        worker = Agent("worker", model=model, skills=["work"])
        await arun(worker("Warm up."))

        async def seconds(stream: bool) -> float:
            start = time.perf_counter()
            answer = await arun(Team([worker], planner=model, aggregate=merge, stream=stream)("Go"))
            assert not answer.partial
            return time.perf_counter() - start

        return [await seconds(False) / await seconds(True) for _ in range(3)]
