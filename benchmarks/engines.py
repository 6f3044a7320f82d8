"""The same graph on each engine. Each function builds it, and returns a coroutine that runs it."""

import asyncio
import inspect
import time
from collections.abc import Callable, Coroutine
from typing import Any, TypedDict

from benchmarks.shapes import Deps, sinks

Running = Coroutine[Any, Any, Any]


class Work:
    """What every node does: check that its inputs have ended, and perhaps sleep."""

    def __init__(self, deps: Deps, seconds: dict[str, float] | None = None) -> None:
        self.deps, self.seconds = deps, seconds
        self.ended: set[str] = set()
        self.calls = 0

    def _begin(self, name: str) -> None:
        self.calls += 1
        assert self.ended.issuperset(self.deps[name]), f"{name} started before its inputs ended"

    async def call(self, name: str, *_: Any) -> int:
        self._begin(name)
        if self.seconds:
            await asyncio.sleep(self.seconds[name])
        self.ended.add(name)
        return 1

    def call_blocking(self, name: str, *_: Any) -> int:
        self._begin(name)
        if self.seconds:
            time.sleep(self.seconds[name])
        self.ended.add(name)
        return 1

    def verify(self) -> None:
        assert self.calls == len(self.ended) == len(self.deps), "a node did not run exactly once"


def dagflow_graph(work: Work, estimates: dict[str, float] | None = None) -> list[Any]:
    from dagflow import task

    step, nodes = task(work.call), {}
    for name, needs in work.deps.items():
        call = step.options(estimate=estimates[name]) if estimates else step
        nodes[name] = call(name, *[nodes[need] for need in needs])
    return [nodes[name] for name in sinks(work.deps)]


def dagflow(work: Work, journal: str | None = None) -> Running:
    from dagflow import arun

    return arun(dagflow_graph(work), journal=journal)


async def bare_asyncio(work: Work) -> None:
    tasks: dict[str, asyncio.Task[int]] = {}

    async def node(name: str) -> int:
        return await work.call(name, *[await tasks[need] for need in work.deps[name]])

    for name in work.deps:
        tasks[name] = asyncio.create_task(node(name))
    await asyncio.gather(*tasks.values())


def dask(work: Work) -> Running:
    from dask.task_spec import Task, TaskRef
    from dask.threaded import get

    graph = {
        name: Task(name, work.call_blocking, name, *map(TaskRef, needs))
        for name, needs in work.deps.items()
    }

    async def compute() -> None:  # A sleeping node needs a thread of its own.
        get(graph, sinks(work.deps), num_workers=len(graph) if work.seconds else None)

    return compute()


def hamilton(work: Work) -> Running:
    from hamilton import ad_hoc_utils, async_driver

    def function(name: str, needs: list[str]) -> Callable[..., Running]:
        async def node(**inputs: int) -> int:
            return await work.call(name, *inputs.values())

        # Hamilton wires by parameter name.
        keyword = inspect.Parameter.KEYWORD_ONLY
        parameters = [inspect.Parameter(need, keyword, annotation=int) for need in needs]
        node.__signature__ = inspect.Signature(parameters, return_annotation=int)
        node.__annotations__ = dict.fromkeys([*needs, "return"], int)
        node.__name__ = node.__qualname__ = name
        return node

    module = ad_hoc_utils.create_temporary_module(*(function(*item) for item in work.deps.items()))
    driver = async_driver.Builder().with_modules(module).build_without_init()
    return driver.execute(sinks(work.deps))


class _State(TypedDict):
    goal: str


def langgraph(work: Work, journal: str | None = None) -> Running:
    from langgraph.graph import END, START, StateGraph

    def node(name: str) -> Callable[[_State], Running]:
        async def call(state: _State) -> None:
            await work.call(name)

        return call

    builder = StateGraph(_State)
    for name, needs in work.deps.items():
        builder.add_node(name, node(name))
        builder.add_edge(needs if len(needs) > 1 else (needs or [START])[0], name)
    for name in sinks(work.deps):
        builder.add_edge(name, END)
    config = {"recursion_limit": len(work.deps) + 10, "configurable": {"thread_id": "1"}}
    if journal is None:
        return builder.compile().ainvoke({"goal": ""}, config)

    async def checkpointed() -> None:
        from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

        # As in dagflow: WAL, synchronous=FULL, and a step is on disk before the next starts.
        async with AsyncSqliteSaver.from_conn_string(journal) as saver:
            graph = builder.compile(checkpointer=saver)
            await graph.ainvoke({"goal": ""}, config, durability="sync")

    return checkpointed()


def langgraph_functional(work: Work) -> Running:
    from langgraph.func import entrypoint, task

    @task
    async def step(name: str, *inputs: int) -> int:
        return await work.call(name)

    @entrypoint()
    async def main(_: str) -> None:
        futures: dict[str, asyncio.Task[int]] = {}

        async def node(name: str) -> int:
            return await step(name, *[await futures[need] for need in work.deps[name]])

        for name in work.deps:
            futures[name] = asyncio.create_task(node(name))
        await asyncio.gather(*futures.values())

    return main.ainvoke("")


def agent_framework(work: Work) -> Running:
    from agent_framework import Executor, WorkflowBuilder, WorkflowContext, handler

    class Step(Executor):
        @handler
        async def call(self, message: int | list[int], context: WorkflowContext[int]) -> None:
            await context.send_message(1 if self.id == "start" else await work.call(self.id))

    steps = {name: Step(id=name) for name in ["start", *work.deps]}
    builder = WorkflowBuilder(start_executor=steps["start"], max_iterations=len(steps) + 10)
    for name, needs in work.deps.items():
        if len(needs) > 1:
            builder.add_fan_in_edges([steps[need] for need in needs], steps[name])
        else:
            builder.add_edge(steps[(needs or ["start"])[0]], steps[name])
    workflow = builder.build()

    async def run() -> None:
        await workflow.run(1)

    return run()


ENGINES: dict[str, Callable[..., Running]] = {
    "dagflow": dagflow,
    "bare asyncio": bare_asyncio,
    "dask": dask,
    "Hamilton": hamilton,
    "Agent Framework": agent_framework,
    "LangGraph": langgraph,
    "LangGraph functional": langgraph_functional,
}
PEERS = list(ENGINES)[2:]
