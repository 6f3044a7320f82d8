"""Picks a run's answer out of its tokens, while that is being written.

A chat cannot take text back. So only a model call whose reply will be the answer is followed:
that of the served agent or of the served team's aggregator, and only if no tool call, check,
repair or hedge can replace the reply.
"""

from __future__ import annotations

import re
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from typing import Any

from dagflow._agents.agent import replies_are_final
from dagflow._graph import Task
from dagflow._history.records import NodeRecord
from dagflow._runs.run import folded
from dagflow._teams.coverage import answer_in
from dagflow._teams.team import Team, supervisors_of
from dagflow.cluster._service.following import event_pages
from dagflow.cluster._service.runs import Runs

_THINKING = "<think"
_HALF_A_CHARACTER = re.compile("[\ud800-\udfff]")


async def answer_so_far(runs: Runs, id: str, worker: Task[Any]) -> AsyncGenerator[str, None]:
    """The text of the latest attempt at the answer, each time that it has grown."""
    is_team = isinstance(worker, Team)
    writer = supervisors_of(worker)[1] if isinstance(worker, Team) else worker
    if runs.cluster is not None or not replies_are_final(writer):
        return

    def look_up(node: str) -> bool:
        with folded(runs.get(id)) as fold:
            return node in fold.nodes and _writes_answer(fold.nodes, node, is_team)

    writes: dict[str, bool] = {}
    writing, text, seq = None, "", 0
    async with aclosing(event_pages(runs, id, 0)) as pages:
        async for page in pages:
            before = text
            for entry in page:
                if entry.seq != (seq := seq + 1):  # Another replica's tokens are gone.
                    return
                node, kind = entry.node, entry.kind
                if kind == "token" and node is not None:
                    if node not in writes:
                        writes[node] = await runs.in_thread(look_up, node)
                    if writes[node]:
                        text = (text if node == writing else "") + entry.public_data()["text"]
                        writing = node
                elif node == writing and kind in ("started", "retrying", "failed"):
                    text = ""
            shown = answer_in(text) if is_team else text
            if text != before and _is_fit_to_show(shown):
                yield shown


def _writes_answer(nodes: Mapping[str, NodeRecord], id: str, is_team: bool) -> bool:
    around = []
    while (parent := nodes[id].parent) is not None:
        around.append(
            "step" if nodes[parent].kind == "step" else nodes[parent].metadata.get("role")
        )
        id = parent
    if not is_team:
        return around == ["agent"]
    return around[:1] == ["agent"] and [*filter(None, around[1:])] == ["aggregate", "team"]


def _is_fit_to_show(text: str) -> bool:
    """A model's reply may yet lose its reasoning, be refused as blank, or have halves joined."""
    may_be_thinking = _THINKING.startswith(text.lstrip()[: len(_THINKING)])
    return not (may_be_thinking or _HALF_A_CHARACTER.search(text))
