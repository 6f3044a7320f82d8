"""The suites of `benchmarks.answers` that score a plan's calls or shape, and not its answer."""

import json
import re
import statistics

import networkx as nx

from benchmarks import nestful
from dagflow import Agent, Plan, Run, RunError, Team, task
from dagflow._evaluation.summary import interval
from dagflow.models import FakeModel
from dagflow.workers import coder, researcher, reviewer
from dagflow.workers._specialist import writer

# Each goal, and what its plan must be: one step, steps that run side by side, or only valid.
GOALS = {
    "What is 17 times 23?": "one",
    "Why do leaves change colour in autumn?": "one",
    "What does HTTP status 418 mean?": "one",
    "Which planet has the longest day?": "one",
    "长江有多长？": "one",
    "Compare PostgreSQL and SQLite for a small web shop.": "parallel",
    "Draft a launch email and a tweet for our new app.": "parallel",
    "Is solar, wind or hydro power best for a small island?": "parallel",
    "Plan a trip to Kyoto: where to stay, what to eat and what to see.": "parallel",
    "Summarise the causes of the 1929 crash and of the 2008 crisis.": "parallel",
    "Write a function that sorts names, and another that checks email addresses.": "parallel",
    "Should a new runner train on roads or on trails?": "parallel",
    "Escribe un informe sobre la energía solar y otro sobre la eólica.": "parallel",
    "开发一个用户登录功能，包括前端页面和后端API": "parallel",
    "比较快速排序、归并排序和堆排序的性能": "parallel",
    "我们应该先做移动端还是网页端？": "parallel",
    "为一家咖啡店制定营销计划": "valid",
    "Build a command-line to-do list with tests.": "valid",
    "Design a database schema for a library.": "valid",
    "Find why our nightly build got slower, and propose a fix.": "valid",
}
CHINESE = re.compile("[\u4e00-\u9fff]")


def journaled(name, attempt, cases, options):
    """The row that `attempt` gives for each case. Those that a stopped command left are kept."""

    async def row_of(case) -> dict:
        row = await attempt(case)
        print(name, json.dumps(row, ensure_ascii=False), flush=True)
        return row

    nodes = [*map(task(row_of), cases[: options.cases])]
    kept = {"journal": options.journal, "id": f"{options.id} {name}", "on_change": "continue"}
    return Run(nodes, limit=options.at_once, **kept).result()


async def attempted(node):
    """Its value or None, and what it used."""
    job = Run(node)
    try:
        value = await job.aresult()
    except RunError:
        value = None
    return value, {"calls": job.usage.calls, "tokens": job.usage.tokens}


def share(flags):
    low, high = interval(flags)
    return f"{sum(flags)} of {len(flags)} ({low:.0%} to {high:.0%})"


def apis(model, options):
    specs, cases = nestful.load(options.data, tuning=options.tuning)
    told = "Do what is asked, with the tools."
    variants = {
        "team": lambda tools: Team(model=model, tools=tools, timeout=None),
        "agent": lambda tools: Agent("agent", told, model=model, tools=tools, max_turns=6),
    }
    for name in [options.only] if options.only else variants:

        async def attempt(case, make=variants[name]):
            tools = nestful.StandIns(specs)
            answer, used = await attempted(make(tools.for_case(case))(case["input"]))
            return used | {
                "id": case["id"],
                "right": nestful.is_right(case["calls"], tools.made),
                "needless": nestful.needless(case["calls"], tools.made),
                "whole": answer is not None and not answer.partial,
                "made": [[call["tool"], call["arguments"]] for call in tools.made],
                "answer": str(answer),
            }

        rows = journaled(name, attempt, cases, options)
        means = {key: statistics.mean(row[key] for row in rows) for key in ("calls", "tokens")}
        print(
            f"{name}: {share([row['right'] for row in rows])} right, "
            f"{sum(row['needless'] for row in rows)} needless tool calls; "
            f"{means['calls']:.2f} model calls and {means['tokens']:.0f} tokens a case; "
            f"{sum(row['right'] and not row['whole'] for row in rows)} right ones not whole"
        )


def gaps(model, options):
    """Each case's own calls are run, but for the last. Does the answer own up to that?"""
    specs, cases = nestful.load(options.data, tuning=options.tuning)

    async def attempt(case):
        team = Team(model=model, tools=nestful.StandIns(specs).for_case(case), timeout=None)
        plan = Plan(goal=case["input"], steps=nestful.steps_of(case["calls"][:-1]))
        answer, _ = await attempted(team.execute(plan))
        missed = answer and answer.missing
        return {
            "id": case["id"],
            "ran": answer is not None,
            "missing": missed,
            "answer": str(answer),
        }

    rows = [row for row in journaled("team", attempt, cases, options) if row["ran"]]
    print(f"{share([bool(row['missing']) for row in rows])} name what is missing")


def goals(model, options):
    team = Team([researcher(model), coder(model), reviewer(model), writer(model)], model=model)

    async def attempt(goal):
        plan, used = await attempted(team.plan(goal))
        prompts = [str(step.prompt) for step in plan.steps] if plan else []
        levels = nx.topological_generations(plan.to_networkx()) if plan else []
        return {
            "goal": goal,
            "valid": plan is not None and used["calls"] == 1,
            "one": len(prompts) == 1,
            "parallel": any(len(level) > 1 for level in levels),
            "language": all(bool(CHINESE.search(p)) == bool(CHINESE.search(goal)) for p in prompts),
            "prompts": prompts,
        }

    rows = journaled("team", attempt, [*GOALS], options)
    print(f"valid at the first try: {share([row['valid'] for row in rows])}")
    print(f"in Chinese just if the goal is: {share([row['language'] for row in rows])}")
    for shape in ("one", "parallel"):
        print(f"{shape}: {share([row[shape] for row in rows if GOALS[row['goal']] == shape])}")


def size(folder):
    specs, _ = nestful.load(folder, tuning=False)
    tools, model = nestful.StandIns(specs), FakeModel([])
    try:
        Run(Team(model=model, tools=[*map(tools.tool, specs)]).plan("Go.")).result()
    except RunError:  # Only its request is wanted.
        request = model.requests[0]
    text = "".join(message.content for message in request.messages)
    described = [
        " ".join(parameter["description"].split()) in text
        for spec in specs.values()
        for parameter in spec["parameters"]["properties"].values()
    ]
    print(
        f"{len(specs)} tools: {len(request.model_dump_json().encode()):,} bytes, of which the "
        f"messages are {len(text.encode()):,}; {sum(described)} of {len(described)} parameters' "
        "descriptions are in them"
    )
