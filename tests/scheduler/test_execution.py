"""Drives an `Execution` alone, with no loop or IO, and checks its invariants after each fact."""

import asyncio
import inspect
import random
from types import SimpleNamespace

from hypothesis import given, settings
from hypothesis import strategies as st

from dagflow import Agent, Plan, Run, Step, Team, settle
from dagflow._engine.answers import Decision, new_signal
from dagflow._engine.execution import ClearTimer, SetTimer, Start
from dagflow._engine.live_node import RecordedValues, value_of
from dagflow._engine.settings import Settings
from dagflow._history.log import Log
from dagflow._resume.opening import Opening
from dagflow.models import FakeModel
from tests.support import programs
from tests.support.invariants import validate


def graph(seed):
    model = FakeModel(lambda request: str(len(request.prompt)))
    team = Team([Agent("a", model=model, limit=1)], model=model)
    steps = [Step(id=id, prompt=id, needs=["x"] * (id == "z")) for id in "xyz"]
    return settle([programs.build(seed, lambda _: None), team.execute(Plan(steps=steps))])


class HandDriver:
    """Keeps the instructions, so that a test can pick which one to answer."""

    def __init__(self, seed, log, limit):
        settings, clock = Settings("r", limit=limit, timeout=60), lambda: 1.0
        opening = Opening(graph(seed), settings, log, RecordedValues(), clock, lambda: 0, "salt")
        self.execution = opening.open()
        self.running, self.timers = [], []

    def advance(self):
        while orders := self.execution.advance():
            for order in orders:
                if isinstance(order, Start):
                    self.running.append(order.task)
                elif isinstance(order, SetTimer):
                    self.timers.append(order)
                elif isinstance(order, ClearTimer):
                    self.timers = [timer for timer in self.timers if timer is not order.timer]
                elif order.task in self.running:
                    self.take(order.task)
        self.execution.log.publish(len(self.execution.log.entries))
        validate(self.execution)

    def take(self, task):
        self.running.remove(task)
        self.execution.slots.vacate(task)

    def finish(self, task):
        self.take(task)
        args, kwargs = self.execution.arguments(task)
        try:
            value = task.spec.definition.fn(*args, **kwargs)
            value = asyncio.run(value) if inspect.iscoroutine(value) else value
        except ValueError as error:
            return self.execution.attempt_failed(task, error)
        self.execution.succeed(task, self.execution.values.exact(task, value))


@settings(max_examples=12)
@given(seed=st.integers(0, 10**6), limit=st.sampled_from([None, 1, 3]))
def test_the_invariants_hold_after_every_fact_in_any_order(seed, limit, monkeypatch):
    monkeypatch.setattr(programs, "current", lambda: SimpleNamespace(node=""))
    chance, log, crashes = random.Random(seed), Log(), 3
    driver = HandDriver(seed, log, limit)
    while True:
        driver.advance()
        execution, roll = driver.execution, chance.random()
        assert len(driver.running) <= (limit or 10**6)
        alarms = [timer for timer in driver.timers if timer.is_deadline]
        assert len(driver.timers) - len(alarms) == (execution.status == "running")  # Its timeout.
        assert len(alarms) == (execution.status == "running" and bool(execution.waits.deadlines))
        if execution.status == "succeeded":
            break
        if roll < 0.03 and crashes:
            driver, crashes = HandDriver(seed, log, limit), crashes - 1
        elif roll < 0.06:
            for task in [*driver.running]:
                driver.take(task)
            execution.interrupt()
            driver.advance()
            execution.resume()
        elif execution.waits.nodes and (roll < 0.3 or not driver.running):
            live = chance.choice([*execution.waits.nodes.values()])
            if live.kind == "approval":
                execution.waits.decide(live.id, Decision(True))
            elif live.kind == "signal":
                execution.waits.send(new_signal("go", programs.GO, None, 0, live.id))
            else:
                driver.timers.remove(alarms[0])
                execution.fire(alarms[0])
            execution.resume()
        else:
            driver.finish(chance.choice(driver.running))
    assert value_of(execution.sink) == programs.complete(Run(graph(seed)))
