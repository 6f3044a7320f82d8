from dagflow._history.records import Failure, Snapshot
from dagflow._views import critical_path
from tests.views.snapshots import finished, node, team_run, troubled_run


def test_the_path_goes_through_the_step_that_waited_for_its_worker():
    path = critical_path(team_run())
    assert [id.split("/")[1] for id in path.nodes] == [
        "planner",
        "api",
        "api",
        "test",
        "test",
        "answer",
    ]
    assert (path.length, path.running, path.queued) == (9, 7, 2)


def test_backoff_and_approval_are_accounted_apart_from_running():
    path = critical_path(troubled_run())
    assert path.nodes == ("news", "write", "ok")
    assert (path.length, path.running, path.backoff, path.waiting) == (6, 3, 1, 2)


def test_a_fallback_follows_the_failure_that_started_it():
    run = finished(
        node("live", ran=(0, 5), status="failed", error=Failure("E", "", "live")),
        node("fetch", ran=(5, 6)),
        node("parse", "fetch", ran=(6, 7)),
        node("otherwise", "live", "parse", kind="otherwise"),
    )
    assert critical_path(run).nodes == ("live", "fetch", "parse")


def test_a_quorum_does_not_blame_an_input_that_it_did_not_wait_for():
    run = finished(
        node("fast", ran=(0, 1)),
        node("slow", ran=(0, 3)),
        node("settle", "fast", "slow", kind="settle"),
        node("use", "settle", ran=(1, 5)),
        node("end", "use", "slow", ran=(5, 6)),
    )
    assert critical_path(run).nodes == ("fast", "use", "end")


def test_a_failed_run_is_as_long_as_the_branch_that_finished_last():
    error = Failure("E", "", "bad")
    run = finished(
        node("bad", ran=(0, 1), status="failed", error=error),
        node("slow", ran=(0, 4)),
        node("end", "bad", "slow", status="skipped", error=error),
        status="failed",
    )
    assert (critical_path(run).nodes, critical_path(run).length) == (("slow",), 4)


def test_a_graph_that_has_not_run_uses_its_estimates():
    graph = [node("a", estimate=1), node("b", estimate=5), node("c", "a", "b", estimate=2)]
    path = critical_path(Snapshot.of(graph))
    assert (path.nodes, path.length) == (("b", "c"), 7)


def test_with_no_times_and_no_estimates_there_is_no_path():
    assert critical_path(Snapshot.of([node("a"), node("b", "a")])).nodes == ()
