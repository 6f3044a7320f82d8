"""OpenTelemetry spans, by the GenAI semantic conventions.

A run, each flow and each attempt of a task is a span. Nothing is imported, and nothing is sent,
unless the program has set up a tracer provider. Prompts, outputs and error messages, which may
quote them, are left out unless the standard variable opts in.
"""

from __future__ import annotations

import json
import os
import sys
from typing import TYPE_CHECKING, Any

from dagflow._history.records import FINISHED, Event, NodeRecord
from dagflow._values.files import captioned

if TYPE_CHECKING:
    from opentelemetry.trace import Span

_CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
_OPERATIONS = {  # For each role: the operation, and the attribute that names its subject.
    "model": ("chat", "gen_ai.request.model"),
    "tool": ("execute_tool", "gen_ai.tool.name"),
    "agent": ("invoke_agent", "gen_ai.agent.name"),
    "team": ("invoke_workflow", "gen_ai.workflow.name"),
    "pattern": ("invoke_workflow", "gen_ai.workflow.name"),
}
_COUNTS = {
    "input_tokens": "gen_ai.usage.input_tokens",
    "output_tokens": "gen_ai.usage.output_tokens",
    "cache_read_tokens": "gen_ai.usage.cache_read.input_tokens",
    "cache_write_tokens": "gen_ai.usage.cache_write.input_tokens",
}


def observer(run_id: str) -> Observer | None:
    trace = sys.modules.get("opentelemetry.trace")
    if trace is None:
        return None
    unset = (trace.ProxyTracerProvider, trace.NoOpTracerProvider)
    return None if isinstance(trace.get_tracer_provider(), unset) else Observer(run_id)


class Observer:
    """Turns one run's events into spans, under the span that was current when it was made."""

    def __init__(self, run_id: str) -> None:
        from opentelemetry import context, trace

        self._trace, self._context = trace, context
        self._tracer = trace.get_tracer("dagflow")
        self._outside = context.get_current()
        self._run_id = run_id
        self._capture = os.environ.get(_CAPTURE, "").lower() in (
            "true",
            "span_only",
            "span_and_event",
        )
        self._spans: dict[str | None, Span] = {}  # The run's is under None.
        self._records: dict[str, NodeRecord] = {}  # Of flows that have built nodes and not ended.

    def enter(self, node_id: str) -> None:
        """Make the node's span current. The attempt's context is its own, so nothing undoes it."""
        if span := self._spans.get(node_id):
            self._context.attach(self._trace.set_span_in_context(span))

    def event(self, event: Event, record: NodeRecord | None) -> None:
        if record is None:
            if event.kind in ("run_started", "run_resumed"):
                self._run_span(event)
            elif event.kind.startswith("run_"):
                self._end_run(event)
        elif event.kind in ("started", "expanded", "assigned", "waiting"):
            self._open(event, record)
        elif event.kind in FINISHED or event.kind == "retrying":
            if event.kind == "failed":
                self._open(event, record)
            self._close(event, record)
        elif event.kind == "usage" and (span := self._spans.get(record.id)):
            span.set_attributes(self._usage(event, record))
        elif event.kind == "hedged" and (span := self._spans.get(record.id)):
            span.add_event("hedged", timestamp=_nanoseconds(event))

    def _run_span(self, event: Event) -> Span:
        if None not in self._spans:
            self._spans[None] = self._tracer.start_span(
                "dagflow run",
                self._outside,
                attributes={"dagflow.run.id": self._run_id},
                start_time=_nanoseconds(event),
            )
        return self._spans[None]

    def _end_run(self, event: Event) -> None:
        if span := self._spans.get(None):
            span.set_attribute("dagflow.status", event.kind.removeprefix("run_"))
            if event.kind == "run_failed":
                self._mark_failed(span, event.data.get("error") or {})
        # A pause can last for days, and a span is exported only when it ends.
        while self._spans:
            self._spans.popitem()[1].end(_nanoseconds(event))

    def _open(self, event: Event, record: NodeRecord) -> None:
        if record.kind in ("flow", "step"):
            self._records[record.id] = record
        missing = [record] if record.id not in self._spans else []
        # A pause closed the spans of the flows around this node.
        while missing and (up := missing[-1].parent) in self._records and up not in self._spans:
            missing.append(self._records[up])
        for outer in reversed(missing):
            self._start(event, outer)
        if record.worker:
            self._spans[record.id].set_attribute("dagflow.worker", record.worker)

    def _start(self, event: Event, record: NodeRecord) -> None:
        name, role = record.name, str(record.metadata.get("role"))
        attributes: dict[str, Any] = {
            "dagflow.run.id": self._run_id,
            "dagflow.node.id": record.id,
            "dagflow.node.kind": record.kind,
        }
        if record.kind == "task":
            attributes["dagflow.attempt"] = event.attempt
        if role in _OPERATIONS:
            operation, key = _OPERATIONS[role]
            subject = str(record.metadata.get("model", name)) if role == "model" else name
            name = f"{operation} {subject}"
            attributes |= {"gen_ai.operation.name": operation, key: subject}
        if self._capture and (prompt := record.metadata.get("prompt")):
            attributes["gen_ai.input.messages"] = _messages("user", [_text(prompt)])
        parent = self._spans.get(record.parent) or self._run_span(event)
        self._spans[record.id] = self._tracer.start_span(
            name,
            self._trace.set_span_in_context(parent),
            self._trace.SpanKind.CLIENT if role == "model" else self._trace.SpanKind.INTERNAL,
            attributes,
            start_time=_nanoseconds(event),
        )

    def _close(self, event: Event, record: NodeRecord) -> None:
        self._records.pop(record.id, None)
        if (span := self._spans.pop(record.id, None)) is None:
            return
        span.set_attribute("dagflow.status", event.kind)
        if event.kind in ("failed", "retrying"):
            self._mark_failed(span, event.data.get("error") or {})
        elif self._capture and event.kind == "succeeded":
            if record.metadata.get("role") == "model":
                span.set_attribute("gen_ai.output.messages", _reply(record.value))
            elif record.metadata.get("role") == "tool":
                span.set_attribute("gen_ai.tool.call.result", str(captioned(record.value)))
        span.end(_nanoseconds(event))

    def _mark_failed(self, span: Span, error: dict[str, Any]) -> None:
        span.set_attribute("error.type", error.get("type", "_OTHER"))
        span.set_status(
            self._trace.StatusCode.ERROR, error.get("message") if self._capture else None
        )

    def _usage(self, event: Event, record: NodeRecord) -> dict[str, Any]:
        """This attempt's totals, since one attempt may call its model more than once."""
        so_far = getattr(self._spans[record.id], "attributes", None) or {}
        data = event.data
        totals: dict[str, Any] = {
            "gen_ai.provider.name": data.get("provider", "_OTHER"),
            "gen_ai.response.model": data.get("response_model", data["model"]),
        }
        for count, key in _COUNTS.items():
            if count in data:
                totals[key] = so_far.get(key, 0) + data[count]
        return totals


def _nanoseconds(event: Event) -> int:
    return int(event.time * 1e9)


def _text(content: object) -> dict[str, Any]:
    return {"type": "text", "content": str(content)}


def _reply(reply: Any) -> str:
    calls = [
        {"type": "tool_call", "id": call.id, "name": call.name, "arguments": call.arguments}
        for call in getattr(reply, "tool_calls", ())
    ]
    finish = "length" if getattr(reply, "partial", False) else "tool_call" if calls else "stop"
    text = [_text(reply)] if str(reply) or not calls else []
    return _messages("assistant", text + calls, finish_reason=finish)


def _messages(role: str, parts: list[dict[str, Any]], **more: str) -> str:
    return json.dumps([{"role": role, "parts": parts, **more}], ensure_ascii=False)
