"""Measurements on agents. The models are scripted: only the engine's part is measured."""

import asyncio
import gc
import json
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


async def steps() -> list[float]:
    """CPU for 500 agent steps at once ÷ the same calls on the bare client."""
    from openai import AsyncOpenAI

    from dagflow import Agent, arun
    from dagflow.models import OpenAIModel

    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", _SERVE], **pipes) as server:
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

    plan = [
        {
            "id": f"s{k}",
            "prompt": "Work.",
            "needs": [f"s{k - 2}"] if k > 1 else [],
            "skills": ["work"],
        }
        for k in range(8)
    ]

    def write() -> None:
        time.sleep(2 / 8)

    def script(body: dict) -> Reply:
        if not wants_plan(body):
            time.sleep(2 / 4)
            return Reply("Done.")
        pieces = ['{"steps": [']
        for step in plan:
            pieces += [write, json.dumps(step) + ("]}" if step is plan[-1] else ", ")]
        if not body.get("stream"):
            time.sleep(2)
            return Reply(json.dumps({"steps": plan}))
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
