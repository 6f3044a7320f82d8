"""Checks that steps form a DAG, naming every problem at once."""

from __future__ import annotations

import bisect
import difflib
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import TYPE_CHECKING

from dagflow._plans.step import (
    FROM,
    GOAL,
    MAX_STEPS,
    TEXT,
    Step,
    is_reference,
    list_of,
    name_in,
    needs_of,
    references_in,
    references_of,
    sources_of,
    texts_in,
)

if TYPE_CHECKING:
    import networkx as nx

_HINTED = 20  # Looking for a near name is slow, so only the first few problems get one.
_NEIGHBOURS = 25  # In a long list, only this many on each side in sorted order are compared.


def suggestion(word: str, choices: Collection[str]) -> str:
    if len(word) > 80:
        return ""
    names = [choice for choice in choices if len(choice) <= 80]
    if len(names) > 4 * _NEIGHBOURS:  # A slip leaves either the start or the end of a name whole.
        endings = _neighbours(word[::-1], [name[::-1] for name in names])
        names = _neighbours(word, names) + [name[::-1] for name in endings]
    near = difflib.get_close_matches(word, names, n=1)
    return f"; did you mean {near[0]!r}?" if near else ""


def _neighbours(word: str, names: list[str]) -> list[str]:
    place = bisect.bisect(names := sorted(names), word)
    return names[max(place - _NEIGHBOURS, 0) : place + _NEIGHBOURS]


def structure_problems(
    steps: Sequence[Step], known: Collection[str] = (), max_steps: int = MAX_STEPS
) -> list[str]:
    """`known` are the ids of earlier steps, which these may need."""
    if not steps and not known:
        return ["the plan has no steps; give it at least one"]
    problems = []
    if len(steps) > max_steps:
        problems.append(f"the plan has {len(steps)} steps; merge some, to {max_steps} or fewer")
    counts = Counter(step.id for step in steps)
    problems += (
        f"{count} steps have the id {id!r}; give each its own"
        for id, count in counts.items()
        if count > 1
    )
    ids, planning = {*counts, *known}, {step.id for step in steps if step.plan}
    for step in steps:
        problems += (f"step {step.id!r} {fault}" for fault in faults_of(step))
        problems += (
            f"step {step.id!r} refers to {id!r}, which only plans and has no result; just need it"
            for id in sources_of(step)
            if id in planning
        )
        for need in needs_of(step):
            if need not in ids:
                hint = suggestion(need, ids - {step.id}) if len(problems) < _HINTED else ""
                problems.append(f"step {step.id!r} needs {need!r}, which is not in the plan{hint}")
    return problems + _cycles(steps)


def faults_of(step: Step) -> Iterator[str]:
    """Fields that do not go together, and references that cannot be read."""
    if step.tool and (step.worker or step.skills or step.votes > 1):
        yield "calls a tool, so it takes no worker, skills or votes"
    if step.plan and (step.tool or step.worker or step.skills or step.votes > 1 or step.each):
        yield "is for the planner, so it takes no tool, worker, skills, votes or each"
    if step.arguments and not step.tool:
        yield "has arguments but no tool; name one"
    if FROM in step.arguments:
        yield f'has "{FROM}" in place of a parameter; write {{"NAME": {{"{FROM}": "STEP"}}}}'
    for reference in references_of(step):
        kinds = {type(reference.get(FROM)), type(reference.get("path") or "")}
        if reference.keys() - {FROM, "path"} or kinds - {str, int}:
            yield f'has a bad reference; write {{"{FROM}": "STEP"}}, and any "path" as "0.name"'
    if TEXT in step.arguments and isinstance(step.arguments[TEXT], list):
        yield f'has "{TEXT}" in place of a parameter; write {{"NAME": {{"{TEXT}": [...]}}}}'
    for parts in texts_in([step.prompt, step.arguments]):
        if not parts or not all(isinstance(part, str) or is_reference(part) for part in parts):
            yield f'has a bad "{TEXT}"; list only references and text, with any number in quotes'
    if step.tool and step.each is not None:
        source = name_in(list_of(step))
        if source not in map(name_in, references_in(step.arguments)):
            yield f'would make the same call for each item; pass it as {{"{FROM}": "{source}"}}'


def input_problems(steps: Sequence[Step], given: Collection[str]) -> list[str]:
    """`given` are the names of the material that the team has."""
    names = dict.fromkeys([GOAL, *map(str, given)])
    unknown = [(s.id, name) for s in steps for name in s.inputs or () if name not in names]
    listed = ", ".join([*names][:_HINTED])
    return [
        f"step {id!r} asks for the input {name!r}; the inputs are {listed}" for id, name in unknown
    ]


def ordered(steps: Sequence[Step]) -> list[Step]:
    """The steps as listed, except that each comes after those that it needs."""
    import networkx as nx

    position = {step.id: number for number, step in enumerate(steps)}
    ids = nx.lexicographical_topological_sort(_graph(steps), key=position.__getitem__)
    return [steps[position[id]] for id in ids]


def _graph(steps: Sequence[Step]) -> nx.DiGraph[str]:
    import networkx as nx

    graph: nx.DiGraph[str] = nx.DiGraph()
    graph.add_nodes_from(step.id for step in steps)
    graph.add_edges_from((need, s.id) for s in steps for need in needs_of(s) if need in graph)
    return graph


def _cycles(steps: Sequence[Step]) -> list[str]:
    import networkx as nx

    graph = _graph(steps)
    loops = list(nx.selfloop_edges(graph))
    problems = [f"step {id!r} needs itself, which is a cycle; remove that" for id, _ in loops]
    graph.remove_edges_from(loops)
    # One cycle for each tangle, found in listed order so that the message is always the same.
    tangles = (ids for ids in nx.strongly_connected_components(graph) if len(ids) > 1)
    position = {id: number for number, id in enumerate(graph)}
    for tangle in tangles:
        path: dict[str, None] = {}
        id = min(tangle, key=position.__getitem__)
        while id not in path:
            path[id] = None
            id = next(after for after in graph.successors(id) if after in tangle)
        cycle = [*list(path)[list(path).index(id) :], id]
        shown = " -> ".join(map(repr, cycle))
        problems.append(f"these steps form a cycle: {shown}; remove one of those needs")
    return problems
