"""A node of a run in progress, and how its value is held: as it is, or encoded for a journal."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from dagflow._errors import GraphError
from dagflow._graph.node import Node, arguments_of
from dagflow._graph.primitives import Outcome
from dagflow._graph.spec import Definition, Spec
from dagflow._history.events import ABSENT, Box, ErrorData
from dagflow._history.records import Failure, NodeStatus
from dagflow._journal.store import Stored
from dagflow._same_call.parts import Arguments
from dagflow._scheduler import State, Vertex
from dagflow._values import codec
from dagflow._values.files import parts_of

if TYPE_CHECKING:
    from dagflow._engine.execution import Execution

STATUS: dict[int, NodeStatus] = {
    State.SUCCEEDED: "succeeded",
    State.FAILED: "failed",
    State.SKIPPED: "skipped",
    State.CANCELLED: "cancelled",
}


class Scope(NamedTuple):
    """Where a flow puts the nodes that it builds."""

    prefix: str = ""
    round: int = 1
    parent: str | None = None
    chain: frozenset[str] = frozenset()  # The flows that led here, each the last one's result.


class LiveNode(Vertex):
    __slots__ = (
        "attempt",
        "began",
        "beside",
        "builder",
        "by_user",
        "digest",
        "error",
        "exception",
        "execution",
        "items",
        "node",
        "over",
        "scope",
        "spec",
        "timeout",
        "value",
    )

    execution: Execution  # The run's, or that of the item which it is in.
    builder: LiveNode | None  # The flow or step that built it.
    beside: list[LiveNode]  # On a flow: what it started beside its result, if anything.
    # Set only in a run that is recorded.
    by_user: bool  # Whether the user's code wrote this call, and not a flow of the library's.
    digest: str | None
    # Set where a failure begins.
    error: ErrorData
    exception: BaseException | None
    items: list[Any]  # What a task has published.

    def __init__(self, id: str, node: Node[Any], spec: Spec, needs: Sequence[LiveNode]) -> None:
        Vertex.__init__(self, id, spec.kind, needs)
        self.spec = spec
        self.node: Node[Any] | None = node  # Dropped when done with, to free its arguments.
        self.timeout = spec.timeout
        self.value: Any = None
        self.attempt = 0
        self.began: float | None = None
        self.scope: Scope | None = None  # On a flow's result: that flow's scope.
        self.over = False  # Its end has been recorded.

    @property
    def arguments(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """As they were wired, with nodes in them."""
        assert self.node is not None
        return arguments_of(self.node)


class Values:
    """With no journal, objects pass untouched."""

    recorded = False

    def __init__(self, *, keep: bool = True) -> None:
        self.frees = not keep

    def exact(self, live: LiveNode, value: Any, hint: Any = ABSENT) -> Any:
        """A task's result or a person's edit. `hint` replaces the task's annotation."""
        return Box(value) if self.frees else value

    def shown(self, live: LiveNode, value: Any) -> Any:
        """A value that resuming computes again."""
        return Box(value) if self.frees else value

    def restored(self, live: LiveNode, held: Any, hint: Any = ABSENT) -> Any:
        """What `exact` gave, as it comes back from the log."""
        return held

    def copied(self, live: LiveNode, held: Any) -> Any:
        """Another node's recorded value, to record again: its own run may be deleted."""
        return Box(held.get()) if self.frees and isinstance(held, Box) else held


class Watched(Box):
    """An object that is passed untouched, with its digest as it was made."""

    __slots__ = ("_digest",)

    def __init__(self, value: Any) -> None:
        super().__init__(value)
        self._digest = Arguments().digest(value)[0]

    def read(self) -> str:
        return self._digest

    @property
    def has_changed(self) -> bool:
        kinds = {*map(type, parts_of(self.value))}
        return (
            any(map(_is_defined_again, kinds)) or Arguments().digest(self.value)[0] != self._digest
        )


def _is_defined_again(kind: type) -> bool:
    """Then an old object would fail `isinstance`."""
    return (
        vars(sys.modules["__main__"]).get(kind.__qualname__, kind) is not kind
        and kind.__module__ == "__main__"
    )


class WatchedValues(Values):
    """With no journal, for a run whose results another may take."""

    recorded = True

    def exact(self, live: LiveNode, value: Any, hint: Any = ABSENT) -> Watched:
        return Watched(value)

    def shown(self, live: LiveNode, value: Any) -> Box:
        return Box(value)


class RecordedValues(Values):
    recorded = True

    def __init__(self) -> None:
        super().__init__(keep=False)
        self._hints: dict[Definition, _Hint] = {}

    def _hint(self, live: LiveNode, hint: Any) -> _Hint:
        definition = live.spec.definition
        if hint is not ABSENT or definition is None:
            return _Hint(None, hint)
        if definition not in self._hints:
            self._hints[definition] = _Hint(definition)
        return self._hints[definition]

    def exact(self, live: LiveNode, value: Any, hint: Any = ABSENT) -> Stored:
        resolve = self._hint(live, hint)
        stored = Stored(live.id, *codec.encode(value, resolve, live.id))
        stored.hint = resolve
        return stored

    def shown(self, live: LiveNode, value: Any) -> Stored:
        return Stored(live.id, b"s" + codec.dumps(codec.showable(value)), value)

    def restored(self, live: LiveNode, held: Stored, hint: Any = ABSENT) -> Stored:
        held.hint = self._hint(live, hint)
        held.value, held.users = ABSENT, 0
        return held

    def copied(self, live: LiveNode, held: Stored) -> Stored:
        return Stored(live.id, held.read())


class _Hint:
    """An annotation, resolved only if a value is not plain JSON."""

    __slots__ = ("_definition", "_hint")

    def __init__(self, definition: Definition | None, hint: Any = ABSENT) -> None:
        self._definition = definition
        self._hint = hint

    def __call__(self) -> Any:
        if self._hint is ABSENT and self._definition is not None:
            self._hint = codec.return_hint(self._definition.fn)
        return self._hint


def value_of(live: LiveNode) -> Any:
    value = live.value
    if not isinstance(value, Box):
        return value
    value = value.get()
    if value is ABSENT:
        raise GraphError(
            f"the value of {live.id!r} was freed before a flow referred to it; "
            "pass it to that flow as an argument, or leave keep_values on"
        )
    return value


def outcome_of(live: LiveNode) -> Outcome[Any]:
    if live.state == State.CANCELLED:
        return Outcome(live.id, "cancelled")
    if not live.over:  # Whether it had started depends on slots, so a resume may differ.
        return Outcome(live.id, "pending")
    if live.state == State.SUCCEEDED:
        return Outcome(live.id, "succeeded", value_of(live))
    return Outcome(live.id, STATUS[live.state], None, Failure(**live.cause.error))
