"""The digests in journals of format 1. Nothing here may change.

Those digests took in the private names of the library's functions, and every field that its types
then had. A user's nodes in such a journal are compared by working them out again.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from dagflow._graph.node import Node
from dagflow._history.events import Row
from dagflow._values.fingerprint import Fingerprint

if TYPE_CHECKING:
    from dagflow._engine.expansion import Expander
    from dagflow._engine.live_node import LiveNode

AS_IT_STANDS = "="  # For a row that is known to be the same call as its namesake.
# The functions behind the library's tasks and flows that a user can call.
_FUNCTIONS = ("_start", "_plan", "_execute", "merge", "count", "mean", "escalate", "call", "run")
_FIELDS = {
    "Code": "code language tests test_result coverage notes partial",
    "CodeReview": "issues score suggestions approved linted notes",
    "Failure": "type message node traceback",
    "Finding": "topic summary sources",
    "Issue": "severity line message where found_by",
    "Message": "content role name tool_calls tool_call_id partial missing details extra",
    "Outcome": "id status value error",
    "Plan": "version goal steps",
    "Request": "messages tools output grammar max_tokens",
    "Research": "findings confidence notes partial",
    "Step": "id prompt needs worker skills optional priority estimate votes",
    "TestResult": "ok passed failed output sandboxed",
    "ToolCall": "name arguments id extra",
    "ToolSpec": "name description parameters",
}


class _Fingerprint(Fingerprint):
    def _fields(self, value: Any) -> dict[str, Any] | None:
        kind = type(value)
        if kind.__module__.startswith("dagflow.") and kind.__name__ in _FIELDS:
            return {name: getattr(value, name) for name in _FIELDS[kind.__name__].split()}
        return super()._fields(value)


def is_outdated(digest: str | None) -> bool:
    """Format 1 gave every node a digest of 16 characters. No later digest has that length."""
    return digest is not None and len(digest) == 16


def upgraded_rows(
    rows: Sequence[Row],
    nodes: Sequence[LiveNode],
    matches: Mapping[LiveNode, str],
    expander: Expander,
    trusted: bool,
) -> Sequence[Row]:
    """Each row that is the same call as one of `nodes` gets that node's digest of today."""
    if rows and rows[0].digest == AS_IT_STANDS:
        now = {(live.spec.name, live.kind): live.digest for live in nodes}
        return [row._replace(digest=now.get((row.name, row.kind))) for row in rows]
    if not rows or not is_outdated(rows[0].digest):
        return rows
    upgraded, left, found = {row.id: row for row in rows}, [*rows], dict[Any, str]()

    def id_of(live: LiveNode) -> str:
        return found.get(live) or matches.get(live, "")

    for live in nodes:
        digests = live.by_user and _call_digests(live, lambda node: id_of(expander.live_of(node)))
        call = live.spec.name, live.kind, [*map(id_of, live.needs)]
        same = (r for r in left if r[1:4] == call and (not digests or r.digest in digests))
        if (row := next(same, None)) is not None:
            left.remove(row)
            found[live] = row.id
            if live.by_user or trusted or live.kind != "step":
                options = row.options or {}
                options = options | {"after": len(live.needs) - len(expander.passed_to(live))}
                upgraded[row.id] = row._replace(digest=live.digest, options=options)
    return [*upgraded.values()]


def _call_digests(live: LiveNode, id_of: Callable[[Node[Any]], str]) -> list[str]:
    """The digests that this call may have had. `id_of` gives an edge's recorded id."""
    spec, (args, kwargs), printer = live.spec, live.arguments, _Fingerprint(id_of)
    if spec.kind == "settle":
        return [printer.digest((spec.need, spec.early, spec.passes is not None))]
    definition = spec.definition
    own = getattr(definition and definition.fn, "__name__", None)
    names = _FUNCTIONS if definition and definition.built_in else [own]
    return [printer.digest((name, *args, *sorted(kwargs.items()))) for name in names]


def value_digest(value: Any) -> str:
    return _Fingerprint().digest(value)
