"""Each worker makes a run's deps from its tags. What needs a journal says so."""

import pytest

from dagflow import GraphError, Run, RunError
from dagflow.cluster import Temporal
from graphs import support_chat
from tests.support.temporal import workers

CHAT = support_chat.__file__


@pytest.fixture(scope="module")
def shop(server, tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop")
    with workers(server.address, folder, "--graph", CHAT, "--deps", CHAT, queue="shop"):
        yield Temporal(server.address, queue="shop")


def test_a_refund_acts_for_who_asked_whoever_approves_it(shop):
    graph = support_chat.graph("Refund 2001.", thread=None)
    asked = Run(graph, cluster=shop, tags={"user": "lin"}).start()
    waiting = next(event for event in asked.events() if event.kind == "waiting")
    Run.load(shop, asked.id).approve(waiting.node)
    again = Run(graph, cluster=shop, id=asked.id)
    assert again.result().content == "(scripted) Refunded 一台相机 to lin."


@pytest.mark.parametrize(("text", "thread"), [("Hello.", "t"), ("Remember this.", None)])
def test_threads_and_memory_say_what_a_cluster_lacks(shop, text, thread):
    with pytest.raises(RunError, match="pass history=, and reach the store through deps"):
        Run(support_chat.graph(text, thread), cluster=shop, tags={"user": "ada"}).result()


def test_deps_are_not_sent_to_a_cluster(shop):
    with pytest.raises(GraphError, match="start each worker with --deps"):
        Run(support_chat.graph(), cluster=shop, deps=object()).result()
