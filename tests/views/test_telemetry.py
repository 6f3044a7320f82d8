import json

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from dagflow import Retry, approval, current, flow, run, task
from dagflow._views.telemetry import observer
from tests.views.runs import finish, login_team


@pytest.fixture
def spans(monkeypatch):
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    # The public setter works once in a process, and would trace every later test.
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", provider)
    return exporter.get_finished_spans


def ancestry(spans, name):
    by_id = {span.context.span_id: span for span in spans}
    chain = [next(span for span in spans if span.name == name)]
    while chain[-1].parent:
        chain.append(by_id[chain[-1].parent.span_id])
    return [span.name for span in chain]


def test_with_no_provider_nothing_observes_a_run():
    assert observer("run") is None


def test_a_team_run_follows_the_genai_conventions(spans):
    done = finish(login_team()("Build a login"))
    chain = ancestry(spans(), "execute_tool lint")
    assert {"invoke_agent reviewer", "test"} <= set(chain)
    assert chain[-2:] == ["invoke_workflow team", "dagflow run"]
    chats = [s for s in spans() if s.attributes.get("gen_ai.operation.name") == "chat"]
    assert {(s.name, s.kind.name) for s in chats} == {
        ("chat boss", "CLIENT"),
        ("chat scripted", "CLIENT"),
    }
    assert sum(s.attributes["gen_ai.usage.input_tokens"] for s in chats) == done.usage.input_tokens


@pytest.mark.parametrize("setting", ["", "false", "NO_CONTENT", "true", "SPAN_ONLY"])
def test_prompts_and_outputs_are_left_out_unless_asked_for(spans, monkeypatch, setting):
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", setting)
    run(login_team(code="private-output")("private-goal"))
    exported = json.dumps([span.to_json() for span in spans()])
    wanted = setting in ("true", "SPAN_ONLY")
    assert ("private-goal" in exported, "private-output" in exported) == (wanted, wanted)


def test_each_attempt_is_a_span_and_the_users_spans_nest_around_and_inside(spans):
    tracer = trace.get_tracer("user")

    @task(retry=Retry(1, backoff=0))
    def flaky():
        with tracer.start_as_current_span("inside"):
            pass
        if current().attempt == 1:
            raise OSError("down")

    with tracer.start_as_current_span("outside"):
        run(flaky())
    assert ancestry(spans(), "inside") == ["inside", "flaky", "dagflow run", "outside"]
    attempts = [span.attributes for span in spans() if span.name == "flaky"]
    assert [(a["dagflow.attempt"], a.get("error.type")) for a in attempts] == [
        (1, "OSError"),
        (2, None),
    ]


def test_a_pause_exports_its_spans_and_the_rest_keeps_its_place(spans):
    @task
    async def publish(text):
        return text

    @flow
    def release():
        return publish(approval("text", "Publish?"))

    paused = finish(release())
    assert ancestry(spans(), "approval") == ["approval", "release", "dagflow run"]
    paused.approve(paused.waiting[0].id)
    paused.result()
    assert ancestry(spans(), "publish") == ["publish", "release", "dagflow run"]
