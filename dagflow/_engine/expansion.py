"""Brings wired nodes into a run: the first graph, and whatever flows and steps add.

This is the one place outside `_graph` that reads a node's private parts. It does so directly,
since it is on the path of every node.
"""

from __future__ import annotations

import contextvars
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from dagflow._engine.answers import schema_for
from dagflow._engine.by_hand import stand_in
from dagflow._engine.identity import Identity
from dagflow._engine.inline_items import Arrange, as_flow, in_one_graph
from dagflow._engine.labels import labels_of
from dagflow._engine.live_node import LiveNode, Scope, value_of
from dagflow._errors import GraphError
from dagflow._graph.each import Each
from dagflow._graph.helm import find_helm
from dagflow._graph.internal import (
    OpenTurn,
    RecordedCalls,
    open_turns,
    recorded_calls,
    transcript_slot,
)
from dagflow._graph.naming import ids_for, options_of, scope_of
from dagflow._graph.node import Node, as_node, built, fill, next_serial, reachable
from dagflow._graph.spec import Definition, Spec
from dagflow._graph.tasks import Task
from dagflow._history.events import NodeOptions, Row
from dagflow._scheduler import Pool, Worker

if TYPE_CHECKING:
    from dagflow._engine.execution import Execution

UNKNOWN_SECONDS = 1.0  # With no estimates at all, the path with the most hops left goes first.


class TooManyNodes(GraphError):
    pass


class Durations(Protocol):
    """What is known of how long things take. A driver that must be deterministic has none."""

    def expected(self, definition: Definition, name: str) -> float | None: ...

    def observe(self, definition: Definition, name: str, seconds: float) -> None: ...


class Wired(NamedTuple):
    """What a flow returned, that as a node if it holds any, and all the nodes that it built."""

    value: Any
    result: Node[Any] | None
    built: list[Node[Any]]


class Batch(NamedTuple):
    """New nodes in wiring order, the one whose value counts, and those to start beside it."""

    nodes: list[LiveNode]
    result: LiveNode
    beside: list[LiveNode]


_TOP = Scope()


class Expander:
    _item_began = 0

    def __init__(self, execution: Execution, within: Expander | None) -> None:
        """An item of a batch has the workers of the run that it is `within`."""
        self.workers: dict[Definition, Worker] = within.workers if within else {}
        # If wanted: a slot for each agent, in which it leaves its conversation as it goes.
        self.transcripts: dict[str, list[Any]] | None = None
        known: dict[int, LiveNode] = {}  # By serial, so that finished Nodes can be freed.
        self.identity: Identity = Identity(
            lambda node: known.get(node._serial), within.identity if within else None
        )
        self._known, self.execution = known, execution
        self._pools: dict[Definition, Pool] = {}
        self._locks: dict[str, Worker] = within._locks if within else {}
        self._context: contextvars.Context = (
            within._context.copy() if within else contextvars.copy_context()
        )
        self.by_hand: Mapping[str, Any] = execution.settings.values
        self.has_batches = False  # If not, the items of an `each` are ordinary nodes.
        self.arrange_items: Arrange = in_one_graph
        self.has_groups = False  # Whether its driver joins the calls of a task with `batch=`.
        self.scope = _TOP
        self._each: LiveNode | None = None
        self._outer: Mapping[int, Any] = {}  # The values of nodes outside its item, by serial.
        self._since = 0
        self.turns: list[OpenTurn] = []
        self._context.run(open_turns.set, self.turns)
        self.max_nodes: float = execution.settings.max_nodes
        self._durations = execution.durations
        self._recorded = execution.values.recorded

    # The items of a batch

    def wire_item(self, work: Each, item: Any) -> Node[Any]:
        """If a plain function has no graph to give, its flow's node will say why."""
        self._item_began = next_serial()
        if work.is_function:
            with suppress(Exception, SystemExit):
                fn, since = work.fn._definition.fn, self._item_began
                wired = self._wired(work.fn.name, self._context.copy(), fn, [item], {}, since)
                if wired.result is not None:
                    return wired.result
        return self._context.copy().run(work.fn, item)

    def work_inside(self, run: Expander, each: LiveNode, id: str, outer: Mapping[int, Any]) -> None:
        """For the item that `run` has just wired."""
        self._each, self._outer, self._since = each, outer, run._item_began
        self._pools, self.has_groups, self.scope = run._pools, True, Scope(scope_of(id))

    def share(self, run: Expander) -> dict[Worker, Worker]:
        """From now on, use the run's workers. Gives the one that stands for each of its own."""
        if self.workers is run.workers:
            return {}
        seats = {own: run._worker(definition) for definition, own in self.workers.items()}
        seats |= {own: run._locks.setdefault(k, Worker(1)) for k, own in self._locks.items()}
        self.workers, self._locks = run.workers, run._locks
        return seats

    def let_go(self) -> None:
        self._known.clear()
        self.identity._results.clear()
        del self.execution

    def _from_outside(self, node: Node[Any]) -> Node[Any]:
        """A node of the graph around an item runs once for all, and stands in it as its value."""
        if node._serial not in self._outer:
            raise GraphError(
                f"an item uses {node!r}, which was made outside the function that each() calls; "
                "name it in that function itself, or bind it with functools.partial"
            )
        spec, value = Spec("gather", node._spec.name), self._outer[node._serial]
        return self._context.copy().run(Node, spec, (value,))

    # Any graph

    def live_of(self, node: Node[Any]) -> LiveNode:
        return self._known[node._serial]

    def id_of(self, node: Node[Any]) -> str | None:
        return live.id if (live := self._known.get(node._serial)) else None

    def arguments(self, live: LiveNode) -> tuple[list[Any], dict[str, Any]]:
        """A ready node's arguments, with values in place of nodes."""
        node = live.node
        assert node is not None
        if not node._needs:
            return [*node._args], node._kwargs or {}
        known = self._known
        args = [
            value_of(known[arg._serial]) if type(arg) is Node else fill(arg, self._value_of)
            for arg in node._args
        ]
        if not node._kwargs:
            return args, {}
        return args, {name: fill(arg, self._value_of) for name, arg in node._kwargs.items()}

    def _value_of(self, node: Node[Any]) -> Any:
        return value_of(self._known[node._serial])

    def evaluate(
        self, live: LiveNode, fn: Callable[..., Any], calls: RecordedCalls | None
    ) -> Wired:
        """Call a flow, or a step's worker, with the arguments of `live`."""
        args, kwargs = self.arguments(live)
        # The run's own context, not that of whichever task happened to finish last.
        context = self._context.copy()
        if live.spec.definition is not None and live.spec.definition.built_in:
            context.run(find_helm.set, lambda: self.execution.steering.helm_of(live))
        if calls is not None:
            context.run(recorded_calls.set, calls)
        if self.transcripts is not None and live.spec.role == "agent":
            context.run(transcript_slot.set, self.transcripts.setdefault(live.id, []))
        return self._wired(live.spec.name, context, fn, args, kwargs, self._since)

    def _wired(
        self,
        name: str,
        context: contextvars.Context,
        fn: Callable[..., Any],
        args: list[Any],
        kwargs: dict[str, Any],
        since: int,
    ) -> Wired:
        nodes: list[Node[Any]] = []
        context.run(built.set, nodes)
        value = context.run(fn, *args, **kwargs)
        result = as_node(value)
        if nodes:
            reached = () if result is None else reachable(result, self._known, self._room, since)
            if len(reached) <= self._room and (lost := set(nodes).difference(reached)):
                first = min(lost, key=lambda node: node._serial)._spec.name
                raise GraphError(
                    f"flow {name!r} calls {first!r}, but its result does not depend on "
                    "that call, so it would never run; use its value, or wait for it with "
                    "after=[...]"
                )
        return Wired(value, result, nodes)

    @property
    def _room(self) -> float:
        return self.max_nodes - len(self._known)

    def adopt(self, wired: Wired, scope: Scope, builder: LiveNode | None) -> Batch:
        """Take in the nodes that the result needs and the run does not yet have."""
        known, sink = self._known, wired.result
        assert sink is not None
        nodes = reachable(sink, known, self._room, self._since)
        if len(nodes) > self._room:
            raise TooManyNodes(
                f"the run would have over {self.max_nodes:,} nodes; "
                "look for a loop with no end, or raise max_nodes"
            )
        batch = []
        above = builder or self._each
        priority, timeout = (above.priority, above.timeout) if above else (0, None)
        ids = ids_for([node._spec.name for node in nodes], scope.prefix, scope.round)
        for node, id in zip(nodes, ids, strict=True):
            serial = node._serial
            if serial < self._since:
                node = self._from_outside(node)
            elif self.by_hand and id in self.by_hand:
                node = self._context.copy().run(stand_in, node._spec, id, self.by_hand[id])
            elif node._spec.kind == "each" and not self.has_batches:
                node = self._context.copy().run(as_flow, node, self.arrange_items)
            needs, spec = [known[need._serial] for need in node._needs], node._spec
            live = known[serial] = LiveNode(id, node, spec, needs)
            live.builder, live.execution = builder, self.execution
            live.priority = priority if spec.priority is None else spec.priority
            if live.timeout is None:
                live.timeout = timeout
            self._configure(live, node)
            batch.append(live)
        if self._recorded:
            by_library = builder and (
                not builder.spec.definition or builder.spec.definition.built_in
            )
            ours = set(wired.built) if by_library else ()
            for live in batch:
                live.by_user, live.digest = live.node not in ours, None
            self.identity.label(batch)
        return Batch(batch, known[sink._serial], [known[other._serial] for other in sink._starts])

    def rows(self, batch: list[LiveNode]) -> Iterable[Row]:
        if not self._recorded:
            return _Rows(batch)
        labels = labels_of(batch) if len(batch) > 1 else {}
        return [self._recorded_row(live, labels.get(live)) for live in batch]

    def _recorded_row(self, live: LiveNode, argument: str | None) -> Row:
        spec, options = live.spec, _options_of(live)
        if argument:
            options["argument"] = argument
        if spec.after and (after := len(live.needs) - len(self.passed_to(live))):
            options["after"] = after
        if spec.definition and spec.definition.profile:
            options["profile"] = self.identity.profile(spec.definition)
        if spec.hint is not Any and (schema := schema_for(spec.hint)):
            options["schema"] = schema
        needs = [need.id for need in live.needs]
        return Row(live.id, spec.name, live.kind, needs, live.digest, options or None)

    def passed_to(self, live: LiveNode) -> list[LiveNode]:
        """The needs whose values it gets, without those that it only runs `after`."""
        if not live.spec.after:
            return [*live.needs]
        passed: set[LiveNode] = set()
        args, kwargs = live.arguments
        for argument in (*args, *kwargs.values()):
            fill(argument, lambda node: passed.add(self.live_of(node)))
        return [need for need in live.needs if need in passed]

    def _configure(self, live: LiveNode, node: Node[Any]) -> None:
        spec = live.spec
        if (definition := spec.definition) is not None:
            estimate = spec.estimate
            live.estimate = self._expected(definition, spec.name) if estimate is None else estimate
            if spec.kind == "task":
                live.threaded = not definition.is_async
                live.slotless = definition.is_batched and self.has_groups
                if spec.retry is not None:
                    live.retries = spec.retry.times
                if definition.limit is not None:
                    counted = definition.limited_with or definition
                    live.pool = self._pools.setdefault(counted, Pool(definition.limit))
        elif spec.kind == "settle":
            live.quorum, live.early, live.passes = spec.need or 0, spec.early, spec.passes
            live.successes = 0
        elif spec.kind == "part":
            live.position = node._args[1]
        elif spec.kind == "step":
            live.seat = None
            live.untried = tuple((self.seats(spec, w), match) for w, match in spec.candidates)
            times = [self._expected(w._definition, w.name) for w, _ in spec.candidates]
            live.estimate = min(times) if spec.estimate is None else spec.estimate

    def _expected(self, definition: Definition, name: str) -> float:
        seconds = self._durations.expected(definition, name) if self._durations else None
        return UNKNOWN_SECONDS if seconds is None else seconds

    def seats(self, step: Spec, worker: Task[Any]) -> Worker:
        """Where a step waits for this worker."""
        if step.lock is not None:
            return self._locks.setdefault(step.lock, Worker(1))
        return self._worker(worker._definition, worker.name)

    def _worker(self, definition: Definition, name: str = "") -> Worker:
        if definition not in self.workers:
            measured = self._durations and (
                definition.latency or self._durations.expected(definition, name)
            )
            self.workers[definition] = Worker(definition.limit, measured or 0.0)
        return self.workers[definition]


def _options_of(live: LiveNode) -> NodeOptions:
    options = options_of(live.spec)
    if live.spec.undoes is not None:
        options["undoes"] = live.execution.expander.live_of(live.spec.undoes).id
    return options


class _Rows:
    """With no journal, rows are made only if someone looks at the run."""

    def __init__(self, batch: list[LiveNode]) -> None:
        self._batch = batch

    def __iter__(self) -> Iterator[Row]:
        for live in self._batch:
            needs = [need.id for need in live.needs]
            yield Row(live.id, live.spec.name, live.kind, needs, None, _options_of(live))


def scope_for(builder: LiveNode) -> Scope:
    """A flow that comes round again as its own result is a loop, and stays in one scope."""
    spec, outer = builder.spec, builder.scope
    if spec.definition is None:  # A step: each worker that it tries is a round.
        return Scope(scope_of(builder.id), builder.attempt, builder.id)
    key = spec.definition.key
    if outer is None or spec.role:
        return Scope(scope_of(builder.id), 1, builder.id, frozenset([key]))
    if key in outer.chain:
        return outer._replace(round=outer.round + 1)
    return Scope(scope_of(builder.id), 1, builder.id, outer.chain | {key})
