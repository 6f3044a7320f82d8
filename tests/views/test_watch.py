import queue
import threading

from dagflow import Run, approval, task
from dagflow._views.notebook import Watch
from tests.views.runs import finish


def test_a_large_run_shows_its_heading_first_and_all_of_itself_at_its_end():
    gate, drawn = threading.Event(), queue.Queue()
    held = task(lambda: gate.wait(30))()
    run = Run([task(lambda _: 1)(held) for _ in range(300)]).start()
    watch = Watch(run)
    assert (watch.first.nodes, watch.first.status) == ({}, "running")
    watch.start(drawn.put, every=3600)
    gate.set()
    last = drawn.get(timeout=30)
    assert (len(last.nodes), last.status) == (302, "succeeded")


def test_a_loaded_run_is_redrawn_when_its_owner_goes_on(tmp_path):
    drawn = queue.Queue()
    run = finish(approval("text", "Go?"), journal=tmp_path / "runs.db", id="r")
    Watch(Run.load(tmp_path / "runs.db", "r")).start(drawn.put, every=3600)
    run.approve("approval")
    run.result()
    while (status := drawn.get(timeout=30).status) in ("paused", "running", "pending"):
        pass
    assert status == "succeeded"
