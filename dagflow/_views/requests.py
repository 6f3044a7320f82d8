"""What a model was asked, for a person to read."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

from dagflow._history.records import Snapshot
from dagflow._history.requests import content_of
from dagflow._values.files import caption


def sections_of(snapshot: Snapshot, node: str) -> Iterator[tuple[str, str]]:
    """A title and a text for each part of each request that the node itself made."""
    if (requests := snapshot.requests) is None:
        return
    events = requests.by_node.get(node, ())
    for number, event in enumerate(events, 1):
        call = requests.whole(event.seq)
        title = f"Request {number}" if len(events) > 1 else "Request"
        for message in call["messages"]:
            yield f"{title}: {message.get('role', 'assistant')}", _said(message)
        for name in ("tools", "output", "grammar"):
            if part := call[name]:
                text = json.dumps(part, ensure_ascii=False, indent=1)
                yield f"{title}: {name}", part if isinstance(part, str) else text
        yield f"{title}: reply", call["error"] or _said(call["reply"])


def _said(message: dict[str, Any]) -> str:
    calls = (f"{c['name']}({c.get('arguments', '{}')})" for c in message.get("tool_calls", ()))
    files = (
        caption({"name": "", "base64": "", "media_type": "", **file})
        for file in message.get("files", ())
    )
    lines = [line for line in (content_of(message), *calls, *files) if line]
    return lines[0] if len(lines) == 1 else "\n".join(lines) or '""'
