"""Does a team plan well, and answer better than one agent with the same tools?

python -m benchmarks.answers apis --data FOLDER         # chains of calls to real APIs
python -m benchmarks.answers lookups                    # questions about an invented world
python -m benchmarks.answers choices                    # where a lookup decides the next one
python -m benchmarks.answers goals                      # the shape of the default team's plans
python -m benchmarks.answers gaps --data FOLDER         # plans that leave out their last call
python -m benchmarks.answers words --data gsm8k.jsonl   # word problems: a team and its worker
python -m benchmarks.answers size --data FOLDER         # bytes of the planner's request
python -m benchmarks.answers streaming                  # time, on a scripted model

The first six take any --model. They are journaled, so the same command goes on after a stop.
"""

import argparse
import asyncio
import json
import re
import statistics
import time
from pathlib import Path

from benchmarks import plans
from benchmarks.world import CHOICES, REPORTED, TUNING, TUNING_CHOICES, World
from dagflow import Agent, Team, evaluate, run, scorers
from dagflow.models import Message, Model, Recorded, ToolCall, Usage
from dagflow.models._spec import from_spec

CASES = 30
START_SECONDS, TOKENS_A_SECOND, TOOL_SECONDS = 1.0, 100, 0.5
CHAINS, LENGTH = 3, 4


def words(model, options):
    """The first rows are reported. Prompts are tuned on the others."""
    rows = [json.loads(line) for line in options.data.read_text(encoding="utf-8").splitlines()]
    solver = Agent(
        "solver", "Solve the problem step by step. End with the final number.", model=model
    )
    variants = {"agent": solver, "team": Team([solver], model=model, timeout=None)}
    return variants, rows[CASES:] if options.tuning else rows[:CASES], scorers.number


def lookups(model, options):
    world = World(2 if options.tuning else 1)
    instructions = "Answer the question from what the tools return."
    variants = {
        "agent": Agent("agent", instructions, model=model, tools=world.tools, max_turns=7),
        "team": Team(model=model, tools=world.tools),
    }
    return variants, world.cases(TUNING if options.tuning else REPORTED, CASES), holds_all


def choices(model, options):
    world = World(2 if options.tuning else 1)
    instructions = "Answer the question from what the tools return."
    variants = {
        "agent": Agent("agent", instructions, model=model, tools=world.tools, max_turns=7),
        "team": Team(model=model, tools=world.tools, replans=1),
    }
    return variants, world.choices(TUNING_CHOICES if options.tuning else CHOICES, 20), holds_all


def holds_all(answer, expected):
    return set(expected.casefold().split()) <= set(re.findall(r"\w+", answer.casefold()))


class Paced(Model):
    """A scripted model that takes its time. A token is four characters of what it writes."""

    def __init__(self, replies):
        super().__init__("paced", prices=(0, 0))
        self._replies = iter(replies)

    async def complete(self, request):
        reply = next(self._replies)
        calls = [{"name": c.name, "arguments": json.loads(c.arguments)} for c in reply.tool_calls]
        written = reply.content or "".join(map(json.dumps, calls))
        began = time.monotonic() + START_SECONDS
        for token, at in enumerate(range(0, len(written), 4), 1):
            await asyncio.sleep(began + token / TOKENS_A_SECOND - time.monotonic())
            if reply.content:
                self.stream_text(written[at : at + 4])
        return reply.model_copy(update={"usage": Usage(output_tokens=token)})


def streaming():
    ran = []

    async def follow(key: str) -> str:
        """The key that comes after this one."""
        await asyncio.sleep(TOOL_SECONDS)
        ran.append(key)
        return key[0] + str(int(key[1:]) + 1)

    keys = [[f"{chain}{n}" for chain in "abc"[:CHAINS]] for n in range(LENGTH)]
    answer = Message(content="The chains end in a4, b4 and c4.")

    def agent(turns):
        replies = [
            Message(tool_calls=[ToolCall(name="follow", arguments={"key": key}) for key in turn])
            for turn in turns
        ]
        return Agent("agent", model=Paced([*replies, answer]), tools=[follow], max_turns=20)

    def team(order, stream=True):
        def line(key):
            before = key[0] + str(int(key[1:]) - 1) if int(key[1:]) else f'"{key}"'
            return f"{key} = follow(key={before})"

        plan = "\n".join(map(line, order))
        return Team(model=Paced([Message(content=plan), answer]), tools=[follow], stream=stream)

    by_level = [key for level in keys for key in level]
    variants = {
        "agent, calls in parallel": lambda: agent(keys),
        "agent, one call at a time": lambda: agent([key] for key in by_level),
        "streamed plan, level by level": lambda: team(by_level),
        "streamed plan, chain by chain": lambda: team(sorted(by_level)),
        "plan, not streamed": lambda: team(by_level, stream=False),
    }
    seconds = {name: [] for name in variants}
    for _ in range(3):
        for name, make in variants.items():
            ran.clear()
            graph, began = make()("Follow a0, b0 and c0 for four steps each."), time.monotonic()
            run(graph)
            seconds[name].append(time.monotonic() - began)
            assert sorted(ran) == sorted(by_level), name
    parallel, serial = (statistics.median(times) for times in [*seconds.values()][:2])
    for name, times in seconds.items():
        middle = statistics.median(times)
        print(
            f"{name:30} {middle:5.2f} s ({min(times):.2f} to {max(times):.2f}), as fast as "
            f"{parallel / middle:.2f} of the first and {serial / middle:.2f} of the second"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("suite", choices=[*SCORED, *JOURNALED, "size", "streaming"])
    parser.add_argument("--model", default="local:HuggingFaceTB/SmolLM3-3B")
    parser.add_argument("--base-url")
    parser.add_argument("--max-tokens", type=int, default=400)
    parser.add_argument("--data", type=Path, help="NESTFUL's folder, or word problems")
    parser.add_argument("--cases", type=int, help="only the first so many")
    parser.add_argument("--tuning", action="store_true", help="use the cases that are not reported")
    parser.add_argument("--only", choices=["agent", "team"])
    parser.add_argument("--at-once", type=int, default=1)
    parser.add_argument("--journal", default=".dagflow/answers.db")
    parser.add_argument("--id", default="first", help="another id measures everything again")
    parser.add_argument("--record", help="a recording, which replays the requests that it has")
    parser.add_argument("--save", help="an .html or .csv file for lookups or words")
    options = parser.parse_args()
    if options.suite == "streaming":
        return streaming()
    if options.suite not in ("lookups", "choices", "goals") and options.data is None:
        return print("Skipped: give --data. docs/performance.md says what it must hold.")
    if options.suite == "size":
        return plans.size(options.data)
    settings = {"temperature": 0, "max_tokens": options.max_tokens, "timeout": 1800}
    model = from_spec(options.model, options.base_url, **settings)
    model = Recorded(options.record, model) if options.record else model
    options.id = " ".join([options.suite, *["tuning"] * options.tuning, options.model, options.id])
    if options.suite in JOURNALED:
        return JOURNALED[options.suite](model, options)
    variants, cases, score = SCORED[options.suite](model, options)
    found = evaluate(
        {name: variants[name] for name in variants if options.only in (None, name)},
        cases[: options.cases],
        score=score,
        at_once=options.at_once,
        journal=options.journal,
        id=options.id,
    )
    print(found)
    if options.save:
        found.save(options.save)


SCORED = {"words": words, "lookups": lookups, "choices": choices}
JOURNALED = {"apis": plans.apis, "goals": plans.goals, "gaps": plans.gaps}

if __name__ == "__main__":
    main()
