"""Brings wired nodes into a run: the first graph, and whatever flows and steps add."""

from __future__ import annotations

import contextvars
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Protocol

from dagflow._engine.live_node import LiveNode, Scope
from dagflow._errors import GraphError
from dagflow._graph.naming import ids_for, options_of, reachable, scope_of
from dagflow._graph.node import Node, as_node, built
from dagflow._graph.spec import Definition, Spec
from dagflow._history.records import Row
from dagflow._scheduler import Pool, Worker
from dagflow._values.fingerprint import Fingerprint

UNKNOWN_SECONDS = 1.0  # With no estimates at all, the path with the most hops left goes first.


class TooManyNodes(GraphError):
    pass


class Durations(Protocol):
    """What is known of how long things take. A driver that must be deterministic has none."""

    def expected(self, definition: Definition, name: str) -> float | None: ...

    def observe(self, definition: Definition, name: str, seconds: float) -> None: ...


class Expander:
    def __init__(self, max_nodes: int, durations: Durations | None, *, digests: bool) -> None:
        self.known: dict[int, LiveNode] = {}  # By serial, so that finished Nodes can be freed.
        self.workers: dict[Definition, Worker] = {}
        self._pools: dict[Definition, Pool] = {}
        self._context = contextvars.copy_context()
        self._max_nodes = max_nodes
        self._durations = durations
        self._printer = Fingerprint(self._id_of) if digests else None

    def evaluate(
        self, name: str, fn: Callable[..., Any], args: list[Any], kwargs: dict[str, Any]
    ) -> tuple[Any, Node[Any] | None]:
        """Call a flow. Gives what it returned, and that as a node if it holds any."""
        nodes: list[Node[Any]] = []
        # The run's own context, not that of whichever task happened to finish last.
        context = self._context.copy()
        context.run(built.set, nodes)
        value = context.run(fn, *args, **kwargs)
        result = as_node(value)
        if nodes:
            reached = () if result is None else reachable(result, self.known, self._room)
            if len(reached) <= self._room and (lost := set(nodes).difference(reached)):
                first = min(lost, key=lambda node: node._serial)._spec.name
                raise GraphError(
                    f"flow {name!r} calls {first!r}, but its result does not depend on that call, "
                    "so it would never run; use its value, or wait for it with after=[...]"
                )
        return value, result

    @property
    def _room(self) -> int:
        return self._max_nodes - len(self.known)

    def adopt(
        self, sink: Node[Any], scope: Scope, maker: LiveNode | None
    ) -> tuple[list[LiveNode], Iterable[Row]]:
        """The nodes that `sink` needs and the run does not yet have, in wiring order."""
        known = self.known
        nodes = reachable(sink, known, self._room)
        if len(nodes) > self._room:
            raise TooManyNodes(
                f"the run would have over {self._max_nodes:,} nodes; "
                "look for a loop with no end, or raise max_nodes"
            )
        batch = []
        priority, timeout = (maker.priority, maker.timeout) if maker else (0, None)
        for node, id in zip(nodes, ids_for(nodes, scope.prefix, scope.round), strict=True):
            needs = [known[need._serial] for need in node._needs]
            live = known[node._serial] = LiveNode(id, node, needs)
            spec = live.spec
            live.priority = priority if spec.priority is None else spec.priority
            if live.timeout is None:
                live.timeout = timeout
            self._configure(live, node)
            batch.append(live)
        if self._printer is None:
            return batch, _Rows(batch)
        digests = [self._printer.digest(self._literals(node)) for node in nodes]
        return batch, [*map(_row, batch, digests)]

    def _configure(self, live: LiveNode, node: Node[Any]) -> None:
        spec = live.spec
        if (definition := spec.definition) is not None:
            estimate = spec.estimate
            live.estimate = self._expected(definition, spec.name) if estimate is None else estimate
            if spec.kind == "task":
                live.threaded = not definition.is_async
                if spec.retry is not None:
                    live.retries = spec.retry.times
                if definition.limit is not None:
                    live.pool = self._pools.setdefault(definition, Pool(definition.limit))
        elif spec.kind == "settle":
            live.quorum, live.early, live.strict = spec.need or 0, spec.early, spec.strict
            live.successes = 0
        elif spec.kind == "part":
            live.quorum = node._args[1]
        elif spec.kind == "step":
            live.seat = None
            live.untried = tuple((self._worker(w._spec), match) for w, match in spec.candidates)
            times = [self._expected(w._definition, w.name) for w, _ in spec.candidates]
            live.estimate = min(times) if spec.estimate is None else spec.estimate

    def _expected(self, definition: Definition, name: str) -> float:
        seconds = self._durations.expected(definition, name) if self._durations else None
        return UNKNOWN_SECONDS if seconds is None else seconds

    def _worker(self, spec: Spec) -> Worker:
        definition = spec.definition
        assert definition is not None
        if definition not in self.workers:
            measured = self._durations and (
                definition.latency or self._durations.expected(definition, spec.name)
            )
            self.workers[definition] = Worker(definition.limit, measured or 0.0)
        return self.workers[definition]

    def digest(self, value: Any) -> str | None:
        return self._printer.digest(value) if self._printer else None

    def _id_of(self, node: Node[Any]) -> str:
        live = self.known.get(node._serial)
        return "" if live is None else live.id

    @staticmethod
    def _literals(node: Node[Any]) -> Any:
        spec = node._spec
        if spec.kind == "settle":
            return (spec.need, spec.early, spec.strict)
        # Under another name, a different function would pass for the same node.
        function = getattr(spec.definition and spec.definition.fn, "__name__", None)
        return (function, *node._args, *sorted((node._kwargs or {}).items()))


def _row(live: LiveNode, digest: str | None = None) -> Row:
    needs = [need.id for need in live.needs]
    return (live.id, live.spec.name, live.kind, needs, digest, options_of(live.spec))


class _Rows:
    """With no journal, rows are made only if someone looks at the run."""

    def __init__(self, batch: list[LiveNode]) -> None:
        self._batch = batch

    def __iter__(self) -> Iterator[Row]:
        return map(_row, self._batch)


def scope_for(maker: LiveNode) -> Scope:
    """A flow that comes round again as its own result is a loop, and stays in one scope."""
    spec, outer = maker.spec, maker.scope
    if spec.definition is None:  # A step: each worker that it tries is a round.
        return Scope(scope_of(maker.id), maker.attempt, maker.id)
    key = spec.definition.key
    if outer is None or (spec.metadata and "role" in spec.metadata):
        return Scope(scope_of(maker.id), 1, maker.id, frozenset([key]))
    if key in outer.chain:
        return outer._replace(round=outer.round + 1)
    return Scope(scope_of(maker.id), 1, maker.id, outer.chain | {key})
