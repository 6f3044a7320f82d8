"""The nodes of a run that wait, and what ends each wait: an answer, a signal or a deadline.

Only the run's one owner calls this, so a deadline that races an answer has one winner. What counts
is when the answer or signal was sent, not when the run next woke up to read it.
"""

from __future__ import annotations

import heapq
import math
from datetime import datetime
from typing import TYPE_CHECKING, Any

from dagflow._engine import answers, faults
from dagflow._engine.answers import Inbox, misfit
from dagflow._engine.live_node import LiveNode, value_of
from dagflow._errors import DagflowError, GraphError, Rejected
from dagflow._history.events import ABSENT, Begun, Box, Decided, Received, Refused, by_whom
from dagflow._values import codec

if TYPE_CHECKING:
    from dagflow._engine.execution import Execution


class Waits:
    def __init__(self, execution: Execution) -> None:
        self.nodes: dict[str, LiveNode] = {}
        self.deadlines: dict[LiveNode, float] = {}
        self.inbox = Inbox()
        # The recorded waits of items that their batches have yet to come to, each with its batch.
        self.expected: dict[str, str] = {}
        self._execution = execution
        self._by_deadline: list[tuple[float, int, LiveNode]] = []  # Some are out of date.
        self._listeners: dict[str, dict[LiveNode, None]] = {}  # By signal, longest waiting first.
        self._unmatched: dict[str, None] = {}  # Names with a new signal or a new listener.
        self._lapsed: dict[str, LiveNode] = {}  # By signal: its latest listener, if that timed out.

    @property
    def questions(self) -> list[str]:
        """The approvals that wait."""
        return [id for id, live in self.nodes.items() if live.kind == "approval"]

    def begin(self, live: LiveNode, value: Any) -> Begun:
        """The node's inputs are ready. Gives the data of its `waiting` event."""
        values, data = self._execution.values, Begun()
        if live.kind == "signal":
            self._listeners.setdefault(live.spec.name, {})[live] = None
            self._lapsed.pop(live.spec.name, None)
            self._unmatched[live.spec.name] = None
        elif (source := answers.source_of(live)) and isinstance(source.value, Box):
            live.value, data["from"] = source.value, source.id
        else:
            live.value = values.shown(live, value)
        if live.kind == "approval":
            data["question"] = live.spec.question
            if values.recorded:
                data["schema"] = answers.schema_of(live, value)
        self.nodes[live.id] = live
        self.expected.pop(live.id, None)
        if (deadline := _deadline_of(live, self._execution.clock())) is not None:
            self.set_deadline(live, deadline)
            data["deadline"] = deadline
        return data

    def adopt(self, live: LiveNode, deadline: float | None) -> bool:
        """Take over the wait of an item that has been resumed. True if it was expected."""
        self.nodes[live.id] = live
        self.set_deadline(live, deadline)
        if live.kind == "signal":
            self._listeners.setdefault(live.spec.name, {})[live] = None
            self._unmatched[live.spec.name] = None
        return self.expected.pop(live.id, None) is not None

    def forget(self, batch: str) -> None:
        """It has read all its items, or has been cancelled."""
        for id in [id for id, own in self.expected.items() if own == batch]:
            del self.expected[id]
            self._execution.log.append(
                self._execution.clock(), "cancelled", id, 0, {"batch": batch}
            )

    def end(self, live: LiveNode, *, timed_out: bool) -> None:
        if timed_out and live.kind == "signal":
            self._lapsed[live.spec.name] = live
        self.nodes.pop(live.id, None)
        self.deadlines.pop(live, None)
        self._listeners.get(live.spec.name, {}).pop(live, None)

    # Deadlines

    def set_deadline(self, live: LiveNode, deadline: float | None) -> None:
        self.deadlines.pop(live, None)
        if deadline is not None:
            self.deadlines[live] = deadline
            heapq.heappush(self._by_deadline, (deadline, live.index, live))

    def next_deadline(self) -> float | None:
        heap = self._by_deadline
        while heap and self.deadlines.get(heap[0][2]) != heap[0][0]:
            heapq.heappop(heap)
        return heap[0][0] if heap else None

    def expire(self, now: float) -> None:
        """End the waits whose deadlines are `now` or earlier, the earliest first."""
        self.deliver()
        while (deadline := self.next_deadline()) is not None and deadline <= now:
            live = self._by_deadline[0][2]
            if live.kind == "delay":
                live.execution.succeed(live, live.value, {"from": live.id})
            else:
                live.execution.raised(live, faults.wait_timeout(live))
            self.deliver()

    # Approvals

    def decide(self, id: str, decision: answers.Decision, sent: float | None = None) -> None:
        """Raises `GraphError`, and changes nothing, if the answer is late or its edit is bad.

        With no `sent`, whoever took the answer has found it to be in time.
        """
        if (live := self.nodes.get(id)) is None or live.kind != "approval":
            raise GraphError(f"{id!r} is not waiting for approval")
        execution = live.execution
        if sent is not None and sent >= self.deadlines.get(live, math.inf):
            raise answers.too_late(id)
        edited = decision.approved and decision.value is not ABSENT
        held = live.value
        if edited:
            edit, hint = answers.validated(live, value_of(live), decision.value)
            held = execution.values.exact(live, edit, hint)
        decided = Decided(approved=decision.approved, edited=edited) | by_whom(decision.by)
        execution.emit(
            "decided", live, decided | {"key": decision.key} if decision.key else decided
        )
        if decision.approved:
            execution.succeed(live, held, {"edited": True} if edited else {"from": id})
        else:
            execution.raised(live, Rejected(decision.reason or "no reason was given"))

    # Signals

    def send(self, signal: Received) -> None:
        """Raises `GraphError`, and changes nothing, if the run cannot take this signal."""
        if self.inbox.has_had(signal):
            return
        self.inbox.check_room(signal, self._execution.status)
        if signal["signal"] == answers.STEER:
            return self._steer(signal)
        name, nodes = signal["signal"], self._execution.scheduler.vertices
        namesakes = (n for n in reversed(nodes) if n.kind == "signal" and n.spec.name == name)
        if (latest := self._addressee(signal) or next(namesakes, None)) is not None:
            self._value_for(latest, signal)
        self.receive(signal)

    def receive(self, signal: Received) -> None:
        """For a signal whose sender has been told that it was accepted."""
        if self.inbox.has_had(signal):
            return
        try:
            if signal["signal"] == answers.STEER:
                return self._steer(signal)
            self._addressee(signal)
        except GraphError as refusal:
            return self._refuse(signal, refusal)
        self._execution.emit("received", None, signal)
        self.inbox.add(signal)
        self._unmatched[signal["signal"]] = None
        self.deliver()

    def _steer(self, signal: Received) -> None:
        if not (isinstance(text := signal["value"], str) and text.strip()):
            raise GraphError("an instruction is text that says what to change")
        self._execution.steering.take(signal)
        self.inbox.note(answers.STEER, signal["key"])

    def deliver(self) -> bool:
        """Give signals to the nodes that wait for them. False if there was none to give."""
        delivered = False
        while self._unmatched:
            name, _ = self._unmatched.popitem()
            while (signal := self.inbox.first(name)) and self._listeners.get(name):
                self._give(signal)
                delivered = True
        return delivered

    def _addressee(self, signal: Received) -> LiveNode | None:
        listeners, lapsed = (
            self._listeners.get(signal["signal"], {}),
            self._lapsed.get(signal["signal"]),
        )
        if (named := self.nodes.get(signal.get("to", ""))) in listeners:
            listeners = {named: None}
        deadlines = {live.id: self.deadlines.get(live, math.inf) for live in listeners}
        id = answers.addressee(signal, deadlines, lapsed.id if lapsed else None)
        return None if id is None else self.nodes[id]

    def _give(self, signal: Received) -> None:
        name = signal["signal"]
        self.inbox.take(name)
        live = next(iter(self._listeners[name]))
        try:
            live = self._addressee(signal) or live
            held = self._value_for(live, signal)
        except DagflowError as refusal:  # It came before its node did. That node waits on.
            live.execution.emit("taken", live, {"signal": name, "key": signal["key"]})
            return self._refuse(signal, refusal, live)
        live.execution.emit("taken", live, {"signal": name, "key": signal["key"]})
        live.execution.succeed(live, held)

    def _refuse(self, signal: Received, why: Exception, live: LiveNode | None = None) -> None:
        name, key = signal["signal"], signal["key"]
        live = live or next(iter(self._listeners.get(name, ())), self._lapsed.get(name))
        self.inbox.free(name, key)
        data = Refused(problem=str(why), signal=name, key=key)
        live = live if live and not (live.over and live.execution is not self._execution) else None
        live = live or self._execution.sink
        live.execution.emit("refused", live, data)

    def _value_for(self, live: LiveNode, signal: Received) -> Any:
        hint, text = live.spec.hint, codec.dumps([signal["value"]])
        try:
            (value,) = codec.loads(text) if hint is Any else codec.adapter(hint).validate_json(text)
        except Exception as error:  # Validators are the user's code.
            raise misfit(live.spec.name, answers.problems_in(error)) from None
        return self._execution.values.exact(live, value, hint)


def _deadline_of(live: LiveNode, now: float) -> float | None:
    options = live.spec.metadata or {}
    if "until" in options:
        return max(datetime.fromisoformat(options["until"]).timestamp(), now)
    seconds: float | None = options.get("seconds", options.get("timeout"))
    return None if seconds is None else now + seconds
