"""Values, graphs and errors on their way between a client and a worker.

Values are tagged JSON (`_values/tagged.py`). This adds the tags for nodes and tasks. Only the names
of types and tasks travel, never code.
"""

from __future__ import annotations

import functools
import operator
import types
import typing
from contextlib import suppress
from typing import Any, Literal

from dagflow._engine.faults import causes, describe_error
from dagflow._engine.inline_items import keyed_items
from dagflow._errors import GraphError, severity_of
from dagflow._graph.each import Each, flow_of
from dagflow._graph.node import Holder, Node, arguments_of, reachable
from dagflow._graph.spec import Spec
from dagflow._graph.tasks import Task, with_spec
from dagflow._temporal import names
from dagflow._values.tagged import Reader, Writer
from dagflow._values.tagged import Unsendable as Unsendable
from dagflow._values.type_names import find_type, type_name

_SPECIAL = {"any": Any, "none": types.NoneType, "...": ...}


def _encode_hint(hint: Any) -> Any:
    origin, args = typing.get_origin(hint), typing.get_args(hint)
    for name, special in _SPECIAL.items():
        if (types.NoneType if hint is None else hint) is special:
            return name
    if origin is Literal and all(type(arg) in (str, int, bool, types.NoneType) for arg in args):
        return ["literal", *args]
    if origin in (typing.Union, types.UnionType):
        return ["union", *map(_encode_hint, args)]
    if origin is None and isinstance(hint, type) and find_type(name := type_name(hint)):
        return name
    if isinstance(origin, type) and origin is not typing.Annotated:  # type: ignore[comparison-overlap]
        return [_encode_hint(origin), *map(_encode_hint, args)]
    raise GraphError(
        f"the type {hint!r} cannot travel to a worker; make it a field of a dataclass or pydantic "
        "model that is defined at the top of a file, or call signal inside a flow"
    )


def _decode_hint(data: Any) -> Any:
    if isinstance(data, str):
        if (hint := _SPECIAL.get(data) or find_type(data)) is None:
            raise GraphError(f"the type {data!r} is unknown here; import it at the top of the file")
        return hint
    head, *args = data
    if head == "literal":
        return Literal[tuple(args)]
    if head == "union":
        return functools.reduce(operator.or_, map(_decode_hint, args))
    return _decode_hint(head)[tuple(map(_decode_hint, args))] if args else _decode_hint(head)


_OPTIONS = ("name", "retry", "timeout", "priority", "estimate", "metadata", "cache", "fallback")
_SETTLE_OPTIONS = ("need", "early")


def encode(value: Any) -> Any:
    try:
        return _Writer({}).write(value)
    except RecursionError:
        raise Unsendable("a value that contains itself, or is nested so deeply,") from None


def decode(data: Any, catalog: names.Catalog | None = None) -> Any:
    return _Reader(catalog).read(data)


def encode_graph(sink: Node[Any]) -> list[Any]:
    nodes = reachable(sink, (), float("inf"))
    writer = _Writer({node: position for position, node in enumerate(nodes)})
    rows = []
    for node in nodes:
        try:
            args, kwargs = arguments_of(node)
            call = [writer.spec(node._spec), writer.write([*args])]
            rows.append([*call, writer.write(kwargs or None)])
        except (Unsendable, RecursionError) as error:
            raise GraphError(f"in a call of {node._spec.name!r}: {error}") from None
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
            if value._bound:
                raise Unsendable(f"the method {value.name!r}, as a value,")
            return {"$": "task", "v": self.spec(value._spec)}
        return super().tagged(value)

    def spec(self, spec: Spec) -> dict[str, Any]:
        """Only what differs from the declaration, which a worker has and which may hold code."""
        if spec.each is not None:
            return self._each(spec.name, spec.each)
        definition = spec.definition
        base = Spec(spec.kind, "") if definition is None else definition.task._spec
        options = {
            option: getattr(spec, option)
            for option in (*_OPTIONS, *_SETTLE_OPTIONS, "after", "undo")
            if getattr(spec, option) != getattr(base, option)
        }
        if definition is None:
            hint = {} if spec.hint is Any else {"hint": _encode_hint(spec.hint)}
            return {"kind": spec.kind, "options": self.write(options), **hint}
        found_by = {"task": names.task_name(definition), "captures": names.captures(definition)}
        return found_by | {"options": self.write(options)}

    def _each(self, name: str, work: Each) -> dict[str, Any]:
        if work.outer:
            raise Unsendable(f"a function that names {work.outer[0]!r}, unless a flow makes it,")
        data = {"each": name, "fn": self.write(work.fn), "window": work.window}
        if work.items is None:
            return data | {"key": work.key and self.write(flow_of(work.key))}
        return data | {"items": self.write(keyed_items(work, name))}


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
        if "each" in data:
            key, keyed = self.read(data.get("key")), self.read(data.get("items"))
            work = Each(self.read(data["fn"]), None, key and key._definition.fn, data["window"])
            if keyed is not None:
                work.keys, work.items = [k for k, _ in keyed], [item for _, item in keyed]
            return Spec("each", data["each"], work.reach, each=work)
        options = self.read(data["options"])
        if "task" not in data:
            return Spec(data["kind"], "", hint=_decode_hint(data.get("hint", "any")))._replace(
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
        return definition.task._spec._replace(**options)


def encode_error(error: BaseException, node: str) -> dict[str, Any]:
    """Its numbers travel, but no text that its message does not show: that could be a key."""
    described = describe_error(error, node)
    error = max(causes(error), key=severity_of)  # A group is judged by its worst error.

    def travels(value: object) -> bool:
        shown = type(value) is str and value in described["message"]
        return shown or type(value) in (int, float, bool, type(None))

    return {
        "error": described,
        "severity": int(severity_of(error)),
        "types": [type_name(kind) for kind in type(error).__mro__],
        "args": error.args if all(map(travels, error.args)) else [described["message"]],
        "attributes": {name: value for name, value in vars(error).items() if travels(value)},
    }


def decode_error(failure: dict[str, Any]) -> BaseException:
    """An error of the nearest type that this process knows, made without calling its code."""
    error: BaseException = Exception()
    for kind in filter(None, map(find_type, failure["types"])):
        if issubclass(kind, BaseException):
            built_in = next(base for base in kind.__mro__ if base.__module__ == "builtins")
            with suppress(TypeError):  # A group, or an extension's type, needs more to be made.
                error = built_in.__new__(kind)  # type: ignore[call-overload]
                break
    error.args = tuple(failure["args"])
    vars(error).update(failure["attributes"])
    return error
