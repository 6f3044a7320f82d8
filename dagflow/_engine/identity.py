"""What identifies a node: only what its user wrote.

A call in a user's graph or flow is identified by its name, its edges and a digest of its other
arguments. An agent, team or pattern also has a profile: digests of its instructions, tools and the
like. What the library's own flows build follows from those and from recorded results, so it gets
no digest, and the library's prompts, fields and private names can change between releases.

When a node starts, the values of its arguments are digested too. That finds the same work when it
has moved, and shows whether a change upstream has reached it.
"""

from __future__ import annotations

import functools
import hashlib
import types
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from dagflow._engine.live_node import LiveNode, value_of
from dagflow._graph.node import Holder, Node, as_node
from dagflow._graph.spec import Definition
from dagflow._history.outcomes import Outcomes
from dagflow._values import tables
from dagflow._values.fingerprint import Fingerprint
from dagflow._values.plain import given_fields

_LONGEST_TEXT = 64  # A longer part of a value is replaced by its hash.
_MOST_REMEMBERED = 256
_LONG, _MOST_KEPT = 200, 4
_UNKNOWN = "\0"  # In the text of a value that has a part which cannot be compared.
_INEXACT = "?"  # On its digest.
_CALL = "@"


def is_exact(digest: str | None) -> bool:
    """Whether equal digests mean equal arguments. A client, say, counts only by its type."""
    return digest is not None and not digest.endswith(_INEXACT) and call_of(digest) is None


def call_of(digest: str | None) -> str | None:
    """The model or tool call that a node with this digest belongs to."""
    return digest[1:] if digest and digest.startswith(_CALL) else None


def idempotency_key(salt: str, node: str) -> str:
    text = f"{salt}/{node}".encode(errors="surrogatepass")
    return hashlib.blake2b(text, digest_size=16).hexdigest()


def _hash(text: str) -> str:
    return hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=10).hexdigest()


class _Digester(Fingerprint):
    """Long parts are hashed apart, so a node can stand for its value by that value's hash."""

    def __init__(self) -> None:
        super().__init__()
        self.reads_tables = True  # Before format 3, a table counted as any other object.
        self.edge: Callable[[Node[Any]], str] = repr
        self.shared: dict[int, tuple[str, Any]] = {}  # By id, while no user's code can run.
        self.kept: dict[int, tuple[str, int, Any]] | None = None  # Long ones that items share.
        self._long_texts: dict[str, str] = {}

    def digest_of(self, *values: Any) -> str:
        try:
            text = ",".join(map(self.text, values))
        except RecursionError:
            text = _UNKNOWN
        return _hash(text) + (_INEXACT if _UNKNOWN in text else "")

    def text(self, value: Any) -> str:
        kind = type(value)
        if kind is str:
            is_short = len(value) <= _LONGEST_TEXT and _UNKNOWN not in value
            return f"{len(value)}'{value}" if is_short else self._long(value)
        if kind is Node:
            return self.edge(value)
        if kind is int and value.bit_length() < _LONGEST_TEXT:
            return str(value)
        if kind is Holder:
            return self.text(value.rebuild(value.items))
        if id(value) in self.shared:
            return self.shared[id(value)][0]
        is_kept = self.kept is not None and kind in (list, dict, tuple) and len(value) >= _LONG
        if is_kept and (known := self.kept.get(id(value))) and known[1] == len(value):  # type: ignore[union-attr]
            return known[0]
        if len(text := super().text(value)) > _LONGEST_TEXT:
            text = "#" + _hash(text) + (_UNKNOWN if _UNKNOWN in text else "")
            self.shared[id(value)] = text, value
        if is_kept and self.kept is not None and as_node(value) is None:
            self.kept[id(value)] = text, len(value), value
            if len(self.kept) > _MOST_KEPT:
                del self.kept[next(iter(self.kept))]
        return text

    def _long(self, text: str) -> str:
        if text not in self._long_texts:
            if len(self._long_texts) == _MOST_REMEMBERED:
                del self._long_texts[next(iter(self._long_texts))]
            self._long_texts[text] = "'" + _hash(text)
        return self._long_texts[text]

    def _fields(self, value: Any) -> dict[str, Any] | None:
        return given_fields(value)

    def _object(self, value: Any) -> str:
        if type(value) is Outcomes:
            return self.text(value._identity)
        with suppress(TypeError):  # It has no bytes to go by.
            if self.reads_tables and (contents := tables.contents(value)) is not None:
                return self.text(contents)
        text = super()._object(value)
        # One name may serve many bound methods or closures.
        is_closure = isinstance(value, types.FunctionType) and "<" in text
        known = text and not (is_closure or isinstance(value, types.MethodType))
        return text if known else text + _UNKNOWN


class Identity:
    """The digests of one execution. Each result and each profile is digested once."""

    def __init__(
        self, live_of: Callable[[Node[Any]], LiveNode | None], within: Identity | None = None
    ) -> None:
        self._live_of = live_of
        self.digester: _Digester = within._of_items if within else _Digester()
        self._results: dict[LiveNode, str] = {}
        self._profiles: dict[Definition, dict[str, str]] = within._profiles if within else {}

    @functools.cached_property
    def _of_items(self) -> _Digester:
        digester = _Digester()
        digester.kept = {}
        return digester

    def label(self, batch: list[LiveNode]) -> None:
        """Give new nodes their digests. An edge counts by its position, not by its id."""
        for live in batch:
            if live.by_user or live.kind == "step":
                live.digest = self._call(live, _by_position(live) if live.needs else repr)
            elif live.spec.call is not None:
                live.digest = _CALL + live.spec.call
        self.digester.shared.clear()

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
        self.digester.shared.clear()
        return digest

    def value(self, value: Any) -> str:
        self.digester.edge = lambda _: _UNKNOWN
        digest = self.digester.digest_of(value)
        self.digester.shared.clear()
        return digest

    def profile(self, definition: Definition) -> dict[str, str]:
        if definition not in self._profiles:
            written = definition.profile() if definition.profile else {}
            self._profiles[definition] = {k: self.value(v)[:12] for k, v in written.items() if v}
        return self._profiles[definition]

    def _call(self, live: LiveNode, edge: Callable[[Node[Any]], str]) -> str:
        spec, (args, kwargs) = live.spec, live.arguments
        if spec.kind == "settle":
            return _hash(repr((spec.need, spec.early)))
        # Under one name, another function of the user's would pass for the same node.
        own = spec.definition and not spec.definition.built_in and spec.definition.fn
        self.digester.edge = edge
        named = [..., *sorted(kwargs.items())] if kwargs else ()
        return self.digester.digest_of(getattr(own, "__name__", ""), *args, *named)

    def _by_value(self, node: Node[Any]) -> str:
        live = self._live_of(node)
        if live not in self._results:
            if live is None or not live.over:
                return _UNKNOWN
            self._results[live] = self.digester.text(value_of(live))
        return self._results[live]


def _by_position(live: LiveNode) -> Callable[[Node[Any]], str]:
    assert live.node is not None
    positions = {need: f"<{position}>" for position, need in enumerate(live.node._needs)}
    return lambda node: positions.get(node, _UNKNOWN)  # A node inside an object is no edge.
