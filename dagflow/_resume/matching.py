"""Pairs the nodes of a graph with those of a record, by name and arguments and not by position.

Pairing goes one flow at a time: the nodes that it builds now against those that its recorded
counterpart built. A node's counterpart has the same name and digest, and edges from the
counterparts of its own inputs. A flow or a join with other arguments still pairs with a leftover
namesake, so that what is unchanged inside it keeps its result.

A node `differs` if its value may not be the one that its counterpart had. Work downstream of such a
node keeps its result only if the values of its arguments prove to be the same.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

from dagflow._engine.execution import Execution, Past
from dagflow._engine.identity import call_of, is_exact
from dagflow._engine.live_node import LiveNode, value_of
from dagflow._engine.record import WORK, Record
from dagflow._formats import digests
from dagflow._history.events import Ended, Entry, Row

_ROOT = (None, 0)
_Call = tuple[str, str, str | None]  # A name, a kind and a digest.
_Key = tuple[_Call, tuple[str | None, ...]]  # That, with the ids of its inputs.


class Comparison(Past):
    """Follows an execution, and knows each node's counterpart in `record`."""

    def __init__(self, record: Record, execution: Execution) -> None:
        self.record = record
        self.execution = execution
        self.counterparts: dict[LiveNode, str] = {}
        self.maybe_changed: set[LiveNode] = set()  # Paired, though its call may have changed.
        self.differs: set[LiveNode] = set()

    def expansion_of(self, builder: LiveNode | None) -> Entry | None:
        if builder is None:
            return self.record.undos if self.execution.ending else self.record.expansions.get(_ROOT)
        counterpart = self.counterparts.get(builder)
        return (
            None
            if counterpart is None
            else self.record.expansions.get((counterpart, builder.attempt))
        )

    def has_same_inputs(self, live: LiveNode) -> bool:
        """Whether a node that is ready gets the arguments that its counterpart got."""
        if (counterpart := self.counterparts.get(live)) is None:
            return False
        expander = self.execution.expander
        unsure = self.differs and not self.differs.isdisjoint(expander.passed_to(live))
        if not unsure and live not in self.maybe_changed:
            return True
        recorded = self.record.inputs(counterpart)
        return recorded is not None and recorded == expander.identity.inputs(live)

    def changed_aspects(self, live: LiveNode) -> list[str]:
        """Where an agent, team or pattern is not configured as its counterpart was."""
        definition, options = (
            live.spec.definition,
            self.record.rows[self.counterparts[live]].options,
        )
        if definition is None or not options or "profile" not in options:
            return []
        before, now = options["profile"], self.execution.expander.identity.profile(definition)
        return [aspect for aspect in before | now if before.get(aspect) != now.get(aspect)]

    def pair(self, rows: Sequence[Row], nodes: Sequence[LiveNode], *, trusted: bool) -> None:
        """`trusted` says that the builder got the arguments that it got before.

        Only then can the library's own nodes, which have no digests, be taken to be the same.
        """
        rows = digests.upgraded_rows(
            rows, nodes, self.counterparts, self.execution.expander, trusted
        )
        _Pairing(self, rows, nodes, trusted).run()

    def ended(self, live: LiveNode, data: Ended) -> None:
        if not self._has_same_value(live, data):
            self.differs.add(live)

    def _has_same_value(self, live: LiveNode, data: Ended) -> bool:
        if (counterpart := self.counterparts.get(live)) is None:
            return False
        if live.kind in WORK or live.kind == "recorded":
            return True  # A subclass knows whether it took its counterpart's result.
        if live.result is not None:
            if live.kind == "otherwise":
                return live not in self.maybe_changed and self.differs.isdisjoint(live.needs)
            expansion = self.expansion_of(live)
            same = expansion and expansion.data["result"] == self.counterparts.get(live.result)
            return bool(same) and live.result not in self.differs and not self._retyped(live)
        end = self.record.ends.get(counterpart)
        if "digest" in data:
            recorded = end.data.get("digest") if end else None
            if digests.is_outdated(recorded):
                return recorded == digests.value_digest(value_of(live))
            return recorded == data["digest"]
        if live.kind == "flow" and live.attempt and self.expansion_of(live):
            return False  # It built nodes before.
        return self.has_same_inputs(live) and not self._retyped(live)

    def _retyped(self, live: LiveNode) -> bool:
        """Only this aspect changes the value that the same recorded replies lead to."""
        return "output" in self.changed_aspects(live)


class _Pairing:
    def __init__(
        self, comparison: Comparison, rows: Sequence[Row], nodes: Sequence[LiveNode], trusted: bool
    ) -> None:
        self._counterparts, self._maybe_changed = comparison.counterparts, comparison.maybe_changed
        self._expander = comparison.execution.expander
        self._rows, self._nodes, self._trusted = rows, nodes, trusted
        # The library's own nodes are compared without digests, but for the steps of a changed team.
        self._undigested = {
            (live.spec.name, live.kind)
            for live in nodes
            if not live.by_user and trusted and live.kind == "step"
        }

    def run(self) -> None:
        if self._pair_in_order():
            return
        free: dict[_Key, list[Row]] = defaultdict(list)
        for row in self._rows:
            free[self._row_key(row)].append(row)
        counts = {key: len(rows) for key, rows in free.items()}
        alike: dict[Hashable, list[LiveNode]] = defaultdict(list)
        for live in self._nodes:
            alike[self._call(live), *self._expander.passed_to(live)].append(live)
        # Calls that only look equal. If their number has changed, nothing says which is new.
        unclear = {
            live: len(group) for group in alike.values() if not _are_equal(group) for live in group
        }
        before, now = self._marks()
        wanted = Counter(now.values())
        for live in self._nodes:
            key = self._key(live)
            if not free.get(key) or unclear.get(live, counts[key]) != counts[key]:
                continue
            candidates = free[key]
            # Among equal calls, leave to each other the one that served the same consumers.
            wanted[now[live]] -= 1
            counterpart = next((r for r in candidates if before[r.id] == now[live]), None)
            counterpart = counterpart or next(
                (r for r in candidates if not wanted[before[r.id]]), None
            )
            if counterpart is not None and self._accept(live, counterpart):
                candidates.remove(counterpart)
        self._pair_leftovers([row for rows in free.values() for row in rows])

    def _pair_in_order(self) -> bool:
        """The usual case, in which nothing has changed."""
        if len(self._rows) == len(self._nodes):
            for row, live in zip(self._rows, self._nodes, strict=True):
                if self._row_key(row) != self._key(live) or not self._accept(live, row):
                    break
            else:
                return True
        for live in self._nodes:
            self._counterparts.pop(live, None)
            self._maybe_changed.discard(live)
        return False

    def _accept(self, live: LiveNode, row: Row) -> bool:
        compared = live.by_user or live.kind == "step"
        if not (self._trusted or compared):
            if live.kind in WORK:
                return False
            self._maybe_changed.add(live)
        self._counterparts[live] = row.id
        return True

    def _pair_leftovers(self, rows: list[Row]) -> None:
        order = {row.id: position for position, row in enumerate(self._rows)}
        free: dict[tuple[str, str], list[Row]] = defaultdict(list)
        for row in sorted(rows, key=lambda row: -order[row.id]):
            if row.kind not in WORK and call_of(row.digest) is None:
                free[row.name, row.kind].append(row)
        for live in self._nodes:
            left = free.get((live.spec.name, live.kind))
            if left and live not in self._counterparts and live.spec.call is None:
                self._counterparts[live] = left.pop().id
                self._maybe_changed.add(live)

    def _call(self, live: LiveNode) -> _Call:
        name, kind = live.spec.name, live.kind
        return name, kind, None if (name, kind) in self._undigested else live.digest

    def _row_call(self, row: Row) -> _Call:
        return row.name, row.kind, None if (row.name, row.kind) in self._undigested else row.digest

    def _row_key(self, row: Row) -> _Key:
        after = row.options.get("after", 0) if row.options else 0
        return self._row_call(row), tuple(row.needs[: len(row.needs) - after])

    def _key(self, live: LiveNode) -> _Key:
        return self._call(live), tuple(map(self._counterparts.get, self._expander.passed_to(live)))

    def _marks(self) -> tuple[dict[str, int], dict[LiveNode, int]]:
        """What tells equal calls apart: a mark for each row and node, from its consumers."""
        calls = {row.id: self._row_call(row) for row in self._rows}
        shared = set(calls.values()).intersection(map(self._call, self._nodes))
        rows = ((r.id, calls[r.id], _question(r), r.needs) for r in self._rows)
        nodes = ((n, self._call(n), n.spec.question, n.needs) for n in self._nodes)
        return _marks(rows, shared), _marks(nodes, shared)


def _are_equal(calls: list[LiveNode]) -> bool:
    """Whether calls with one name and digest surely are the same work."""
    functions = {id(live.spec.definition and live.spec.definition.fn) for live in calls}
    return is_exact(calls[0].digest) and len(functions) == 1


def _question(row: Row) -> str:
    metadata = (row.options or {}).get("metadata", {})
    return str(metadata.get("question")) if row.kind == "approval" else ""


def _marks(
    nodes: Iterable[tuple[Hashable, _Call, str, Sequence[Hashable]]], shared: set[_Call]
) -> dict[Any, int]:
    """Only consumers that both graphs have count, since the others tell nothing."""
    consumers: dict[Hashable, list[int]] = defaultdict(list)
    marks: dict[Any, int] = {}
    for node, call, question, needs in reversed(list(nodes)):
        marks[node] = hash((call, question, *sorted(consumers[node])))
        for position, need in enumerate(needs if call in shared else ()):
            consumers[need].append(hash((marks[node], position)))
    return marks
