"""Values and graphs as JSON that names its own types, so that any worker can rebuild them.

Plain JSON stands for itself, and anything else is `{"$": tag, "v": contents}`. Reading builds only
containers, dataclasses, pydantic models, enums and a few standard types, and calls no function
that a message names.
"""

from __future__ import annotations

import base64
import copy
import dataclasses
import enum
import json
from typing import Any

from pydantic import BaseModel

from dagflow._errors import GraphError, JournalError
from dagflow._graph.naming import reachable
from dagflow._graph.node import Holder, Node
from dagflow._graph.spec import Spec
from dagflow._graph.tasks import Task
from dagflow._values import codec
from dagflow.cluster._temporal import names

_CONTAINERS: dict[str, Any] = {"tuple": tuple, "set": set, "frozenset": frozenset}
_OPTIONS = ("name", "retry", "timeout", "priority", "estimate", "metadata", "cache", "fallback")
_SETTLE_OPTIONS = ("need", "early", "strict")


class Unsendable(GraphError):
    def __init__(self, what: str) -> None:
        super().__init__(
            f"{what} cannot travel to or from a worker. Use plain data, or a dataclass or pydantic "
            "model that is defined at the top of a file; keep clients and keys inside the task"
        )


def encode(value: Any, positions: dict[Node[Any], int] | None = None) -> Any:
    try:
        return _Writer(positions or {}).write(value)
    except RecursionError:
        raise Unsendable("a value that contains itself, or is nested so deeply,") from None


def decode(data: Any, catalog: names.Catalog | None = None) -> Any:
    return _Reader(catalog).read(data)


def plain(data: Any) -> Any:
    """For a reader with none of the user's types."""
    if isinstance(data, list):
        return [plain(item) for item in data]
    if not isinstance(data, dict):
        return data
    if data.get("$") == "dict":
        return {str(plain(key)): plain(item) for key, item in data["v"]}
    return plain(data["v"]) if "$" in data else {key: plain(item) for key, item in data.items()}


def encode_graph(sink: Node[Any]) -> list[Any]:
    nodes = reachable(sink, (), float("inf"))
    writer = _Writer({node: position for position, node in enumerate(nodes)})
    rows = []
    for node in nodes:
        try:
            call = [writer.spec(node._spec), writer.write([*node._args])]
            rows.append([*call, writer.write(node._kwargs)])
        except (Unsendable, RecursionError) as error:
            raise GraphError(f"in a call of {node._spec.name!r}: {error}") from None
    return rows


def decode_graph(rows: list[Any], catalog: names.Catalog) -> Node[Any]:
    reader = _Reader(catalog)
    for spec, args, kwargs in rows:
        reader.nodes.append(Node(reader.spec(spec), (*reader.read(args),), reader.read(kwargs)))
    return reader.nodes[-1]


class _Writer:
    def __init__(self, positions: dict[Node[Any], int]) -> None:
        self._positions = positions

    def write(self, value: Any) -> Any:
        kind = type(value)
        if kind in codec.SCALARS:
            return value
        if kind is list:
            return [self.write(item) for item in value]
        if kind is dict and "$" not in value and {str}.issuperset(map(type, value)):
            return {key: self.write(item) for key, item in value.items()}
        if kind is Holder:
            return self.write(value.rebuild(value.items))
        if isinstance(value, BaseModel):
            return self._model(value)
        tag, contents = self._tagged(value)
        return {"$": tag, "v": contents}

    def _tagged(self, value: Any) -> tuple[str, Any]:
        kind = type(value)
        if kind is dict:
            return "dict", [[self.write(key), self.write(item)] for key, item in value.items()]
        if kind is tuple:
            return "tuple", self.write([*value])
        if kind in (set, frozenset):
            return kind.__name__, sorted(self.write([*value]), key=json.dumps)
        if kind is bytes:
            return "bytes", base64.b64encode(value).decode()
        if kind is Node and value in self._positions:
            return "node", self._positions[value]
        if isinstance(value, Task):
            return "task", self.spec(value._spec)
        if isinstance(value, type) and issubclass(value, BaseException):
            return "error", _name(value)
        if isinstance(value, enum.Enum):
            return _name(kind), self.write(value.value)
        if isinstance(value, tuple) and hasattr(kind, "_fields"):
            return _name(kind), self.write([*value])
        if (fields := codec.fields_of(value)) is not None:
            return _name(kind), self.write(fields)
        if kind.__module__.partition(".")[0] in names.VALUE_MODULES:
            try:
                return _name(kind), json.loads(codec.encode(value, lambda: kind, "")[0][1:])
            except JournalError:
                pass
        raise Unsendable(f"a {kind.__name__}")

    def _model(self, model: BaseModel) -> dict[str, Any]:
        kind = type(model)
        fields = dict(model.__pydantic_extra__ or {})
        fields |= {name: getattr(model, name) for name in kind.model_fields}
        if model.__pydantic_private__ and (
            model.__pydantic_private__ != kind.model_construct(**fields).__pydantic_private__
        ):
            raise Unsendable(f"a {kind.__name__} with private attributes")
        unset = sorted(fields.keys() - model.model_fields_set)
        return {"$": _name(kind), "v": self.write(fields), **({"unset": unset} if unset else {})}

    def spec(self, spec: Spec) -> dict[str, Any]:
        """Only what differs from the declaration, which a worker has and which may hold code."""
        definition = spec.definition
        base = Spec(spec.kind, "") if definition is None else definition.task._spec
        options = {
            option: getattr(spec, option)
            for option in (*_OPTIONS, *_SETTLE_OPTIONS, "after")
            if getattr(spec, option) != getattr(base, option)
        }
        if definition is None:
            return {"kind": spec.kind, "options": self.write(options)}
        found_by = {"task": names.task_name(definition), "captures": names.captures(definition)}
        return found_by | {"options": self.write(options)}


def _name(kind: type) -> str:
    name = names.type_name(kind)
    if names.find_type(name) is None:
        raise Unsendable(f"a {kind.__name__}, whose class has no name in its module,")
    return name


class _Reader:
    def __init__(self, catalog: names.Catalog | None) -> None:
        self.nodes: list[Node[Any]] = []
        self._catalog = catalog

    def read(self, data: Any) -> Any:
        if type(data) is list:
            return [self.read(item) for item in data]
        if type(data) is not dict:
            return data
        if "$" not in data:
            return {key: self.read(item) for key, item in data.items()}
        tag, contents = data["$"], data["v"]
        if tag in _CONTAINERS:
            return _CONTAINERS[tag](self.read(contents))
        if tag == "dict":
            return dict(self.read(contents))
        if tag == "bytes":
            return base64.b64decode(contents)
        if tag == "node":
            return self.nodes[contents]
        if tag == "task":
            spec = self.spec(contents)
            assert spec.definition is not None
            task = copy.copy(spec.definition.task)
            task._spec = spec
            return task
        if tag == "error" and issubclass(kind := _type(contents), BaseException):
            return kind
        return self._object(_type(tag), contents, data.get("unset", ()))

    def _object(self, kind: Any, contents: Any, unset: list[str]) -> Any:
        if issubclass(kind, BaseModel):
            fields = self.read(contents)
            return kind.model_construct(fields.keys() - unset, **fields)
        if issubclass(kind, enum.Enum):
            return kind(self.read(contents))
        if issubclass(kind, tuple) and hasattr(kind, "_fields"):
            return tuple.__new__(kind, self.read(contents))
        if dataclasses.is_dataclass(kind):
            value: Any = object.__new__(kind)  # type: ignore[arg-type]
            for name, item in self.read(contents).items():
                object.__setattr__(value, name, item)
            return value
        if kind.__module__.partition(".")[0] in names.VALUE_MODULES:
            return codec.decode(b"t" + codec.dumps(contents), lambda: kind, kind.__name__)
        raise Unsendable(f"a {kind.__name__}")

    def spec(self, data: dict[str, Any]) -> Spec:
        options = self.read(data["options"])
        if "task" not in data:
            return Spec(data["kind"], "")._replace(**options)
        if self._catalog is None:
            raise Unsendable("a task")
        definition = self._catalog.find(data["task"])
        if names.captures(definition) != data["captures"]:
            raise GraphError(
                f"the worker's {data['task']!r} has other instructions or captured values than "
                "the client's. Only arguments travel, so pass them as arguments, and start the "
                "workers from the same file"
            )
        return definition.task._spec._replace(**options)


def _type(name: str) -> type:
    if (kind := names.find_type(name)) is None:
        raise GraphError(f"the type {name!r} is unknown here; import it at the top of the file")
    return kind
