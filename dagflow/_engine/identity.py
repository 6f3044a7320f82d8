"""What identifies a node: only what its user wrote.

A call in a user's graph or flow is identified by its name, its edges and a digest of its other
arguments. An agent, team or pattern also has a profile: digests of its instructions, tools and the
like. What the library's own flows build follows from those and from recorded results, so it gets
no digest, and the library's prompts, fields and private names can change between releases.

When a node starts, the values of its arguments are digested too. That finds the same work when it
has moved, and shows whether a change upstream has reached it.
"""

from __future__ import annotations

import dataclasses
import hashlib
import types
from collections.abc import Callable
from typing import Any, NamedTuple

from dagflow._engine.live_node import LiveNode
from dagflow._engine.values import value_of
from dagflow._graph.node import Holder, Node, needs_of
from dagflow._graph.spec import Definition
from dagflow._values.fingerprint import Fingerprint

_LONGEST_TEXT = 64  # A longer part of a value is replaced by its hash.
_MOST_REMEMBERED = 256
_INEXACT = "?"
_CALL = "@"


def is_exact(digest: str | None) -> bool:
    """Whether equal digests mean equal arguments. A client, say, counts only by its type."""
    return digest is not None and not digest.endswith(_INEXACT) and call_of(digest) is None


def call_of(digest: str | None) -> str | None:
    """The model or tool call that a node with this digest belongs to."""
    return digest[1:] if digest and digest.startswith(_CALL) else None


def _hash(text: str) -> str:
    return hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=10).hexdigest()


class _Text(NamedTuple):
    text: str
    exact: bool


class _Digester(Fingerprint):
    """Long parts are hashed apart, so a node can stand for its value by that value's hash."""

    def __init__(self) -> None:
        super().__init__()
        self._exact = True
        self._edge: Callable[[Node[Any]], _Text] = lambda _: _Text("", True)
        self._long_texts: dict[str, str] = {}
        self.shared: dict[int, tuple[_Text, Any]] = {}  # By id, while no user's code can run.

    def read(self, value: Any, edge: Callable[[Node[Any]], _Text] | None = None) -> _Text:
        outer = self._exact, self._edge
        self._exact, self._edge = True, edge or self._edge
        try:
            return _Text(self.text(value), self._exact)
        except RecursionError:
            return _Text("", False)
        finally:
            self._exact, self._edge = outer

    def text(self, value: Any) -> str:
        kind = type(value)
        if kind is str:
            return f"{len(value)}'{value}" if len(value) <= _LONGEST_TEXT else self._long(value)
        if kind is Holder:
            return self.text(value.rebuild(value.items))
        if kind is Node:
            found = self._edge(value)
        elif id(value) in self.shared:
            found = self.shared[id(value)][0]
        else:
            outer, self._exact = self._exact, True
            text = super().text(value)
            found = _Text(text if len(text) <= _LONGEST_TEXT else "#" + _hash(text), self._exact)
            self._exact = outer
            if found.text is not text:
                self.shared[id(value)] = found, value
        self._exact &= found.exact
        return found.text

    def _long(self, text: str) -> str:
        if text not in self._long_texts:
            if len(self._long_texts) == _MOST_REMEMBERED:
                del self._long_texts[next(iter(self._long_texts))]
            self._long_texts[text] = "'" + _hash(text)
        return self._long_texts[text]

    def _fields(self, value: Any) -> dict[str, Any] | None:
        """Our own types count by the fields that are set, so that a release can add one."""
        fields, kind = super()._fields(value), type(value)
        if fields is None or not kind.__module__.startswith("dagflow."):
            return fields
        if dataclasses.is_dataclass(kind):
            defaults = {field.name: field.default for field in dataclasses.fields(kind)}
        else:
            defaults = {name: field.default for name, field in kind.__pydantic_fields__.items()}
        return {
            name: fields[name]
            for name in sorted(defaults)
            if type(fields[name]) is not type(defaults[name]) or fields[name] != defaults[name]
        }

    def _object(self, value: Any) -> str:
        text = super()._object(value)
        if not text or isinstance(value, types.MethodType):
            self._exact = False
        elif isinstance(value, types.FunctionType):  # One name may serve many closures.
            self._exact &= "<" not in text
        return text


def _digest(found: _Text) -> str:
    return _hash(found.text) + ("" if found.exact else _INEXACT)


class Identity:
    """The digests of one execution. Each result and each profile is digested once."""

    def __init__(self, live_of: Callable[[Node[Any]], LiveNode]) -> None:
        self._live_of = live_of
        self._digester = _Digester()
        self._results: dict[LiveNode, _Text] = {}
        self._profiles: dict[Definition, dict[str, str]] = {}

    def label(self, batch: list[LiveNode]) -> None:
        """Give new nodes their digests. An edge counts by its position, not by its id."""
        for live in batch:
            if live.by_user or live.kind == "step":
                live.digest = self._call(live, _by_position(live))
            elif live.spec.call is not None:
                live.digest = _CALL + live.spec.call
        self._digester.shared.clear()

    def inputs(self, live: LiveNode) -> str | None:
        """A digest of the values that a ready node gets, if a user or a model chose them."""
        definition, role = live.spec.definition, live.spec.role
        if live.kind == "flow" and definition is not None and not definition.built_in:
            return None  # What it builds is compared instead.
        if not (live.by_user or live.kind == "step" or (role, live.kind) == ("tool", "task")):
            return None
        if not live.needs and call_of(live.digest) is None and live.digest is not None:
            return live.digest
        digest = self._call(live, self._by_value)
        self._digester.shared.clear()
        return digest

    def value(self, value: Any) -> str:
        found = self._digester.read(value)
        self._digester.shared.clear()
        return _digest(found)

    def profile(self, definition: Definition) -> dict[str, str]:
        if definition not in self._profiles:
            written = definition.profile() if definition.profile else {}
            self._profiles[definition] = {k: self.value(v)[:12] for k, v in written.items() if v}
        return self._profiles[definition]

    def _call(self, live: LiveNode, edge: Callable[[Node[Any]], _Text]) -> str:
        spec, (args, kwargs) = live.spec, live.arguments
        if spec.kind == "settle":
            return _hash(repr((spec.need, spec.early)))
        # Under one name, another function of the user's would pass for the same node.
        own = spec.definition and not spec.definition.built_in and spec.definition.fn
        name = getattr(own, "__name__", "")
        return _digest(self._digester.read((name, *args, *sorted(kwargs.items())), edge))

    def _by_value(self, node: Node[Any]) -> _Text:
        live = self._live_of(node)
        if live not in self._results:
            if not live.over:
                return _Text("", False)
            self._results[live] = self._digester.read(value_of(live))
        return self._results[live]


def _by_position(live: LiveNode) -> Callable[[Node[Any]], _Text]:
    assert live.node is not None
    positions = {need: position for position, need in enumerate(needs_of(live.node))}
    return lambda node: _Text(f"<{positions.get(node)}>", True)
