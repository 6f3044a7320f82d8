"""A journal grows in step with its run, and holds each result once."""

import pytest

from dagflow import Agent, Paused, Plan, Run, Step, Team, approval, run
from dagflow.models import FakeModel


def layers(size):
    """Each step needs two of the five before it, so most earlier steps are its ancestors."""
    return Plan(
        steps=[
            Step(id=f"s{n}", prompt="Go.", needs=[f"s{k}" for k in (n - 2, n - 5) if k >= 0])
            for n in range(size)
        ]
    )


@pytest.mark.parametrize("memory", ["messages", "blackboard", "conversation"])
@pytest.mark.long
def test_a_teams_journal_grows_linearly_and_keeps_every_edge(memory, tmp_path):
    def bytes_a_step(size):
        model, journal = FakeModel(lambda _: "Done."), tmp_path / f"{size}.db"
        graph = Team([Agent("w", model=model)], model=model, memory=memory).execute(layers(size))
        r = Run(graph, journal=journal, id="r")
        r.result()
        edges = [{id: n.needs for id, n in x.nodes.items()} for x in (r, Run.load(journal, "r"))]
        assert edges[0] == edges[1]
        return journal.stat().st_size / size

    assert bytes_a_step(250) < 1.05 * bytes_a_step(50)


def test_a_reply_is_stored_once_though_an_agent_and_a_team_pass_it_on(tmp_path):
    text = "".join(f'"{n}" 潮\\\n' for n in range(50_000))
    model, journal = FakeModel(lambda _: text), tmp_path / "runs.db"
    team = Team([Agent("w", model=model)], model=model)

    def graph():
        plan = Plan(steps=[Step(id="only", prompt="Go.")])
        return team.execute(approval(plan, "Go?", name="go"), approval(team.execute(plan)))

    with pytest.raises(Paused):
        run(graph(), journal=journal, id="r")
    for node in ("go", "approval"):
        Run.load(journal, "r").approve(node)
    assert str(run(graph(), journal=journal, id="r")) == text
    assert Run.load(journal, "r").result()["content"] == text
    assert journal.read_bytes().count(b'49999\\"') == 1
