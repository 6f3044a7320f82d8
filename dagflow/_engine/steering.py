"""The run's side of each team's `Helm`: instructions, watches that end early, and dropped steps."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from dagflow._engine.answers import has_finished
from dagflow._engine.expansion import Batch
from dagflow._engine.live_node import LiveNode, Scope, outcome_of
from dagflow._errors import GraphError
from dagflow._graph.helm import Helm
from dagflow._graph.naming import unused_id
from dagflow._graph.node import Node
from dagflow._graph.primitives import Outcome
from dagflow._history.events import Ended, Received, by_whom
from dagflow._history.records import FINISHED, NodeRecord
from dagflow._scheduler import State

if TYPE_CHECKING:
    from dagflow._engine.execution import Execution


def team_to_steer(records: Iterable[NodeRecord], named: str | None) -> str:
    """The named team, or else the only unfinished one that is in no other."""
    teams = {record.id: record for record in records if record.metadata.get("role") == "team"}
    if named is None:
        going = [id for id, team in teams.items() if team.status not in FINISHED]
        outer = [id for id in going if not any(id.startswith(f"{other}/") for other in going)]
        if len(outer) > 1:
            raise GraphError(f"several teams are at work; name one of: {', '.join(outer[:10])}")
        named = next(iter(outer or teams), None)
    if named not in teams:
        found = f"its teams are: {', '.join([*teams][:10])}" if teams else "it has none so far"
        raise GraphError(f"only a team of the run can be steered; {found}")
    if teams[named].status in FINISHED:
        raise has_finished(named)
    return named


def _is_team(live: LiveNode) -> bool:
    """By its metadata, since a cluster is sent no other trace of a role that a call was given."""
    return (live.spec.metadata or {}).get("role") == "team"


class Steering:
    def __init__(self, execution: Execution) -> None:
        self.watched: dict[LiveNode, tuple[LiveNode, int]] = {}  # Each with its watch and place.
        self.endings: dict[LiveNode, Ended] = {}  # What the end of a node is to say.
        self._execution = execution
        self._helms: dict[LiveNode, Helm] = {}
        self._watches: dict[Helm, LiveNode] = {}
        self._homes: dict[Helm, tuple[Scope, set[str], dict[str, int]]] = {}

    def helm_of(self, live: LiveNode) -> Helm:
        while not _is_team(live) and live.builder is not None:
            live = live.builder
        if live not in self._helms:
            self._helms[live] = Helm(self._outcome_of, is_eager=self._execution.format >= 3)
        return self._helms[live]

    def _outcome_of(self, node: Node[Any]) -> Outcome[Any]:
        expander = self._execution.expander
        return (
            outcome_of(expander.live_of(node)) if expander.id_of(node) else Outcome("", "pending")
        )

    # Instructions

    def take(self, signal: Received) -> None:
        """Raises `GraphError`, and changes nothing, if it is too late."""
        id, vertices = signal.get("to", ""), self._execution.scheduler.vertices
        team = next((n for n in vertices if n.id == id and _is_team(n)), None)
        if team is None or team.over or self.helm_of(team).has_answered:
            raise has_finished(id)
        data: Any = {"text": signal["value"], "key": signal["key"]}
        self._execution.emit("steered", team, data | by_whom(signal.get("by")))
        self.tell(team, signal["value"])

    def tell(self, team: LiveNode, instruction: str) -> None:
        helm = self.helm_of(team)
        helm.instructions.append(instruction)
        if helm in self._watches:
            self._end_early(self._watches[helm], [])
            self._execution._drain()

    # What a team's flows build

    def scope_of(self, helm: Helm) -> Scope:
        return self._homes[helm][0]

    def place(self, builder: LiveNode | None, batch: Batch, scope: Scope) -> None:
        if builder is not None and (helm := builder.spec.helm) is not None:
            _, taken, counts = self._homes[helm]
            for live in batch.nodes:
                live.id = unused_id(live.id, taken, counts)
                taken.add(live.id)
        for helm in {live.spec.helm for live in batch.nodes} - {None, *self._homes}:
            home = Scope(scope.prefix, 1, scope.parent)
            self._homes[helm] = home, {live.id for live in batch.nodes}, {}  # type: ignore[index]

    def follow(self, builder: LiveNode, batch: Batch) -> None:
        """The batch has been added to the schedule."""
        execution = self._execution
        if (helm := builder.spec.helm) is not None and helm.to_drop:
            dropped, helm.to_drop = [*map(execution.expander.live_of, helm.to_drop)], []
            for live in execution.scheduler.drop(dropped):
                self.endings[live] = {"reason": "dropped"}
        for live in batch.nodes:
            if (watch := live.spec.watch) is None or (helm := live.spec.helm) is None:
                continue
            if watch.alarm is not None:
                self._keep_values(live)
            if helm.is_eager:
                self._watches[helm] = live
                if watch.is_due:
                    self._end_early(live, [])
                elif watch.alarm is not None:
                    places = enumerate(live.needs)
                    self.watched |= {need: (live, at) for at, need in places if not need.over}

    def ended(self, member: LiveNode) -> None:
        live, position = self.watched.pop(member)
        watch = live.spec.watch
        if not live.over and watch and watch.alarm and watch.alarm(position):
            self._end_early(live, [member.id])

    def _end_early(self, watch: LiveNode, because: list[str]) -> None:
        if not watch.over:
            self.endings.setdefault(watch, {"because": because})
        if watch.state == State.BLOCKED:
            self._keep_values(watch)
            self._execution.scheduler.succeed(watch)

    def _keep_values(self, watch: LiveNode) -> None:
        """A later step may need any of them."""
        for need in watch.needs:
            need.holders += 1
