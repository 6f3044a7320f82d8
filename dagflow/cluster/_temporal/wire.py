"""Values and graphs on their way between a client and a worker.

Values are tagged JSON (`_values/tagged.py`). This adds the tags for nodes and tasks.
"""

from __future__ import annotations

from typing import Any

from dagflow._errors import GraphError
from dagflow._graph.node import Holder, Node, arguments_of, reachable
from dagflow._graph.spec import Spec
from dagflow._graph.tasks import Task, bound_of, spec_of, with_spec
from dagflow._values.tagged import Reader, Writer, untagged
from dagflow._values.tagged import Unsendable as Unsendable
from dagflow.cluster._temporal import hints, names

_OPTIONS = ("name", "retry", "timeout", "priority", "estimate", "metadata", "cache", "fallback")
_SETTLE_OPTIONS = ("need", "early")


def encode(value: Any, positions: dict[Node[Any], int] | None = None) -> Any:
    try:
        return _Writer(positions or {}).write(value)
    except RecursionError:
        raise Unsendable("a value that contains itself, or is nested so deeply,") from None


def decode(data: Any, catalog: names.Catalog | None = None) -> Any:
    return _Reader(catalog).read(data)


def plain(data: Any) -> Any:
    """For a reader with none of the user's types."""
    return untagged(data)


def encode_graph(sink: Node[Any]) -> list[Any]:
    nodes = reachable(sink, (), float("inf"))
    writer = _Writer({node: position for position, node in enumerate(nodes)})
    rows = []
    for node in nodes:
        try:
            args, kwargs = arguments_of(node)
            call = [writer.spec(spec_of(node)), writer.write([*args])]
            rows.append([*call, writer.write(kwargs or None)])
        except (Unsendable, RecursionError) as error:
            raise GraphError(f"in a call of {spec_of(node).name!r}: {error}") from None
    return rows


def decode_graph(rows: list[Any], catalog: names.Catalog, *, fresh: bool) -> Node[Any]:
    """A `fresh` graph is what a client means today, so its tasks must be just like the worker's."""
    reader = _Reader(catalog, fresh=fresh)
    for spec, args, kwargs in rows:
        reader.nodes.append(Node(reader.spec(spec), (*reader.read(args),), reader.read(kwargs)))
    return reader.nodes[-1]


class _Writer(Writer):
    def __init__(self, positions: dict[Node[Any], int]) -> None:
        self._positions = positions

    def tagged(self, value: Any) -> Any:
        if type(value) is Holder:
            return self.write(value.rebuild(value.items))
        if type(value) is Node and value in self._positions:
            return {"$": "node", "v": self._positions[value]}
        if isinstance(value, Task):
            if bound_of(value):
                raise Unsendable(f"the method {value.name!r}, as a value,")
            return {"$": "task", "v": self.spec(spec_of(value))}
        return super().tagged(value)

    def spec(self, spec: Spec) -> dict[str, Any]:
        """Only what differs from the declaration, which a worker has and which may hold code."""
        definition = spec.definition
        base = Spec(spec.kind, "") if definition is None else spec_of(definition.task)
        options = {
            option: getattr(spec, option)
            for option in (*_OPTIONS, *_SETTLE_OPTIONS, "after", "undo")
            if getattr(spec, option) != getattr(base, option)
        }
        if definition is None:
            hint = {} if spec.hint is Any else {"hint": hints.encode(spec.hint)}
            return {"kind": spec.kind, "options": self.write(options), **hint}
        found_by = {"task": names.task_name(definition), "captures": names.captures(definition)}
        return found_by | {"options": self.write(options)}


class _Reader(Reader):
    def __init__(self, catalog: names.Catalog | None, *, fresh: bool = False) -> None:
        self.nodes: list[Node[Any]] = []
        self._catalog, self._fresh = catalog, fresh

    def tagged(self, data: dict[str, Any]) -> Any:
        if data["$"] == "node":
            return self.nodes[data["v"]]
        if data["$"] != "task":
            return super().tagged(data)
        spec = self.spec(data["v"])
        assert spec.definition is not None
        return with_spec(spec.definition.task, spec)

    def spec(self, data: dict[str, Any]) -> Spec:
        options = self.read(data["options"])
        if "task" not in data:
            return Spec(data["kind"], "", hint=hints.decode(data.get("hint", "any")))._replace(
                **options
            )
        if self._catalog is None:
            raise Unsendable("a task")
        definition = self._catalog.find(data["task"])
        if self._fresh and names.captures(definition) != data["captures"]:
            raise GraphError(
                f"the worker's {data['task']!r} has other instructions or captured values than "
                "the client's. Only arguments travel, so pass them as arguments, and start the "
                "workers from the same file"
            )
        return spec_of(definition.task)._replace(**options)
