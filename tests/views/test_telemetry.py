import json

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from dagflow import Agent, Retry, approval, current, flow, run, task
from dagflow._views.telemetry import observer
from dagflow.models._providers import provider_at
from tests.models.test_contract import double
from tests.support.model_apis import ApiServer
from tests.support.model_server import Reply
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


def test_a_span_names_the_provider_the_model_that_answered_and_its_tool_calls(spans, monkeypatch):
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "true")
    asks = Reply(calls=[("double", {"number": 1})], usage=(100, 5), cached=(60, 30))
    with ApiServer([asks, "2"]) as server:
        run(Agent("a", model=server.model("messages"), tools=[double])("Go."))
    first, _ = (span.attributes for span in spans() if span.kind.name == "CLIENT")
    wanted = {"provider.name": "anthropic", "response.model": "m-2026", "request.model": "m"}
    wanted |= {"usage.input_tokens": 100, "usage.cache_read.input_tokens": 60}
    wanted |= {"usage.cache_write.input_tokens": 30}
    assert {key: first[f"gen_ai.{key}"] for key in wanted} == wanted
    (output,) = json.loads(first["gen_ai.output.messages"])
    assert [(part["type"], part["name"]) for part in output["parts"]] == [("tool_call", "double")]


@pytest.mark.parametrize(
    ("host", "provider"),
    [
        ("api.deepseek.com", "deepseek"),
        ("me.openai.azure.com", "azure.ai.openai"),
        ("fox.ai", None),
    ],
)
def test_a_provider_is_known_by_its_host(host, provider):
    assert getattr(provider_at(host), "name", None) == provider
