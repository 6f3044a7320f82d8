"""Gives a run the results of work that another run, or its own earlier graph, has done.

When a node becomes ready, it takes the result of its counterpart or, failing that, of any recorded
node with its name and the same argument values. Each recorded node serves once. If that node had
not finished, the new one takes over its idempotency key instead.
"""

from __future__ import annotations

import heapq
from collections import defaultdict, deque
from collections.abc import Collection
from itertools import islice

from dagflow._engine.execution import Execution
from dagflow._engine.expansion import Batch
from dagflow._engine.identity import idempotency_key, is_exact
from dagflow._engine.live_node import LiveNode, Watched, value_of
from dagflow._engine.record import WORK, Record
from dagflow._history.events import Ended, Entry
from dagflow._resume.matching import Comparison
from dagflow._resume.replay import tell
from dagflow._scheduler import State

_MOST_TRIED = 50  # Recorded calls that look like a node, and differ only in their objects.
_OF_A_CALL = ("code", "deps", "objects", "left", "unsettled")


class Reuse(Comparison):
    """`offered` are the recorded nodes that may serve, and `redo` those whose work is done anew.

    A run's own work is history, and stands whatever has changed around it. With `same_call`, a
    result is taken only if a fresh call would give it. `retry` says that every failure runs again,
    or if it is None, that none does.
    """

    def __init__(
        self,
        record: Record,
        execution: Execution,
        offered: Collection[str],
        *,
        redo: Collection[str] = (),
        same_call: bool,
        is_own: bool,
        retry: bool | None = False,
    ) -> None:
        super().__init__(record, execution)
        self.taken: set[str] = set()  # The recorded nodes whose results have been taken.
        self._used: set[str] = set()
        self._offered, self._redo, self._is_own = offered, redo, is_own
        self._calls = execution.calls if same_call else None
        self._to_retry = record.failures_to_retry(every=bool(retry))
        if retry is None:
            errors = {id: record.ends[id].data.get("error") for id in self._to_retry}
            self._to_retry = {id for id, e in errors.items() if e and e["code"] == "over_budget"}
        self._names = {row.name for row in record.rows.values()}
        self._doubts: dict[LiveNode, str] = {}  # Why a node is not the call that it looks like.
        self._sources: dict[LiveNode, str] = {}
        self._reused: set[LiveNode] = set()
        self._anew: set[LiveNode] = set()  # Work that ran, and the flows that it is a part of.
        self._due: list[tuple[int, int, LiveNode]] = []  # In the recorded order, for quorums.
        self._by_inputs: dict[tuple[str | None, ...], deque[str]] = defaultdict(deque)
        for id, row in record.rows.items():
            if id in offered and (id in record.begun or id in record.ends):
                self._by_inputs[row.name, row.kind, record.inputs(id)].append(id)

    def may_use_cache(self, task: LiveNode) -> bool:
        return self._sources.get(task) not in self._redo

    # Finding the same work

    def adopted(self, builder: LiveNode | None, batch: Batch) -> None:
        trusted = True
        if builder and not (builder.spec.definition and not builder.spec.definition.built_in):
            trusted = self._source(builder) is not None and not self._follows_new_work(builder)
            if trusted and (aspects := self.changed_aspects(builder)):
                trusted, self._doubts[builder] = False, f"its {' and '.join(aspects)} changed"
            if not trusted and (doubt := self._doubts.get(builder)):
                self._doubts |= dict.fromkeys(batch.nodes, doubt)
        expansion = self.expansion_of(builder)
        rows = [r for r in expansion.data["nodes"] if r.id in self._offered] if expansion else []
        self.pair(rows, batch.nodes, trusted=trusted)

    def _source(self, live: LiveNode) -> str | None:
        """The recorded node that did the same work as this ready one."""
        if live in self._sources:
            return self._sources[live]
        id = self.counterparts.get(live)
        if (
            id is None
            or id in self._used
            or not (self.has_same_inputs(live) and self._fits(live, id))
        ):
            if (id := self._search(live)) is None:
                return None
            self.counterparts[live] = id
            self.maybe_changed.discard(live)
        self._used.add(id)
        self._sources[live] = id
        return id

    def _search(self, live: LiveNode) -> str | None:
        inputs = self.execution.expander.identity.inputs(live)
        key = live.spec.name, live.kind, inputs
        is_known = is_exact(inputs) or (inputs is not None and self._calls is not None)
        ids = self._by_inputs.get(key) if is_known else None
        while ids and ids[0] in self._used:
            ids.popleft()
        free = islice((id for id in ids or () if id not in self._used), _MOST_TRIED)
        sure = (id for id in free if is_exact(inputs) or "objects" in self.record.call(id))
        return next((id for id in sure if self._fits(live, id)), None)

    def _fits(self, live: LiveNode, id: str) -> bool:
        """A model's reply is only for that model, and an answer only for its question."""
        if self._calls and (why := self._calls.change(live, self.record, id)):
            self._doubts.setdefault(live, why)
            return False
        spec = live.spec
        recorded = (self.record.rows[id].options or {}).get("metadata", {})
        if live.kind == "approval":
            return bool(recorded.get("question") == spec.question)
        asks_model = live.kind == "task" and spec.role in ("model", "planner")
        return not asks_model or recorded.get("model") == (spec.metadata or {}).get("model")

    # Taking its result

    def ready(self, live: LiveNode) -> None:
        if live.kind == "each":
            return self._lend_items(live)
        if live.kind in WORK and live in self._sources:  # It is being tried again.
            return
        if (id := self._source(live)) is None or id not in self._offered:
            if live.spec.name in self._names:
                self._explain(live, self._doubts.pop(live, "its arguments changed"))
        elif id in self._redo:
            self._explain(live, "redo names it")
        elif fact := self._fact(live, id):
            if live.kind != "step" and self._follows_new_work(live):
                self._explain(live, "it follows work that ran again")
            else:
                heapq.heappush(self._due, (fact.seq, live.index, live))
        elif live.kind == "task" and (begun := self.record.begun.get(id)):
            key = begun.data.get("key") or idempotency_key(self.record.salt, id)
            self.execution.keys[live.id] = key

    def _lend_items(self, live: LiveNode) -> None:
        """Each item is compared by itself, so any batch of this name can lend some."""
        rows = (row for row in self.record.rows.values() if row.kind == "each")
        ids = [r.id for r in rows if r.name == live.spec.name and r.id in self._offered]
        ids = [id for id in ids if id not in self._used and id in self.record.begun]
        id = paired if (paired := self.counterparts.get(live)) in ids else next(iter(ids), None)
        if id is not None and id not in self._redo and not self._follows_new_work(live):
            self._used.add(id)
            self.execution.lenders[live] = self.record, id, self._is_own

    def _explain(self, live: LiveNode, why: str) -> None:
        if (
            live.kind == "task"
            and not self._is_own
            and live.id not in self.execution.settings.values
        ):
            self.execution.why[live] = why

    def _follows_new_work(self, live: LiveNode) -> bool:
        """A node that gets no value from another, or only None, waits for it for its effect."""
        if self._is_own or self._anew.isdisjoint(live.needs):
            return False
        passed = {*self.execution.expander.passed_to(live)}
        anew = (need for need in live.needs if need in self._anew)
        by_user = live.by_user or live.kind == "step"
        return any(need not in passed or (by_user and _is_none(need)) for need in anew)

    def _fact(self, live: LiveNode, id: str) -> Entry | None:
        if live.kind != "step":
            return None if id in self._to_retry else self.record.ends.get(id)
        turns = (e for e in self.record.events[id] if e.kind == "assigned")
        return next((entry for entry in turns if entry.attempt == live.attempt + 1), None)

    def supply(self) -> None:
        execution = self.execution
        while self._due:
            live = heapq.heappop(self._due)[-1]
            id = self._sources[live]
            if live.state not in (State.QUEUED, State.READY) or not (fact := self._fact(live, id)):
                continue
            if isinstance(fact.value, Watched) and fact.value.has_changed:
                self._explain(live, "its result was changed in place, or cannot be compared")
                continue
            if live.kind == "step":
                execution.assign(live, fact.data["worker"])
            elif not live.attempt:
                self._take(live, id, fact)

    def _take(self, live: LiveNode, id: str, end: Entry) -> None:
        execution = self.execution
        self._reused.add(live)
        self.taken.add(id)
        for entry in self.record.events[id]:
            if entry.kind == "published":
                tell(execution, live, entry, None)
        data = end.data.copy()
        call = self.record.call(id)
        data.update({key: call[key] for key in _OF_A_CALL if key in call})  # type: ignore[literal-required]
        if self._calls is not None:  # As it is today, so that this run can be reused in turn.
            for key in (*_OF_A_CALL, "parts"):
                data.pop(key, None)
            data.update(self._calls.begin(live, has_inputs="objects" in call))
            if "deps" in call:
                self._calls.read_deps.add(live)
        if end.kind == "failed":
            data["error"] = {**data["error"], "node": live.id}
        else:
            data["reason"] = "reused"
            if live.spec.undo is not None:
                is_another_runs = not self._is_own or data.get("source") == ""
                data["source"] = "" if is_another_runs else id
            if (inputs := execution.expander.identity.inputs(live)) is not None:
                data["given"] = inputs
        own = end.value is not None and "from" not in data
        held = execution.values.copied(live, end.value) if own else None
        tell(execution, live, end._replace(data=data), held)

    def ended(self, live: LiveNode, data: Ended) -> None:
        if live.kind not in WORK:
            super().ended(live, data)
            if live.spec.helm is not None and live.spec.helm.instructions:
                self.differs.add(live)  # So does whatever the planner made of them.
            # What a flow builds is matched by its own arguments, whatever the flow's were.
            if not self._anew.isdisjoint([live.result] if live.result else live.needs):
                self._anew.add(live)
        elif live.state > State.SUCCEEDED:  # Skipped or cancelled, so it did no work.
            if live not in self.counterparts or not self.differs.isdisjoint(live.needs):
                self.differs.add(live)
        elif live not in self._reused and data.get("reason") != "reused":
            self._anew.add(live)
            if self._calls is not None:
                self._calls.forget()
            if self._is_own or not self._came_out_equal(live, data):
                self.differs.add(live)

    def _came_out_equal(self, live: LiveNode, data: Ended) -> bool:
        before = self.record.ends.get(self.counterparts.get(live, ""))
        if live.kind != "task" or "error" in data or not before or before.value is None:
            return False
        return bool(before.value.read() == live.value.read())


def _is_none(live: LiveNode) -> bool:
    return live.state == State.SUCCEEDED and value_of(live) is None
