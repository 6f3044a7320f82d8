"""A signal answers only the wait that it was meant for."""

from contextlib import suppress
from datetime import date

import pytest
from pydantic import PositiveInt

from dagflow import GraphError, Paused, Run, delay, flow, signal


def paused(graph, journal):
    r = Run(graph, journal=journal, id="r")
    with suppress(Paused):
        r.result()
    return r


@pytest.fixture(params=["with the graph", "loaded"])
def sender(request, journal):
    return lambda r: Run.load(journal, "r") if request.param == "loaded" else r


def test_a_reply_that_is_late_for_one_offer_does_not_accept_the_next(journal, sender):
    second = flow(lambda _: signal("reply"))(delay(0, seconds=100))
    r = paused(signal("reply", timeout=10).otherwise(second), journal)
    r.fast_forward(50)
    with pytest.raises(GraphError, match="deadline of 'reply' has passed"):
        sender(r).send("reply", "to the first")
    r.fast_forward(100)
    sender(r).send("reply", "to the second")
    assert r.result() == "to the second"


def test_a_send_that_several_wait_for_names_its_node(journal, sender):
    r = paused([signal("reply"), signal("reply")], journal)
    with pytest.raises(GraphError, match="name its node, one of: 'reply', 'reply#2'"):
        sender(r).send("reply", "whose?")
    sender(r).send("reply", "b", node="reply#2")
    sender(r).send("reply", "a", node="reply")
    assert r.result() == ["a", "b"]


def test_a_value_is_checked_when_it_is_sent(journal, sender):
    with pytest.raises(GraphError, match="does not fit"):
        sender(paused(signal("when", date), journal)).send("when", "tomorrow")


def test_a_later_refusal_is_shown_and_frees_its_key(journal):
    graph = flow(lambda _: signal("count", PositiveInt))(signal("go"))
    r = paused(graph, journal)
    r.send("count", -1, key="k")
    r.send("go")
    with pytest.raises(Paused, match=r"A signal was refused: .*greater than 0"):
        r.result()
    Run.load(journal, "r").send("count", 1, key="k")
    assert paused(graph, journal).result() == 1
