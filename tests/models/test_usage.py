"""Usage, budgets and limits, through whole runs."""

import random
import threading
import time

import pytest

from dagflow import Agent, Budget, Message, Retry, Run, RunError, Team, run, settle
from dagflow.models import Model, OpenAIModel
from dagflow.models._errors import TransientModelError
from tests.support.model_server import DROP, ModelServer, Raw, Reply, error, prompt_of
from tests.support.teams import plan, step


def agent_at(server, name="m", **options):
    return Agent("a", model=OpenAIModel(name, base_url=server.url, **options))


def finished(graph, **options):
    done = Run(graph, **options)
    done.result()
    return done


def test_parallel_nodes_on_one_client_each_count_their_own_tokens():
    together = threading.Barrier(3, timeout=10)

    def respond(body):
        together.wait()
        return Reply("ok", usage=(60, 40))

    with ModelServer(respond) as server:
        agent = agent_at(server, prices=(1, 2))
        done = finished([agent(text) for text in "xyz"])
    assert [r.usage.tokens for r in done.nodes.values() if r.usage.calls] == [100] * 3
    assert done.usage.tokens == done.usage.by_model["m"].tokens == 300
    assert done.usage.by_worker["a"].tokens == 300
    assert done.usage.cost == pytest.approx(3 * 140e-6)


@pytest.mark.parametrize(("name", "cost"), [("gpt-6-luna", 0.06), ("my-own", None)])
def test_cost_is_the_list_price_or_unknown(name, cost):
    with ModelServer([Reply("ok", usage=(10**5, 10**5))]) as server:
        assert finished(agent_at(server, name)("Hi.")).usage.cost == cost


def test_a_users_own_model_is_counted():
    class Parrot(Model):
        async def complete(self, request):
            return Message(content=request.prompt)

    usage = finished(Agent("a", model=Parrot("parrot"))("four" * 10)).usage
    assert (usage.calls, usage.output_tokens, usage.cost) == (1, 10, None)


def test_tokens_are_events_and_stay_out_of_the_journal_as_does_the_key(tmp_path):
    with ModelServer(["one two three"], key="sk-very-secret") as server:
        agent = agent_at(server, stream=True, api_key="sk-very-secret")
        running = Run(agent("Count."), journal=tmp_path / "j.db", id="r")
        tokens = [event.data["text"] for event in running.events() if event.kind == "token"]
    assert tokens == ["one", " two", " three"]
    assert "token" not in {event.kind for event in Run.load(tmp_path / "j.db", "r").events()}
    assert not any(
        b"sk-very-secret" in file.read_bytes() for file in tmp_path.glob("j.db*") if file.is_file()
    )


def test_a_budget_for_three_calls_holds_with_ten_ready_and_over_a_resume(tmp_path):
    with ModelServer(lambda body: "ok") as server:

        def attempt(calls):
            agent = agent_at(server)
            options = {"journal": tmp_path / "j.db", "id": "r", "retry_failed": True}
            return run([agent(str(n)) for n in range(10)], budget=Budget(calls=calls), **options)

        for _ in range(2):
            with pytest.raises(RunError, match="larger budget"):
                attempt(3)
            assert len(server.requests) == 3
        assert len(attempt(10)) == 10
    assert sorted(map(prompt_of, server.requests)) == list("0123456789")


@pytest.mark.parametrize("budget", [Budget(tokens=3000), Budget(cost=0.003)])
def test_calls_that_write_all_they_may_do_not_overshoot(budget):
    with ModelServer(lambda body: Reply("ok", usage=(5, body["max_tokens"]))) as server:
        agent = agent_at(server, prices=(1, 1))
        outcomes = run(settle([agent(str(n)) for n in range(10)]), budget=budget)
    assert 2500 < sum(server.billed) <= 3000
    assert {outcome.ok for outcome in outcomes} == {True, False}


def test_a_reply_that_the_budget_cut_off_is_no_answer():
    with ModelServer([Reply("so", finish="length")]) as server:
        graph = agent_at(server)("Hi.")
        with pytest.raises(RunError, match="larger budget"):
            run(graph, budget=Budget(tokens=200))


def test_a_team_out_of_budget_stops_and_goes_on_with_more(tmp_path):
    options = {"journal": tmp_path / "j.db", "id": "r", "retry_failed": True}
    with ModelServer(lambda body: "ok") as server:
        crew = Team([agent_at(server)], model=OpenAIModel("m", base_url=server.url))
        steps = plan(step("a"), step("b", "a", optional=True), step("c", "b"))
        with pytest.raises(RunError, match="larger budget"):
            run(crew.execute(steps), budget=Budget(calls=1), **options)
        assert run(crew.execute(steps), budget=Budget(calls=4), **options).missing == []
    assert len(server.requests) == 4
    assert "missing" not in prompt_of(server.requests[2])


def test_two_runs_share_one_limiter_and_a_429_holds_them_all():
    arrivals = []

    def respond(body):
        arrivals.append(time.monotonic())
        return error(429, retry_after=0.5) if len(arrivals) == 1 else "ok"

    with ModelServer(respond) as server:
        agents = [agent_at(server, concurrency=1), agent_at(server, "other")]
        runs = [Run([agent(str(n)) for n in range(10)]).start() for agent in agents]
        assert [len(each.result()) for each in runs] == [10, 10]
    assert (server.peak, len(arrivals)) == (1, 21)
    assert arrivals[1] - arrivals[0] >= 0.5


FAULTS = [
    error(500),
    error(200, code=502),
    Raw(200, ""),
    Raw(200, "<html>", content_type="text/html"),
    DROP,
    Reply(""),
    Reply("12", breaks="early"),
    Reply("12", breaks="drop"),
    Reply("12", breaks="error"),
]


def test_200_steps_come_out_right_with_exact_usage_when_30_percent_of_calls_fail():
    chance = random.Random(0)

    def respond(body):
        if chance.random() < 0.3:
            return chance.choice(FAULTS)
        return str(1 + sum(int(line) for line in prompt_of(body).split("\n") if line.isdigit()))

    retry = Retry(20, backoff=0.001, max_delay=0.01, on=TransientModelError)
    steps = [step(f"s{n}", *[f"s{n - 20}"] * (n >= 20)) for n in range(200)]
    with ModelServer(respond) as server:
        models = [OpenAIModel("m", base_url=server.url, stream=stream) for stream in (False, True)]
        agents = [Agent(f"w{n}", model=m, retry=retry, limit=10) for n, m in enumerate(models)]
        done = finished(Team(agents, model=models[0], retry=retry).execute(plan(*steps)))
    assert str(done.result()) == str(1 + 20 * sum(range(1, 11)))
    assert [done.usage.input_tokens, done.usage.output_tokens] == server.billed
    assert done.usage.calls == len(server.requests) > 250
