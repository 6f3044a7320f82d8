"""Reviews a design. Every finding is computed from its graph; a model only comments on them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, islice, pairwise
from typing import Any

import networkx as nx

from dagflow._agents import Agent
from dagflow._agents.calls import Models
from dagflow._drawable import Drawable
from dagflow._errors import GraphError
from dagflow._graph import Node, Task
from dagflow._history.records import NodeRecord, Snapshot
from dagflow._plans import Plan
from dagflow._prompting.text import clip, terms
from dagflow._runs.run import run
from dagflow._teams import Team
from dagflow._teams.team import supervisors_of
from dagflow.patterns import _graph_checks, _prompts
from dagflow.patterns._aggregators import Count, Judge
from dagflow.patterns._graph_checks import END, START, Concern, dominators
from dagflow.patterns._handoffs import Desk
from dagflow.patterns._parallel import Panel
from dagflow.patterns._pattern import Pattern

MOST_TOOLS = 15
_OVERLAP = 0.6  # The share of their terms that two workers' instructions have in common.
_MOST_CYCLES = 5


def _members(worker: Task[Any]) -> Sequence[Task[Any]]:
    return worker.workers if isinstance(worker, Team | Pattern) else ()


def _brief(worker: Task[Any]) -> str:
    return worker.instructions if isinstance(worker, Agent) else worker.description


def outline(worker: Task[Any], indent: str = "") -> str:
    line = f"{indent}- {worker.name} ({type(worker).__name__}): {clip(_brief(worker))}"
    return "\n".join([line, *(outline(member, indent + "  ") for member in _members(worker))])


def check(worker: Task[Any]) -> Iterator[Concern]:
    if isinstance(worker, Agent) and (tools := len(worker._tools)) > MOST_TOOLS:
        message = (
            f"{worker.name!r} has {tools} tools; a model chooses less well among "
            f"more than {MOST_TOOLS}, so split it into agents with fewer"
        )
        yield Concern("too_many_tools", (worker.name,), message)
    if not (members := _members(worker)):
        return
    yield from _single_points(worker)
    if isinstance(worker, Desk):
        yield from _routes(worker)
    if len(members) == 1:
        message = f"{worker.name!r} has only {members[0].name!r}; calling that directly may do"
        yield Concern("simpler_alternative", (worker.name,), message)
    yield from _overlaps(members)
    for member in members:
        yield from check(member)


def _overlaps(members: Sequence[Task[Any]]) -> Iterator[Concern]:
    briefs = {m.name: set(terms(_brief(m))) for m in members if not _members(m)}
    alike: nx.Graph[str] = nx.Graph()
    for (one, first), (other, second) in combinations(briefs.items(), 2):
        if first and len(first & second) / len(first | second) >= _OVERLAP:
            alike.add_edge(one, other)
    for group in nx.connected_components(alike):
        names = tuple(name for name in briefs if name in group)
        message = (
            f"the instructions of {', '.join(map(repr, names))} share most of their words; "
            "unless one is meant to stand in for another, merge them or set them apart"
        )
        yield Concern("overlapping_workers", names, message)


def workers_in(sink: Node[Any]) -> list[Task[Any]]:
    """The agents, teams and patterns that a graph calls. Before a run, each is a single node."""
    nodes, seen = [sink], {id(sink)}
    for node in nodes:
        new = {id(need): need for need in node._needs if id(need) not in seen}
        seen.update(new)
        nodes += new.values()
    definitions = filter(None, (node._spec.definition for node in reversed(nodes)))
    owners = (getattr(definition.fn, "__self__", None) for definition in definitions)
    return list(dict.fromkeys(o for o in owners if isinstance(o, Agent | Team | Pattern)))


def _has_fallback(worker: Task[Any]) -> bool:
    agent = worker.agent if isinstance(worker, Judge) else worker
    if isinstance(agent, Agent) and len(agent._caller.models) > 1:
        return True
    # Counting calls nothing, and a group's own weak points are found when it is checked.
    return isinstance(agent, Count | Team | Pattern) or worker._spec.fallback is not None


def _stages(group: Task[Any]) -> Iterator[tuple[str, list[Sequence[Task[Any]]]]]:
    """Each kind of job, with the stages that it passes. Any one worker of a stage will do."""
    members = _members(group)
    if isinstance(group, Team):
        planner, writer = supervisors_of(group)
        yield "every job", [[planner], members, [writer]]
        for skill in group._roster.skills:
            yield f"every {skill!r} step", [[w for w in members if skill in w.skills]]
    elif isinstance(group, Panel):
        stages = [[w] for w in members] if group.need == len(members) else [members]
        yield "every job", [*stages, *([[group.writer]] if group.writer else [])]
    elif isinstance(group, Desk):
        yield "every new conversation", [[members[0], *filter(None, [group.last])]]
    else:
        yield "every job", [members]


def _single_points(group: Task[Any]) -> Iterator[Concern]:
    jobs: dict[Task[Any], str] = {}
    for job, stages in _stages(group):
        graph: nx.DiGraph[Any] = nx.DiGraph()
        layers: list[Sequence[Any]] = [[START], *stages, [END]]
        for earlier, later in pairwise(layers):
            graph.add_edges_from((a, b) for a in earlier for b in later)
        for worker in dominators(graph):
            jobs.setdefault(worker, job)
    for worker, job in jobs.items():
        if not _has_fallback(worker):
            cure = "a list of models" if isinstance(worker, Agent | Judge) else "a fallback="
            message = f"{job} of {group.name!r} depends on {worker.name!r} alone; give it {cure}"
            yield Concern("single_point_of_failure", (worker.name,), message)


def _routes(desk: Desk) -> Iterator[Concern]:
    graph: nx.DiGraph[str] = nx.DiGraph()
    graph.add_nodes_from(desk.routes)
    graph.add_edges_from((name, to.name) for name, others in desk.routes.items() for to in others)
    for cycle in islice(nx.simple_cycles(graph), _MOST_CYCLES):
        first = cycle.index(min(cycle))
        cycle = cycle[first:] + cycle[:first]
        path = " -> ".join([*cycle, cycle[0]])
        message = f"a conversation can go round {path} until it reaches max_hops"
        yield Concern("handoff_cycle", tuple(cycle), message)
    entry = desk.workers[0].name
    reached = {entry, *nx.descendants(graph, entry), *([desk.last.name] if desk.last else [])}
    if desk.last is None and all(desk.routes[name] for name in reached):
        message = f"every agent of {desk.name!r} can hand on; add one that cannot, or set last="
        yield Concern("no_terminal_agent", (desk.name,), message)
    if unreached := tuple(name for name in graph if name not in reached):
        message = f"no handoff from {entry!r} leads to {', '.join(unreached)}; add a route"
        yield Concern("unreachable_agent", unreached, message)


def sample_job(group: Task[Any]) -> Snapshot:
    """With no plan to go by, a job is one call of each worker, at its measured latency."""

    def calls(worker: Task[Any], seated: bool) -> Iterator[NodeRecord]:
        # An agent's limit counts only a team's steps, but a plain task's counts every call.
        limit = worker.limit if seated or worker._spec.kind == "task" else None
        if limit or not _members(worker):
            pool = (worker._definition.key, limit) if limit else None
            yield NodeRecord("", worker.name, "task", estimate=worker.latency, _limit=pool)
        for member in _members(worker):
            yield from calls(member, isinstance(worker, Team))

    records = list(calls(group, False))
    for number, record in enumerate(records):
        record.id = str(number)
    return Snapshot.of(records)


def staffed(plan: Plan, team: Team | None) -> tuple[Snapshot, set[str]]:
    """The plan with its workers' limits, and the steps whose failure something would make good."""
    plan = team.check(plan) if team else plan
    snapshot = plan._snapshot()
    records = dict(snapshot.nodes)
    covered = {step.id for step in plan.steps if step.optional or step.votes > 1}
    if team is None or _has_fallback(supervisors_of(team)[1]):
        covered.add(snapshot.sink or "")
    for step in plan.steps if team else ():
        assert team
        workers = [worker for worker, _ in team._roster.candidates(step)]
        if len(workers) > 1 or team._roster.stand_ins(step) or _has_fallback(workers[0]):
            covered.add(step.id)
        record = records[step.id]
        record.worker = " or ".join(worker.name for worker in workers)
        record.estimate = workers[0].latency if step.estimate is None else step.estimate
        if all(worker.limit for worker in workers):
            seats = sum(worker.limit or 0 for worker in workers)
            records[step.id] = replace(record, _limit=(record.worker, seats))
    return replace(snapshot, nodes=records), covered


@dataclass(frozen=True)
class DesignReview:
    """The computed `findings`, each with a `kind`, `subjects` and a `message`.

    `written` is the model's review, if one was given.
    """

    findings: tuple[Concern, ...]
    written: str | None = None

    def __str__(self) -> str:
        lines = [f"- {f.kind.replace('_', ' ')}: {f.message}" for f in self.findings]
        return "\n\n".join(filter(None, ["\n".join(lines) or "No findings.", self.written]))


def review(
    subject: Task[Any] | Drawable,
    *,
    team: Team | None = None,
    limit: int | None = None,
    model: Models | None = None,
) -> DesignReview:
    """Find the weak points of a team or pattern, a plan, a graph or a run. No worker is called.

    For a plan, `team` tells who would take each step. `limit` is the run's limit to assume at ten
    times the load. With a `model`, a written review is added.
    """
    if team is not None and not isinstance(subject, Plan):
        raise GraphError("team= says who runs a plan; to review the team, pass it alone")
    if isinstance(subject, Task):
        findings = [*check(subject)]
        findings += _graph_checks.bottleneck(sample_job(subject), limit)
        design = outline(subject)
    elif isinstance(subject, Drawable):
        if isinstance(subject, Plan):
            snapshot, covered = staffed(subject, team)
        else:
            snapshot, covered = subject._snapshot(), set()
        findings = _graph_checks.check(snapshot, covered)
        findings += _graph_checks.bottleneck(snapshot, limit)
        design = subject.to_dot()
        for worker in workers_in(subject) if isinstance(subject, Node) else ():
            findings += check(worker)
            design += f"\n{outline(worker)}"
    else:
        raise GraphError(f"review takes a team, a pattern, a plan or a run, not {subject!r}")
    found = DesignReview(tuple(dict.fromkeys(findings)))
    if model is None:
        return found
    critic = Agent("design reviewer", _prompts.REVIEWER, model=model)
    written = run(critic(_prompts.REVIEW_REQUEST, {"design": design, "findings": str(found)}))
    return DesignReview(found.findings, str(written))
