"""A journal on PostgreSQL beside its peers, and journals that hold many runs.

    python -m benchmarks.stores [stored] [steps]

It starts a server of its own, which syncs every commit. The sides take turns in one process.
"""

import asyncio
import gc
import operator
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from typing import Annotated, Any, TypedDict

from benchmarks import shapes
from benchmarks.engines import Work, dagflow
from dagflow import Run, RunError, run, task
from dagflow._journal.store import Store
from tests.support.postgres import Postgres

SIZE, ROUNDS = 1000, 7
FEW, MANY, PAGE = 100, 100_000, 10
loop = asyncio.Runner()


class _State(TypedDict):
    done: Annotated[int, operator.add]


def langgraph_sides(url: str, resources: ExitStack) -> dict[str, Callable[[Work, str], Any]]:
    """One node in a loop or under `Send`, which is far faster than a graph of 1,000 nodes."""
    from langgraph.checkpoint.postgres import PostgresSaver
    from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
    from langgraph.graph import END, START, StateGraph
    from langgraph.types import Send

    saver = resources.enter_context(PostgresSaver.from_conn_string(url))
    saver.setup()

    def build(work: Work, shape: str, is_async: bool) -> Any:
        names, builder = [*work.deps], StateGraph(_State)

        def plain(state: Any) -> dict[str, int]:
            return {"done": work.call_blocking(state.get("name") or names[state["done"]])}

        async def awaited(state: Any) -> dict[str, int]:
            return plain(state)

        step = awaited if is_async else plain
        builder.add_node("step", step).add_edge(START, "step")
        if shape == "chain":
            builder.add_conditional_edges(
                "step", lambda s: END if s["done"] == len(names) else "step"
            )
        else:
            builder.add_node("each", step).add_node("last", step).add_edge("each", "last")
            sends = [Send("each", {"name": name}) for name in names[1:-1]]
            builder.add_conditional_edges("step", lambda _: sends)
        return builder

    def config() -> dict[str, Any]:
        return {"recursion_limit": 2 * SIZE, "configurable": {"thread_id": str(time.time_ns())}}

    def blocking(work: Work, shape: str) -> None:
        graph = build(work, shape, False).compile(checkpointer=saver)
        graph.invoke({"done": 0}, config(), durability="sync")

    async def awaiting(work: Work, shape: str) -> None:
        graph = build(work, shape, True).compile(checkpointer=async_saver)
        await graph.ainvoke({"done": 0}, config(), durability="sync")

    opening = AsyncPostgresSaver.from_conn_string(url)
    async_saver = loop.run(opening.__aenter__())
    resources.callback(lambda: loop.run(opening.__aexit__(None, None, None)))
    return {"LangGraph": blocking, "LangGraph, async": awaiting}


def dbos_sides(url: str, resources: ExitStack) -> dict[str, Callable[[Work, str], Any]]:
    """Plain steps cannot overlap, so that side does a fan's steps one after another."""
    from dbos import DBOS

    DBOS(config={"name": "bench", "system_database_url": url, "log_level": "ERROR"})
    works: list[Work] = []

    @DBOS.step()
    def plain(name: str) -> int:
        return works[-1].call_blocking(name)

    @DBOS.step()
    async def awaited(name: str) -> int:
        return await works[-1].call(name)

    @DBOS.workflow()
    def blocking(shape: str) -> None:
        for name in works[-1].deps:
            plain(name)

    @DBOS.workflow()
    async def awaiting(shape: str) -> None:
        names = [*works[-1].deps]
        levels = [names[:1], names[1:-1], names[-1:]] if shape == "fan" else [[n] for n in names]
        for level in levels:
            await (awaited(level[0]) if len(level) == 1 else asyncio.gather(*map(awaited, level)))

    def side(workflow: Callable[[str], Any]) -> Callable[[Work, str], Any]:
        return lambda work, shape: works.append(work) or workflow(shape)

    DBOS.launch()
    resources.callback(DBOS.destroy)
    return {"DBOS": side(blocking), "DBOS, async": side(awaiting)}


def spread(samples: list[float], digits: int = 0) -> str:
    middle, low, high = statistics.median(samples), min(samples), max(samples)
    return f"{middle:,.{digits}f} ({low:,.{digits}f}–{high:,.{digits}f})"


def steps(server: Postgres) -> None:
    journal = server.journal()
    with ExitStack() as resources:
        peers = dbos_sides(server.url, resources) | langgraph_sides(server.url, resources)
        sides = {"dagflow": lambda work, _: dagflow(work, journal), **peers}
        took = {name: {"chain": [], "fan": []} for name in sides}
        for size in [20, *[SIZE] * ROUNDS]:  # The first only warms up.
            for name, side in sides.items():
                for shape, samples in took[name].items():
                    work = Work(getattr(shapes, shape)(size))
                    gc.collect()
                    began = time.perf_counter()
                    if (running := side(work, shape)) is not None:
                        loop.run(running)
                    samples += [(time.perf_counter() - began) / size * 1e6] * (size == SIZE)
                    work.verify()
    print("| µs a step | Chain | Fan |\n|---|---|---|")
    for name, by_shape in took.items():
        print(f"| {name} | {' | '.join(map(spread, by_shape.values()))} |")
    ratios = [
        [
            ours / min(theirs)
            for ours, *theirs in zip(*(t[shape] for t in took.values()), strict=True)
        ]
        for shape in ("chain", "fan")
    ]
    print(f"| **dagflow ÷ fastest peer** | {' | '.join(spread(r, 2) for r in ratios)} |\n")


@task
async def step(value: int) -> int:
    if value < 0:
        raise ValueError(value)
    return value


def fill(journal: str, runs: int) -> None:
    """100 real runs. The rest are copies of the 80 that belong to other customers."""
    for n in range(FEW):
        tags = {"customer": "42" if n < 2 * PAGE else f"c{n}", "region": "north"}
        with suppress(RunError):
            run(step(step(step(n if n % 2 else -1))), journal=journal, id=f"r{n}", tags=tags)
    db, others = Store.at(journal).db, FEW - 2 * PAGE
    copies = f"""
        WITH RECURSIVE copies (k) AS (
            SELECT 1 UNION ALL SELECT k + 1 FROM copies WHERE k < {(runs - FEW) // others + 1}
        )
    """
    columns = {
        "runs": "number + k * 100, id || '-' || k, status, created + k / 1e4, updated, title, "
        "launch",
        "events": "run + k * 100, seq, body, body_crc, value_crc, value",
        "tags": "run + k * 100, tag, status, created + k / 1e4",
    }
    for table, values in columns.items() if runs > FEW else ():
        source = f"copies, {table} WHERE {values.split()[0]} BETWEEN {2 * PAGE + 1} AND {FEW}"
        db.write([(f"{copies} INSERT INTO {table} SELECT {values} FROM {source}", ())])
    if db.is_server:  # Autovacuum would have done the second as the tables grew.
        db.query("SELECT setval('runs_number_seq', max(number)) FROM runs")
        db.query("ANALYZE runs, events, tags")
    assert db.query("SELECT count(*) FROM runs")[0][0] >= runs


def page(**filters: Any) -> Callable[[str], None]:
    def read(journal: str) -> None:
        assert len(Run.list(journal, limit=PAGE, **filters)) == PAGE

    return read


def stored(server: Postgres) -> None:
    since = datetime.now(UTC)
    loads = {
        "A page by status": page(status="failed"),
        "A page by status, tag and time": page(
            status="failed", tags={"customer": "42"}, since=since
        ),
        "A page by a common and a rare tag": page(tags={"region": "north", "customer": "42"}),
        "The oldest page": page(before=f"r{PAGE}"),
        "The runs that need an owner": lambda journal: Store.at(journal).unowned(time.time()),
        "A run of three steps": lambda journal: run(step(step(step(1))), journal=journal),
    }
    print(f"| Load | Journal | ms with {FEW} | ms with {MANY:,} | Ratio |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        kinds = {
            "SQLite": [f"{folder}/few.db", f"{folder}/many.db"],
            "PostgreSQL": [server.journal(), server.journal()],
        }
        for kind, journals in kinds.items():
            for journal, runs in zip(journals, (FEW, MANY), strict=True):
                fill(journal, runs)
            for name, load in loads.items():
                took: list[list[float]] = [[], []]
                for _ in range(41):
                    for journal, samples in zip(journals, took, strict=True):
                        began = time.perf_counter()
                        load(journal)
                        samples.append((time.perf_counter() - began) * 1e3)
                few, many = map(statistics.median, took)
                print(f"| {name} | {kind} | {few:.2f} | {many:.2f} | {many / few:.2f} |")


if __name__ == "__main__":
    with Postgres(durable=True) as postgres, loop:
        print(postgres.sql("SELECT version()")[0][0], end="\n\n")
        for part in sys.argv[1:] or ("stored", "steps"):
            {"steps": steps, "stored": stored}[part](postgres)
