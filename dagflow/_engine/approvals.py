"""Answers to approvals, and the checks on an edited value."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from dagflow._engine.live_node import LiveNode
from dagflow._errors import GraphError
from dagflow._graph.node import Node
from dagflow._history.box import ABSENT
from dagflow._values import codec


@dataclass(frozen=True)
class Decision:
    approved: bool
    value: Any = ABSENT  # The edit, if there is one.
    reason: str = ""

    def to_json(self) -> dict[str, Any]:
        edit = {} if self.value is ABSENT else {"value": codec.showable(self.value)}
        return {"approved": self.approved, "reason": self.reason, **edit}


def refusal(node: str, problem: object) -> GraphError:
    return GraphError(f"that value does not fit {node!r}, which is still waiting: {problem}")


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


def problem_with(schema: dict[str, Any] | None, value: Any) -> str | None:
    """Why `[value]` does not fit the schema, if it does not."""
    from jsonschema import Draft202012Validator
    from jsonschema.exceptions import best_match
    from referencing import Registry

    # An empty registry, so that no `$ref` is ever fetched.
    validator = Draft202012Validator(schema or {}, registry=Registry())
    if (problem := best_match(validator.iter_errors([value]))) is None:
        return None
    return ": ".join([*map(str, [*problem.absolute_path][1:]), problem.message])
