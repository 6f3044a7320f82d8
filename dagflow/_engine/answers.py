"""What reaches a run from outside, and the checks on it: answers to approvals, and signals."""

from __future__ import annotations

import functools
import math
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from itertools import islice
from typing import Any

from dagflow._context import acting_user
from dagflow._engine.live_node import LiveNode
from dagflow._errors import GraphError
from dagflow._graph.node import Node
from dagflow._graph.primitives import check_signal_name
from dagflow._history.events import ABSENT, Entry, Received, by_whom
from dagflow._history.records import ENDED, RunStatus
from dagflow._values import codec


@dataclass(frozen=True)
class Decision:
    approved: bool
    value: Any = ABSENT  # The edit, if there is one.
    reason: str = ""
    key: str = ""  # Of an answer that is left for another process.
    by: str | None = None

    def to_json(self) -> dict[str, Any]:
        edit = {} if self.value is ABSENT else {"value": codec.showable(self.value)}
        edit |= by_whom(self.by)
        return {"approved": self.approved, "reason": self.reason, "key": self.key, **edit}


def refusal(node: str, problem: object) -> GraphError:
    return GraphError(f"that value does not fit {node!r}, which is still waiting: {problem}")


def answered_already(node: str) -> GraphError:
    return GraphError(f"{node!r} has been answered already")


def too_late(node: str) -> GraphError:
    return GraphError(f"the deadline of {node!r} has passed, so it takes no answer")


def source_of(approval: LiveNode) -> LiveNode | None:
    """The node whose value it holds, unless that is a literal or has nodes only inside it."""
    (value,), _ = approval.arguments
    return approval.needs[0] if type(value) is Node else None


def expectations(approval: LiveNode, value: Any) -> tuple[Any, list[Callable[[Any], object]]]:
    """The type that an edit must have, and the checks that it must pass."""
    hint: Any = Any
    checks = [approval.spec.check] if approval.spec.check else []
    source = source_of(approval)
    while source is not None:
        if source.spec.check is not None:
            checks.append(source.spec.check)
        if source.kind == "task" and source.spec.definition is not None:
            hint = codec.return_hint(source.spec.definition.fn)
        source = source.result
    return _type_of(value) if hint is Any else hint, checks


def _type_of(value: Any) -> Any:
    if value is None:
        return Any
    if type(value) in (list, dict) and not codec.is_plain(value):
        kinds = set(map(type, value.values() if type(value) is dict else value))
        if len(kinds) == 1:
            generic: Any = type(value)
            return generic[(Any, *kinds) if generic is dict else kinds.pop()]
    return type(value)


def validated(approval: LiveNode, original: Any, edit: Any) -> tuple[Any, Any]:
    """The edit as the type that was expected, and that type."""
    hint, checks = expectations(approval, original)
    try:
        (edit,) = codec.adapter(hint).validate_python((edit,))
        for check in checks:
            check(edit)
    except Exception as error:
        raise refusal(approval.id, problems_in(error)) from None
    return edit, hint


def problems_in(error: Exception) -> str:
    """An error from checking `[value]`, in one line."""
    if not callable(details := getattr(error, "errors", None)):
        return str(error)
    return "; ".join(": ".join([*map(str, e["loc"][1:]), e["msg"]]) for e in details())


def schema_of(approval: LiveNode, value: Any) -> dict[str, Any] | None:
    """Lets a process with none of the user's code check an edit. It describes `[edit]`."""
    if (schema := approval.spec.schema) is not None:
        # With an id of its own, its references still start from its own root.
        return {"prefixItems": [{"$id": "urn:dagflow:edit", **schema}]}
    return schema_for(expectations(approval, value)[0])


def schema_for(hint: Any) -> dict[str, Any] | None:
    try:
        return codec.adapter(hint).json_schema()
    except Exception:  # The owner still checks the value itself.
        return None


_FORMATS = {
    "date": date,
    "date-time": datetime,
    "time": time,
    "duration": timedelta,
    "uuid": uuid.UUID,
}


def _is_text_of(kind: type, value: Any) -> bool:
    """As pydantic reads it, which is how the run will."""
    return not isinstance(value, str) or bool(codec.adapter(kind).validate_python((value,)))


def problem_with(schema: dict[str, Any] | None, value: Any) -> str | None:
    """Why `[value]` does not fit the schema, if it does not."""
    from jsonschema import Draft202012Validator, FormatChecker
    from jsonschema.exceptions import best_match
    from referencing import Registry

    # An empty registry, so that no `$ref` is ever fetched.
    formats = FormatChecker(())
    for name, kind in _FORMATS.items():
        formats.checks(name, ValueError)(functools.partial(_is_text_of, kind))
    validator = Draft202012Validator(schema or {}, registry=Registry(), format_checker=formats)
    if (problem := best_match(validator.iter_errors([value]))) is None:
        return None
    return ": ".join([*map(str, [*problem.absolute_path][1:]), problem.message])


# The signals that a run has received and no node has taken yet. The log holds them: a `received`
# event for each signal, and later a `taken` event with its key.

MOST_UNTAKEN = 1_000
STEER = "dagflow.steer"  # An instruction to a team travels as a signal of this name.
MOST_BYTES = 1_000_000  # Of all the untaken values together.
_LONGEST_KEY = 255


class InboxFull(GraphError):
    pass


class AlreadyEnded(GraphError):
    pass


def has_finished(team: str) -> GraphError:
    return AlreadyEnded(
        f"the team {team!r} has finished, so it cannot be steered; start another run"
    )


def new_signal(
    name: str, value: Any, key: str | None, now: float, to: str | None = None
) -> Received:
    """As it travels and is recorded. Its value is JSON, which the node that takes it reads."""
    check_signal_name(name)
    if key is not None and not (isinstance(key, str) and 0 < len(key) <= _LONGEST_KEY):
        raise GraphError(f"a signal's key is a text of 1 to {_LONGEST_KEY} characters")
    from pydantic_core import to_jsonable_python

    try:
        data = value if codec.is_plain(value) else to_jsonable_python(value, bytes_mode="base64")
    except Exception as error:  # Serializers are the user's code.
        raise GraphError(
            f"a signal's value is JSON data, a dataclass or a pydantic model: {error}"
        ) from None
    signal: Received = {"signal": name, "key": key or uuid.uuid4().hex, "value": data, "sent": now}
    if _size(signal) > MOST_BYTES:
        raise GraphError("a signal's value is at most 1 MB; store it, and send where it is")
    signal |= by_whom(acting_user.get())
    return signal if to is None else signal | {"to": to}


def addressee(signal: Received, deadlines: Mapping[str, float], lapsed: str | None) -> str | None:
    """The node that takes it now, or None if it is early. Raises if it is late or ambiguous.

    `deadlines` has the nodes that wait for its name. `lapsed` is the last, if it timed out.
    """
    name, to = signal["signal"], signal.get("to")
    if to is not None and to not in deadlines:
        raise GraphError(f"{to!r} is not waiting for the signal {name!r}")
    if to is None and len(deadlines) > 1:
        some = ", ".join(map(repr, islice(deadlines, 10)))
        raise GraphError(
            f"several nodes wait for the signal {name!r}; name its node, one of: {some}"
        )
    node = to or next(iter(deadlines), lapsed)
    if node is not None and signal["sent"] >= deadlines.get(node, -math.inf):
        raise too_late(node)
    return node


def schema_of_signal(entries: list[Entry], name: str) -> dict[str, Any] | None:
    """What `[value]` must fit, going by the newest node of that name that the run has recorded."""
    rows = (row for entry in entries if entry.kind == "expanded" for row in entry.data["nodes"])
    namesakes = [row for row in rows if (row.kind, row.name) == ("signal", name)]
    return (namesakes[-1].options or {}).get("schema") if namesakes else None


def misfit(name: str, problem: object) -> GraphError:
    return GraphError(f"that value does not fit the signal {name!r}: {problem}")


def _size(signal: Received) -> int:
    return len(codec.dumps(signal["value"]))


class Inbox:
    """`entries` are the whole log, voided events too: a signal that was taken stays taken."""

    def __init__(self, entries: Iterable[Entry] = ()) -> None:
        self._keys: set[tuple[str, str]] = set()
        self._untaken: dict[str, deque[Received]] = {}
        self._count = self._bytes = 0
        for entry in entries:
            if entry.kind == "received":
                self.add(entry.data)
            elif entry.kind == "taken" and self.first(name := entry.data.get("signal", "")):
                self.take(name)
            elif entry.kind == "steered":
                self.note(STEER, entry.data["key"])
            elif entry.kind == "refused" and "signal" in entry.data:
                self.free(entry.data["signal"], entry.data["key"])

    def note(self, name: str, key: str) -> None:
        self._keys.add((name, key))

    def free(self, name: str, key: str) -> None:
        self._keys.discard((name, key))

    def has_had(self, signal: Received) -> bool:
        return (signal["signal"], signal["key"]) in self._keys

    def check_room(self, signal: Received, status: RunStatus) -> None:
        if status in ENDED and signal["signal"] == STEER:
            raise has_finished(signal["to"])
        if status in ENDED:
            raise AlreadyEnded(f"the run has ended ({status}), so it takes no more signals")
        if self._count >= MOST_UNTAKEN or self._bytes + _size(signal) > MOST_BYTES:
            fullest = max(self._untaken, key=lambda name: len(self._untaken[name]))
            raise InboxFull(
                f"the run holds at most {MOST_UNTAKEN:,} signals that no node has taken, of 1 MB "
                f"in all, and has {self._count:,}, most of them named {fullest!r}; check that "
                "name, or send this one later"
            )

    def add(self, signal: Received) -> None:
        self._keys.add((signal["signal"], signal["key"]))
        self._untaken.setdefault(signal["signal"], deque()).append(signal)
        self._count += 1
        self._bytes += _size(signal)

    def first(self, name: str) -> Received | None:
        return queue[0] if (queue := self._untaken.get(name)) else None

    def take(self, name: str) -> None:
        self._count -= 1
        self._bytes -= _size(self._untaken[name].popleft())
